/* Notes a rank's submissions, and has them written. */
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
#define EXIT_PATIENCE (3 * SECOND)

enum { BATCH_EVENTS = 4096 };

struct batch {
    size_t count;
    struct event events[BATCH_EVENTS];
};

struct trace {
    const tutti_comm *comm;
    struct stamps *stamps; /* on a GPU */
    LIST_ENTRY(trace) others;
    pid_t process; /* 0 until it has its thread */
    struct daemon daemon;
    _Atomic uint32_t bell, rounds;
    atomic_bool is_closing;

    pthread_mutex_t lock; /* of the next four */
    pthread_cond_t emptied;
    struct batch *filling;
    uint64_t collectives, busy_rows;

    struct batch batches[2];
    struct timeline timeline;
};

static LIST_HEAD(, trace) traces;
static pthread_mutex_t traces_lock = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(traces_lock)

static void ring(struct trace *trace) {
    atomic_fetch_add(&trace->bell, 1);
    futex_wake_all(&trace->bell);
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
        stamps_harvest(trace->stamps, &trace->timeline, is_last);
    trace_file_flush(&trace->timeline.file);
    atomic_fetch_add(&trace->rounds, 1);
}

static bool writer_main(void *argument) {
    struct trace *trace = argument;
    for (;;) {
        uint32_t bell = atomic_load(&trace->bell);
        bool is_last = atomic_load(&trace->is_closing);
        write_round(trace, is_last);
        if (is_last || daemon_must_pause(DAEMON_SERVICE))
            return is_last;
        futex_wait(&trace->bell, bell, WRITING_PERIOD);
    }
}

static const struct daemon_ops writer_ops = {"tutti-trace", DAEMON_SERVICE, .run = writer_main};

/* For a program that exits without destroying its communicators. The round that is under way may
   have missed the last events, so this waits for two. */
__attribute__((destructor)) static void write_before_exit(void) {
    int64_t start = clock_now();
    if (pthread_mutex_trylock(&traces_lock) != 0)
        return;
    for (struct trace *trace = LIST_FIRST(&traces); trace; trace = LIST_NEXT(trace, others))
        for (uint32_t rounds = atomic_load(&trace->rounds);
             trace->process == getpid() && atomic_load(&trace->rounds) - rounds < 2 &&
             clock_now() - start < EXIT_PATIENCE;
             clock_back_off(start))
            ring(trace);
    pthread_mutex_unlock(&traces_lock);
}

static tutti_status start(struct trace *trace, const char *path) {
    tutti_status status;
    TRY(trace_file_open(&trace->timeline.file, path));
    if (trace->comm->device->ordinal != TUTTI_HOST)
        TRY(stamps_open(trace->comm->device, &trace->stamps));
    timeline_start(&trace->timeline, trace->comm);
    TRY(daemon_start(&trace->daemon, &writer_ops, trace));
    trace->process = getpid();
    pthread_mutex_lock(&traces_lock);
    LIST_INSERT_HEAD(&traces, trace, others);
    pthread_mutex_unlock(&traces_lock);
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
    if (trace->process) {
        pthread_mutex_lock(&traces_lock);
        LIST_REMOVE(trace, others);
        pthread_mutex_unlock(&traces_lock);
        atomic_store(&trace->is_closing, true);
        ring(trace);
        daemon_join(&trace->daemon);
    }
    stamps_close(trace->stamps);
    trace_file_close(&trace->timeline.file);
    free(trace);
}

/* With the lock. A caller that outruns the file waits for it, so that nothing is lost. */
static void note(struct trace *trace, struct event event) {
    if (event.row == ROWS)
        return;
    while (trace->filling->count == BATCH_EVENTS)
        pthread_cond_wait(&trace->emptied, &trace->lock);
    trace->filling->events[trace->filling->count++] = event;
    if (trace->filling->count == BATCH_EVENTS / 2)
        ring(trace);
}

/* Counts their collectives in *number. A captured one gets no number until it is replayed. */
static struct slice slice_of(const struct call *calls, size_t count, bool captured,
                             uint64_t *number) {
    struct slice slice = {calls->signature, .calls = count, .captured = captured};
    for (const struct call *call = calls; call < calls + count; call++) {
        slice.bytes += observer_bytes(call);
        if (!captured && !call_is_pairwise(call) && ++*number && !slice.number)
            slice.number = *number;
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
    note(trace, event);
    for (size_t i = 0; count > 1 && i < count; i++)
        note(trace, (struct event){EVENT_MEMBER, event.row, event.at,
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
    note(trace, (struct event){EVENT_END, row, end, .status = status});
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
            ring(trace);
    }
    if (is_refused && event.slice.number > 0) {
        pthread_mutex_lock(&trace->lock);
        trace->collectives = event.slice.number - 1;
        pthread_mutex_unlock(&trace->lock);
    }
    trace_end(trace, event.row, status);
    return status;
}
