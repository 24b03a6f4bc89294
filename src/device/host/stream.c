/* Runs host streams, and waits for them. */
#include "device/host/stream.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/daemon.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/handle.h"

/* A failure wakes nobody, so a wait that it must end looks this often. */
#define POLL_PERIOD (20 * MILLISECOND)

struct task {
    struct task *next;
    struct host_point after;
    void (*function)(void *); /* may be NULL */
    void *argument;
};

/* Never freed, and its counts never restart: the next new stream takes it over. That is what keeps
   points valid. */
struct host_stream {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    struct task *first, **last;
    uint64_t queued;
    _Atomic uint64_t finished;
    bool stopping;

    struct daemon daemon;
    _Atomic bool in_use;
    struct host_stream *next;
};

static struct host_stream *_Atomic streams;
static _Thread_local struct host_stream *running_here;

static void forget_streams(void) {
    streams = NULL;
}
ON_FORK(forget_streams)

bool host_point_is_reached(struct host_point point) {
    return !point.stream ||
           atomic_load_explicit(&point.stream->finished, memory_order_acquire) >= point.tasks;
}

static bool is_set(const uint64_t *aborted) {
    return aborted && __atomic_load_n(aborted, __ATOMIC_ACQUIRE);
}

static tutti_status wait_for(struct host_point point, const uint64_t *aborted) {
    struct host_stream *stream = point.stream;
    if (host_point_is_reached(point))
        return TUTTI_OK;
    if (stream == running_here)
        return FAIL(TUTTI_ERR_USAGE, "a function on a host stream cannot wait for that stream");
    pthread_mutex_lock(&stream->lock);
    while (!host_point_is_reached(point) && !is_set(aborted)) {
        struct timespec until = clock_span(clock_monotonic() + POLL_PERIOD);
        if (aborted)
            pthread_cond_timedwait(&stream->has_finished, &stream->lock, &until);
        else
            pthread_cond_wait(&stream->has_finished, &stream->lock);
    }
    pthread_mutex_unlock(&stream->lock);
    return is_set(aborted) ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

/* NULL once the stream is to stop, or its thread to pause. */
static struct task *take_task(struct host_stream *stream) {
    while (!stream->first && !stream->stopping && !daemon_must_pause(DAEMON_WORKER))
        pthread_cond_wait(&stream->has_work, &stream->lock);
    struct task *task = stream->first;
    if (task && !(stream->first = task->next))
        stream->last = &stream->first;
    return task;
}

static bool stream_main(void *argument) {
    struct host_stream *stream = running_here = argument;
    pthread_mutex_lock(&stream->lock);
    for (struct task *task; (task = take_task(stream));) {
        pthread_mutex_unlock(&stream->lock);
        wait_for(task->after, NULL);
        if (task->function)
            task->function(task->argument);
        free(task);
        pthread_mutex_lock(&stream->lock);
        atomic_fetch_add_explicit(&stream->finished, 1, memory_order_release);
        pthread_cond_broadcast(&stream->has_finished);
    }
    bool has_stopped = stream->stopping;
    stream->stopping = false;
    pthread_mutex_unlock(&stream->lock);
    return has_stopped;
}

static void wake(void *stream) {
    pthread_cond_signal(&((struct host_stream *)stream)->has_work);
}

static const struct daemon_ops stream_ops = {"tutti-stream", DAEMON_WORKER, stream_main,
                                             .wake = wake};

static struct host_stream *take_stream(void) {
    for (struct host_stream *stream = streams; stream; stream = stream->next)
        if (!atomic_exchange(&stream->in_use, true))
            return stream;
    struct host_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct host_stream){.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .has_work = PTHREAD_COND_INITIALIZER,
                                   .last = &stream->first,
                                   .in_use = true,
                                   .next = streams};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&stream->has_finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    while (!atomic_compare_exchange_weak(&streams, &stream->next, stream))
        continue;
    return stream;
}

static void stop(struct host_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    stream->stopping = true;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&stream->lock);
    daemon_join(&stream->daemon);
}

tutti_status host_stream_create(tutti_stream *handle) {
    struct host_stream *stream = take_stream();
    if (!stream)
        return error_from_errno("allocate a stream");
    tutti_status status = daemon_start(&stream->daemon, &stream_ops, stream);
    if (status == TUTTI_OK &&
        (status = handle_make(HANDLE_HOST_STREAM, stream, handle)) != TUTTI_OK)
        stop(stream);
    if (status != TUTTI_OK)
        stream->in_use = false;
    return status;
}

static tutti_status refuse(tutti_stream handle) {
    if (handle_is_inherited(handle, HANDLE_HOST_STREAM))
        return FAIL(TUTTI_ERR_USAGE, "the host stream " INHERITED);
    return FAIL(TUTTI_ERR_ARGUMENT,
                handle_is(handle, HANDLE_HOST_STREAM)
                    ? "the host stream %p was destroyed"
                    : "the stream %p is not a host stream; pass NULL, or one from "
                      "tutti_stream_create",
                handle);
}

tutti_status host_stream_destroy(tutti_stream handle) {
    struct host_stream *stream = handle_retire(handle, HANDLE_HOST_STREAM);
    if (!stream)
        return refuse(handle);
    stop(stream);
    stream->in_use = false;
    return TUTTI_OK;
}

tutti_status host_stream_check(tutti_stream handle) {
    return !handle || handle_find(handle, HANDLE_HOST_STREAM) ? TUTTI_OK : refuse(handle);
}

static struct host_point end_of(struct host_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    struct host_point end = {stream, stream->queued};
    pthread_mutex_unlock(&stream->lock);
    return end;
}

tutti_status host_stream_end(tutti_stream handle, struct host_point *end) {
    struct host_stream *stream = handle_find(handle, HANDLE_HOST_STREAM);
    *end = stream ? end_of(stream) : (struct host_point){0};
    return stream || !handle ? TUTTI_OK : refuse(handle);
}

static tutti_status add_task(tutti_stream handle, struct task wanted) {
    struct host_stream *stream = handle_find(handle, HANDLE_HOST_STREAM);
    if (!stream)
        return refuse(handle);
    if (!wanted.function && (wanted.after.stream == stream || host_point_is_reached(wanted.after)))
        return TUTTI_OK;
    struct task *task = malloc(sizeof *task);
    if (!task)
        return error_from_errno("queue work on a host stream");
    *task = wanted;
    pthread_mutex_lock(&stream->lock);
    *stream->last = task;
    stream->last = &task->next;
    stream->queued++;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&stream->lock);
    return TUTTI_OK;
}

tutti_status host_stream_call(tutti_stream handle, void (*function)(void *), void *argument) {
    if (handle)
        return add_task(handle, (struct task){.function = function, .argument = argument});
    function(argument);
    return TUTTI_OK;
}

tutti_status host_stream_await(tutti_stream handle, struct host_point point,
                               const uint64_t *aborted) {
    return handle ? add_task(handle, (struct task){.after = point}) : wait_for(point, aborted);
}

tutti_status host_streams_finish(void) {
    tutti_status status = TUTTI_OK;
    for (struct host_stream *stream = streams; stream && status == TUTTI_OK; stream = stream->next)
        status = wait_for(end_of(stream), NULL);
    return status;
}
