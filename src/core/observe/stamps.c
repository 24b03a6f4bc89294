/* Reads the GPU's time stamps, and puts them on the host's clock. */
#include "core/observe/stamps.h"

#include <stdlib.h>

#include "base/clock.h"

enum { MAX_PENDING = 4096 };

/* The two clocks may drift apart by one part in this many. */
enum { DRIFT = 20000 };
#define ANCHOR_TIMEOUT MILLISECOND
#define LAST_ANCHOR_TIMEOUT SECOND

struct pair {
    void *start, *end; /* made on first use */
    tutti_stream stream;
    struct slice slice;
};

/* What ties the two clocks together: a stamp on an idle stream, which the GPU reached at most
   `uncertainty` before `at`. */
struct anchor {
    void *stamp;
    int64_t at, uncertainty;
};

struct stamps {
    struct device *device;
    const struct work_ops *work;
    tutti_stream idle_stream;
    struct anchor anchor, next; /* the next one's `at` is when it was queued, or 0 */
    struct row {
        struct pair pair;
        bool is_open;
        int64_t last;
    } rows[GPU_ROWS];
    _Atomic size_t queued, started;
    struct pair pending[MAX_PENDING];
};

tutti_status stamps_open(struct device *device, struct stamps **opened) {
    tutti_status status;
    struct stamps *stamps = *opened = calloc(1, sizeof *stamps);
    if (!stamps)
        return error_from_errno("allocate a trace");
    stamps->device = device;
    stamps->work = device->ops->work;
    TRY(stamps->work->stream_create(device, &stamps->idle_stream));
    TRY(stamps->work->event_create(device, true, &stamps->anchor.stamp));
    TRY(stamps->work->event_create(device, true, &stamps->next.stamp));
done:
    return status;
}

static void destroy_both(struct stamps *stamps, void *first, void *second) {
    if (first)
        stamps->work->event_destroy(stamps->device, first);
    if (second)
        stamps->work->event_destroy(stamps->device, second);
}

void stamps_close(struct stamps *stamps) {
    if (!stamps)
        return;
    for (size_t i = 0; i < MAX_PENDING; i++)
        destroy_both(stamps, stamps->pending[i].start, stamps->pending[i].end);
    for (size_t i = 0; i < GPU_ROWS; i++)
        destroy_both(stamps, stamps->rows[i].pair.start, stamps->rows[i].pair.end);
    destroy_both(stamps, stamps->anchor.stamp, stamps->next.stamp);
    if (stamps->idle_stream)
        stamps->work->stream_destroy(stamps->device, stamps->idle_stream);
    free(stamps);
}

static size_t count_pending(const struct stamps *stamps) {
    return atomic_load(&stamps->queued) - atomic_load(&stamps->started);
}

bool stamps_are_piling_up(const struct stamps *stamps) {
    return count_pending(stamps) >= MAX_PENDING / 4;
}

static bool is_made(struct stamps *stamps, void **stamp) {
    return *stamp || stamps->work->event_create(stamps->device, true, stamp) == TUTTI_OK;
}

bool stamps_begin(struct stamps *stamps, const struct slice *slice, tutti_stream stream) {
    struct pair *pair = &stamps->pending[atomic_load(&stamps->queued) % MAX_PENDING];
    if (count_pending(stamps) == MAX_PENDING || !is_made(stamps, &pair->start) ||
        !is_made(stamps, &pair->end))
        return false;
    pair->stream = stream;
    pair->slice = *slice;
    return stamps->work->event_record(stamps->device, pair->start, stream) == TUTTI_OK;
}

void stamps_end(struct stamps *stamps, tutti_stream stream) {
    const struct pair *pair = &stamps->pending[atomic_load(&stamps->queued) % MAX_PENDING];
    if (stamps->work->event_record(stamps->device, pair->end, stream) == TUTTI_OK)
        atomic_fetch_add(&stamps->queued, 1);
}

/* The driver's intervals are floats, so the anchor must stay recent. One that was slow to come, as
   behind another process's time slice on the GPU, replaces only one that is worse. */
static void renew_anchor(struct stamps *stamps, int64_t timeout) {
    struct anchor *next = &stamps->next, old = stamps->anchor;
    int64_t start = clock_monotonic();
    tutti_status status;
    if (next->at == 0) {
        if (stamps->work->event_record(stamps->device, next->stamp, stamps->idle_stream) !=
            TUTTI_OK)
            return;
        next->at = start;
    }
    do
        status = stamps->work->event_finish(stamps->device, next->stamp, false);
    while (status == TUTTI_IN_PROGRESS && clock_monotonic() - start < timeout);
    if (status != TUTTI_OK)
        return;
    int64_t now = clock_monotonic();
    if (old.at == 0 || now - next->at <= old.uncertainty + (now - old.at) / DRIFT) {
        stamps->anchor = (struct anchor){next->stamp, now, now - next->at};
        next->stamp = old.stamp;
    }
    next->at = 0;
}

/* False until the GPU has reached it. */
static bool read_stamp(const struct stamps *stamps, void *stamp, int64_t *at) {
    int64_t interval = 0;
    tutti_status status =
        stamps->work->event_elapsed(stamps->device, stamps->anchor.stamp, stamp, &interval);
    *at = stamps->anchor.at + interval;
    return status == TUTTI_OK;
}

/* A new anchor may move the clock back a little. */
static void add_event(struct stamps *stamps, struct timeline *timeline, struct event event) {
    struct row *row = &stamps->rows[event.row];
    event.at = row->last = event.at > row->last ? event.at : row->last;
    row->is_open = event.phase == EVENT_BEGIN;
    timeline_add(timeline, &event);
}

static void close_rows(struct stamps *stamps, struct timeline *timeline) {
    for (int row = 0; row < GPU_ROWS; row++) {
        struct event event = {EVENT_END, .row = row};
        if (stamps->rows[row].is_open && read_stamp(stamps, stamps->rows[row].pair.end, &event.at))
            add_event(stamps, timeline, event);
    }
}

/* Collectives never overlap each other, and have the first row. Gives -1 if none is free. */
static int choose_row(const struct stamps *stamps, const struct pair *pair, int64_t start) {
    int fallback = -1;
    if (pair->slice.number > 0)
        return stamps->rows[0].is_open ? -1 : 0;
    for (int index = 1; index < GPU_ROWS; index++) {
        const struct row *row = &stamps->rows[index];
        if (!row->is_open && (row->last <= start || row->pair.stream == pair->stream))
            return index;
        fallback = row->is_open ? fallback : index;
    }
    return fallback;
}

/* The row takes the pair's stamps, and gives its old ones in exchange. */
static bool open_row(struct stamps *stamps, struct timeline *timeline, struct pair *pair) {
    struct event event = {EVENT_BEGIN, .slice = pair->slice};
    bool has_started = read_stamp(stamps, pair->start, &event.at);
    close_rows(stamps, timeline);
    if (!has_started || (event.row = choose_row(stamps, pair, event.at)) < 0)
        return false;
    struct pair old = stamps->rows[event.row].pair;
    stamps->rows[event.row].pair = *pair;
    *pair = old;
    add_event(stamps, timeline, event);
    return true;
}

static bool has_work(const struct stamps *stamps) {
    bool is_any_open = false;
    for (int row = 0; row < GPU_ROWS; row++)
        is_any_open |= stamps->rows[row].is_open;
    return is_any_open || count_pending(stamps) > 0;
}

void stamps_collect(struct stamps *stamps, struct timeline *timeline, bool is_last) {
    if (stamps->anchor.at != 0 && !has_work(stamps))
        return;
    /* One that is left from the last round comes too late to be of much use. */
    if (stamps->next.at != 0)
        renew_anchor(stamps, 0);
    renew_anchor(stamps, is_last && stamps->anchor.at == 0 ? LAST_ANCHOR_TIMEOUT : ANCHOR_TIMEOUT);
    if (stamps->anchor.at == 0)
        return;
    for (size_t left = count_pending(stamps); left > 0; left--) {
        if (!open_row(stamps, timeline,
                      &stamps->pending[atomic_load(&stamps->started) % MAX_PENDING]))
            return;
        atomic_fetch_add(&stamps->started, 1);
    }
    close_rows(stamps, timeline);
}
