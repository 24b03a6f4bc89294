/* Finds the hazards between uses of memory, and forgets the uses that no longer matter.

   A stream runs its uses in order. So its own need no wait, and of another stream's only the newest
   that conflicts does. Each stream's uses lie in interval trees, which find that one directly. */
#include "buffer/tracker.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/range_tree.h"

/* Nothing tells us that a capture has ended, so only the newest ones' uses are kept. */
enum { KEPT_CAPTURES = 16 };
enum { MIN_COUNT_TO_POLL_AT = 4, MAX_SKIPPED_USES = 4, WAITS_AT_ONCE = 16 };

struct use {
    struct range_node node; /* first, so that the node finds the rest; it weighs the use's number */
    bool writes;
    struct sync_point *point;
    TAILQ_ENTRY(use) link;
};

struct stream_uses {
    struct stream_ref ref;
    struct range_tree trees[2]; /* the reads, and the writes */
    TAILQ_HEAD(, use) by_age;   /* never empty */
    /* The last stream that was made to wait for this one, and for which use. */
    struct stream_ref awaited_by;
    uint64_t awaited_number;
    LIST_ENTRY(stream_uses) link;
};

/* The stream may be freed meanwhile. */
#define FOR_EACH_STREAM(stream, tracker)                                                           \
    for (struct stream_uses *stream = LIST_FIRST(&(tracker)->streams), *next;                      \
         (stream) && (next = LIST_NEXT(stream, link), true); (stream) = next)

uint64_t tracker_next_number(void) {
    static _Atomic uint64_t last;
    return ++last;
}

/* The number up to which the stream's uses come before the later work of `ref`. */
static uint64_t ordered_up_to(const struct stream_uses *stream, const struct stream_ref *ref) {
    if (stream_ref_is_same(&stream->ref, ref))
        return UINT64_MAX;
    return ref->device && stream_ref_is_same(&stream->awaited_by, ref) ? stream->awaited_number : 0;
}

/* False if that was the stream's last use, and the stream has gone too. */
static bool forget(struct tracker *tracker, struct stream_uses *stream, struct use *use) {
    range_tree_remove(&stream->trees[use->writes], &use->node);
    TAILQ_REMOVE(&stream->by_age, use, link);
    sync_point_release(use->point);
    free(use);
    tracker->count--;
    if (!TAILQ_EMPTY(&stream->by_age))
        return true;
    LIST_REMOVE(stream, link);
    free(stream);
    return false;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE changes the head. */
static void forget_oldest(struct tracker *tracker, struct stream_uses *stream, bool only_finished) {
    struct use *oldest;
    do {
        oldest = TAILQ_FIRST(&stream->by_age);
    } while ((!only_finished || sync_point_finish(oldest->point, false) == TUTTI_OK) &&
             forget(tracker, stream, oldest));
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

struct captures {
    uint64_t ids[KEPT_CAPTURES];
    int count;
};

static bool is_among_newest(struct captures *newest, uint64_t capture) {
    for (int i = 0; i < newest->count; i++)
        if (newest->ids[i] == capture)
            return true;
    if (newest->count == KEPT_CAPTURES)
        return false;
    newest->ids[newest->count++] = capture;
    return true;
}

/* Waiting until the uses have doubled spreads the cost of asking the device over many. */
static void forget_finished(struct tracker *tracker) {
    struct captures newest = {.count = 0};
    FOR_EACH_STREAM(stream, tracker) {
        uint64_t capture = stream->ref.identity.capture;
        if (!capture || !is_among_newest(&newest, capture))
            forget_oldest(tracker, stream, !capture);
    }
    tracker->count_to_poll_at = 2 * tracker->count;
}

/* NULL if `ref` need not wait for this stream. */
static struct use *newest_conflict(const struct stream_uses *stream, struct access access,
                                   const struct stream_ref *ref) {
    struct range_query overlapping = ranges_overlapping(access.start, access.end);
    if (stream->ref.identity.capture != ref->identity.capture)
        return NULL;
    uint64_t ordered = ordered_up_to(stream, ref);
    struct range_node *write = range_tree_heaviest(&stream->trees[true], overlapping, ordered);
    if (!access.writes)
        return (struct use *)write;
    struct range_node *read =
        range_tree_heaviest(&stream->trees[false], overlapping, write ? write->weight : ordered);
    return (struct use *)(read ? read : write);
}

/* Without the lock, so that other threads go on meanwhile. It releases the points. */
static tutti_status wait_on_caller(struct tracker *tracker, struct sync_point **points, int count,
                                   tutti_status status) {
    pthread_mutex_unlock(&tracker->lock);
    for (int i = 0; i < count; i++) {
        if (status == TUTTI_OK)
            status = sync_point_finish(points[i], true);
        sync_point_release(points[i]);
    }
    pthread_mutex_lock(&tracker->lock);
    if (status == TUTTI_OK)
        forget_finished(tracker);
    return status;
}

tutti_status tracker_await(struct tracker *tracker, struct access access,
                           const struct stream_ref *ref) {
    tutti_status status = TUTTI_OK;
    struct sync_point *points[WAITS_AT_ONCE];
    pthread_mutex_lock(&tracker->lock);
    for (int count = WAITS_AT_ONCE; count == WAITS_AT_ONCE && status == TUTTI_OK;) {
        count = 0;
        for (struct stream_uses *stream = LIST_FIRST(&tracker->streams);
             stream && count < WAITS_AT_ONCE && status == TUTTI_OK;
             stream = LIST_NEXT(stream, link)) {
            struct use *use = newest_conflict(stream, access, ref);
            if (use && sync_point_blocks_caller(use->point, ref)) {
                points[count++] = sync_point_retain(use->point);
            } else if (use && (status = sync_point_await(use->point, ref)) == TUTTI_OK) {
                stream->awaited_by = *ref;
                stream->awaited_number = use->node.weight;
            }
        }
        if (count > 0)
            status = wait_on_caller(tracker, points, count, status);
    }
    pthread_mutex_unlock(&tracker->lock);
    return status;
}

/* Whatever would have waited for the old use now waits for the new one, which ends later. */
static bool supersedes(const struct use *use, const struct use *old, uint64_t ordered) {
    return use->node.start <= old->node.start && old->node.end <= use->node.end &&
           old->node.weight < use->node.weight && old->node.weight <= ordered;
}

/* It gives up among uses that only overlap the new one, of which there may be very many. Those
   that it misses go once they have finished. */
static void forget_superseded(struct tracker *tracker, struct stream_uses *stream,
                              const struct use *use) {
    struct range_query overlapping = ranges_overlapping(use->node.start, use->node.end);
    uint64_t ordered = ordered_up_to(stream, &use->point->ref);
    for (int writes = 0; writes <= use->writes; writes++) {
        struct range_node *node = range_tree_last(&stream->trees[writes], overlapping);
        for (int skipped = 0; node && skipped < MAX_SKIPPED_USES;) {
            struct use *old = (struct use *)node;
            node = range_tree_previous(node, overlapping);
            if (!supersedes(use, old, ordered))
                skipped++;
            else if (!forget(tracker, stream, old))
                return;
        }
    }
}

/* Takes the stream's uses off the list, or makes them. NULL if there is no memory. */
static struct stream_uses *take_stream(struct tracker *tracker, const struct stream_ref *ref) {
    FOR_EACH_STREAM(stream, tracker) {
        if (stream_ref_is_same(&stream->ref, ref)) {
            LIST_REMOVE(stream, link);
            return stream;
        }
    }
    struct stream_uses *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (struct stream_uses){*ref, .by_age = TAILQ_HEAD_INITIALIZER(stream->by_age)};
    return stream;
}

tutti_status tracker_add(struct tracker *tracker, struct access access, uint64_t number,
                         struct sync_point *point) {
    struct use *use = malloc(sizeof *use);
    pthread_mutex_lock(&tracker->lock);
    if (tracker->count >= max_size(tracker->count_to_poll_at, MIN_COUNT_TO_POLL_AT))
        forget_finished(tracker);
    struct stream_uses *own = use ? take_stream(tracker, &point->ref) : NULL;
    if (!own) {
        pthread_mutex_unlock(&tracker->lock);
        free(use);
        return error_from_errno("track a use of memory");
    }
    *use = (struct use){{access.start, access.end, .weight = number},
                        access.writes,
                        .point = sync_point_retain(point)};
    LIST_INSERT_HEAD(&tracker->streams, own, link);
    TAILQ_INSERT_TAIL(&own->by_age, use, link);
    tracker->count++;
    FOR_EACH_STREAM(stream, tracker) {
        forget_superseded(tracker, stream, use);
    }
    range_tree_insert(&own->trees[use->writes], &use->node);
    pthread_mutex_unlock(&tracker->lock);
    return TUTTI_OK;
}

void tracker_clear(struct tracker *tracker) {
    pthread_mutex_lock(&tracker->lock);
    FOR_EACH_STREAM(stream, tracker) {
        forget_oldest(tracker, stream, false);
    }
    pthread_mutex_unlock(&tracker->lock);
}
