/* Host streams: handles for work queues. */
#include "device/host/stream.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/handle.h"

static const struct work_pool streams = {.thread_name = "tutti-stream", .has_calls = true};

struct task {
    struct work work; /* first, so that the work finds the rest */
    struct work_point after;
    void (*function)(void *); /* may be NULL */
    void *argument;
};

tutti_status host_stream_create(tutti_stream *handle) {
    struct work_queue *queue;
    tutti_status status = work_queue_open(&streams, &queue);
    if (status == TUTTI_OK && (status = handle_make(HANDLE_HOST_STREAM, queue, handle)) != TUTTI_OK)
        work_queue_close(queue);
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
    struct work_queue *queue = handle_retire(handle, HANDLE_HOST_STREAM);
    if (!queue)
        return refuse(handle);
    work_queue_close(queue);
    return TUTTI_OK;
}

tutti_status host_stream_check(tutti_stream handle) {
    return !handle || handle_find(handle, HANDLE_HOST_STREAM) ? TUTTI_OK : refuse(handle);
}

tutti_status host_stream_end(tutti_stream handle, struct work_point *end) {
    struct work_queue *queue = handle_find(handle, HANDLE_HOST_STREAM);
    *end = queue ? work_queue_end(queue) : (struct work_point){0};
    return queue || !handle ? TUTTI_OK : refuse(handle);
}

static bool run_task(struct work *work) {
    struct task *task = (struct task *)work;
    work_point_await(task->after, NULL);
    if (task->function)
        task->function(task->argument);
    free(task);
    return true;
}

static tutti_status add_task(tutti_stream handle, struct task wanted) {
    struct work_queue *queue = handle_find(handle, HANDLE_HOST_STREAM);
    if (!queue)
        return refuse(handle);
    if (!wanted.function && (wanted.after.queue == queue || work_point_is_reached(wanted.after)))
        return TUTTI_OK;
    struct task *task = malloc(sizeof *task);
    if (!task)
        return error_from_errno("queue work on a host stream");
    *task = wanted;
    task->work.run = run_task;
    work_queue_add(queue, &task->work);
    return TUTTI_OK;
}

tutti_status host_stream_add(tutti_stream handle, struct work *work) {
    struct work_queue *queue = handle_find(handle, HANDLE_HOST_STREAM);
    if (!queue)
        return refuse(handle);
    work_queue_add(queue, work);
    return TUTTI_OK;
}

tutti_status host_stream_call(tutti_stream handle, void (*function)(void *), void *argument) {
    if (handle)
        return add_task(handle, (struct task){.function = function, .argument = argument});
    function(argument);
    return TUTTI_OK;
}

tutti_status host_stream_await(tutti_stream handle, struct work_point point,
                               const uint64_t *aborted) {
    return handle ? add_task(handle, (struct task){.after = point})
                  : work_point_await(point, aborted);
}

tutti_status host_streams_finish(void) {
    return work_pool_await(&streams);
}
