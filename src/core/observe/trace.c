/* Records a rank's submissions, and has them written. */
#include "core/observe/trace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/daemon.h"
#include "base/fork.h"
#include "base/futex.h"
#include "base/parse.h"
#include "core/observe/observer.h"
#include "core/observe/stamps.h"

/* So much is lost at most if the process is killed. */
#define WRITING_PERIOD (50 * MILLISECOND)
#define EXIT_TIMEOUT (3 * SECOND)

enum { BATCH_EVENTS = 4096 };

struct batch {
    size_t count;
    struct event events[BATCH_EVENTS];
};

struct trace {
    const tutti_comm *comm;
    struct stamps *stamps; /* on a GPU */
    LIST_ENTRY(trace) others;
    bool has_writer, is_listed;
    atomic_bool is_closing;

    pthread_mutex_t lock; /* of the next four */
    pthread_cond_t emptied;
    struct batch *filling;
    uint64_t collectives, busy_rows;

    struct batch batches[2];
    struct timeline timeline;
};

/* One thread writes all of the process's traces, and lasts as long as there are any. */
static struct writer {
    pthread_mutex_t start_lock; /* over starting and ending the thread, and `users` */
    atomic_int users;
    struct daemon daemon;
    _Atomic uint32_t wakeups, rounds;
    atomic_bool must_end;

    pthread_mutex_t lock; /* over the list, and the traces' `is_listed` */
    pthread_cond_t unlisted;
    LIST_HEAD(, trace) traces;
} writer;

/* A forked child has no writer, and leaves its parent's traces alone. */
__attribute__((constructor)) static void reset_writer(void) {
    writer = (struct writer){.start_lock = PTHREAD_MUTEX_INITIALIZER,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .unlisted = PTHREAD_COND_INITIALIZER};
}
ON_FORK(reset_writer)

static void wake_writer(void) {
    atomic_fetch_add(&writer.wakeups, 1);
    futex_wake_all(&writer.wakeups);
}

static void write_round(struct trace *trace, bool is_last) {
    pthread_mutex_lock(&trace->lock);
    struct batch *full = trace->filling;
    trace->filling = &trace->batches[full == trace->batches];
    pthread_cond_broadcast(&trace->emptied);
    pthread_mutex_unlock(&trace->lock);
    for (size_t i = 0; i < full->count; i++)
        timeline_add(&trace->timeline, &full->events[i]);
    full->count = 0;
    if (trace->stamps)
        stamps_collect(trace->stamps, &trace->timeline, is_last);
    trace_file_flush(&trace->timeline.file);
}

static void write_all(void) {
    pthread_mutex_lock(&writer.lock);
    for (struct trace *trace = LIST_FIRST(&writer.traces); trace;
         trace = LIST_NEXT(trace, others)) {
        bool is_last = atomic_load(&trace->is_closing);
        write_round(trace, is_last);
        if (is_last) {
            LIST_REMOVE(trace, others);
            trace->is_listed = false;
            pthread_cond_broadcast(&writer.unlisted);
        }
    }
    pthread_mutex_unlock(&writer.lock);
    atomic_fetch_add(&writer.rounds, 1);
}

static bool writer_main(void *unused) {
    for (;;) {
        uint32_t wakeups = atomic_load(&writer.wakeups);
        write_all();
        if (atomic_load(&writer.must_end))
            return true;
        if (daemon_must_pause(DAEMON_SERVICE))
            return false;
        futex_wait(&writer.wakeups, wakeups, WRITING_PERIOD);
    }
}

static const struct daemon_ops writer_ops = {"tutti-trace", DAEMON_SERVICE, .run = writer_main};

/* For a program that exits without destroying its communicators. The round that is under way may
   have missed the last events, so this waits for two. */
__attribute__((destructor)) static void write_before_exit(void) {
    uint32_t rounds = atomic_load(&writer.rounds);
    for (int64_t start = clock_now();
         atomic_load(&writer.users) > 0 && atomic_load(&writer.rounds) - rounds < 2 &&
         clock_now() - start < EXIT_TIMEOUT;
         clock_back_off(start))
        wake_writer();
}

static tutti_status add_to_writer(struct trace *trace) {
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&writer.start_lock);
    if (writer.users == 0) {
        atomic_store(&writer.must_end, false);
        TRY(daemon_start(&writer.daemon, &writer_ops, NULL));
    }
    writer.users++;
    pthread_mutex_lock(&writer.lock);
    LIST_INSERT_HEAD(&writer.traces, trace, others);
    trace->is_listed = trace->has_writer = true;
    pthread_mutex_unlock(&writer.lock);
done:
    pthread_mutex_unlock(&writer.start_lock);
    return status;
}

/* The last round is the writer's too, since only its thread is safe from a signal of the file. */
static void remove_from_writer(struct trace *trace) {
    atomic_store(&trace->is_closing, true);
    wake_writer();
    pthread_mutex_lock(&writer.lock);
    while (trace->is_listed)
        pthread_cond_wait(&writer.unlisted, &writer.lock);
    pthread_mutex_unlock(&writer.lock);
    pthread_mutex_lock(&writer.start_lock);
    if (--writer.users == 0) {
        atomic_store(&writer.must_end, true);
        wake_writer();
        daemon_join(&writer.daemon);
    }
    pthread_mutex_unlock(&writer.start_lock);
}

static tutti_status start(struct trace *trace, const char *path) {
    tutti_status status;
    TRY(trace_file_open(&trace->timeline.file, path));
    if (trace->comm->device->ordinal != TUTTI_HOST)
        TRY(stamps_open(trace->comm->device, &trace->stamps));
    timeline_start(&trace->timeline, trace->comm);
    TRY(add_to_writer(trace));
done:
    return status;
}

tutti_status trace_open(const tutti_comm *comm, struct trace **opened) {
    const char *typed = secure_getenv("TUTTI_TRACE");
    struct word word = word_trim(typed ? typed : "");
    int64_t is_on = word.length > 0;
    if (parse_switch(word, &is_on) && is_on)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "TUTTI_TRACE is \"%.*s\"; it takes a file's name, such as trace.json",
                    (int)word.length, word.start);
    if (word.length == 0 || !is_on)
        return TUTTI_OK;
    char *path = strndup(word.start, word.length);
    struct trace *trace = *opened = path ? calloc(1, sizeof *trace) : NULL;
    if (trace) {
        trace->comm = comm;
        trace->filling = trace->batches;
        pthread_mutex_init(&trace->lock, NULL);
        pthread_cond_init(&trace->emptied, NULL);
    }
    tutti_status status = trace ? start(trace, path) : error_from_errno("allocate a trace");
    free(path);
    return status;
}

void trace_close(struct trace *trace) {
    if (!trace)
        return;
    if (trace->has_writer)
        remove_from_writer(trace);
    stamps_close(trace->stamps);
    trace_file_close(&trace->timeline.file);
    free(trace);
}

/* With the lock. A caller that outruns the file waits for it, so that nothing is lost. */
static void record_event(struct trace *trace, struct event event) {
    if (event.row == ROWS)
        return;
    while (trace->filling->count == BATCH_EVENTS)
        pthread_cond_wait(&trace->emptied, &trace->lock);
    trace->filling->events[trace->filling->count++] = event;
    if (trace->filling->count == BATCH_EVENTS / 2)
        wake_writer();
}

/* Counts their collectives in *number. A captured one gets no number until it is replayed. */
static struct slice slice_of(const struct call *calls, size_t count, bool captured,
                             uint64_t *number) {
    struct slice slice = {calls->signature, .calls = count, .captured = captured};
    for (const struct call *call = calls; call < calls + count; call++) {
        slice.bytes += observer_bytes(call);
        if (!captured && !call_is_pairwise(call) && !slice.number)
            slice.number = *number + 1;
        *number += captured ? 0 : call_collectives(call);
    }
    return slice;
}

/* The row is ROWS if none is free. */
static struct event begin(struct trace *trace, const struct call *calls, size_t count,
                          tutti_stream stream) {
    bool captured = trace->comm->device->is_capturing;
    struct event event = {EVENT_BEGIN, .row = FIRST_HOST_ROW};
    pthread_mutex_lock(&trace->lock);
    uint64_t number = trace->collectives;
    while (event.row < ROWS && trace->busy_rows >> event.row & 1)
        event.row++;
    trace->busy_rows |= (uint64_t)(event.row < ROWS) << event.row % ROWS;
    event.at = clock_monotonic();
    event.slice = slice_of(calls, count, captured, &trace->collectives);
    event.slice.untimed =
        trace->stamps && !captured && !stamps_begin(trace->stamps, &event.slice, stream);
    record_event(trace, event);
    for (size_t i = 0; count > 1 && i < count; i++)
        record_event(trace, (struct event){EVENT_MEMBER, event.row, event.at,
                                           .slice = slice_of(&calls[i], 1, captured, &number)});
    pthread_mutex_unlock(&trace->lock);
    return event;
}

int trace_begin(struct trace *trace, const struct call *call) {
    return begin(trace, call, 1, NULL).row;
}

void trace_end(struct trace *trace, int row, tutti_status status) {
    int64_t end = clock_monotonic();
    pthread_mutex_lock(&trace->lock);
    record_event(trace, (struct event){EVENT_END, row, end, .status = status});
    trace->busy_rows &= ~((uint64_t)(row < ROWS) << row % ROWS);
    pthread_mutex_unlock(&trace->lock);
}

tutti_status trace_submit(struct trace *trace, const struct call *calls, size_t count,
                          tutti_stream stream) {
    struct event event = begin(trace, calls, count, stream);
    tutti_status status = routes_submit(&trace->comm->routes, calls, count, stream);
    bool is_refused = status != TUTTI_OK && !tutti_status_is_fatal(status);
    if (trace->stamps && !event.slice.captured && !event.slice.untimed && status == TUTTI_OK) {
        stamps_end(trace->stamps, stream);
        if (stamps_are_piling_up(trace->stamps))
            wake_writer();
    }
    if (is_refused && event.slice.number > 0) {
        pthread_mutex_lock(&trace->lock);
        trace->collectives = event.slice.number - 1;
        pthread_mutex_unlock(&trace->lock);
    }
    trace_end(trace, event.row, status);
    return status;
}
