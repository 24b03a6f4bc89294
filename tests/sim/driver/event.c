/* Events. */
#include "call.h"
#include "later_versions.h"
#include "stream.h"

struct event {
    struct object object;
    bool timed;
    struct mark mark;
};

struct mark *event_mark(CUevent handle) {
    struct event *event = object_find(handle, OBJECT_EVENT);
    return &event->mark;
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    REQUIRE(handle && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), INVALID_VALUE);
    struct event *event = object_create(sizeof *event, OBJECT_EVENT, context_current());
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *handle = event->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
    DRIVER_CALL(RELEASES);
    struct event *event = object_find(handle, OBJECT_EVENT);
    REQUIRE(event, INVALID_HANDLE);
    op_release(event->mark.op);
    object_destroy(&event->object);
    return call.injected;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    struct event *event = object_find(handle, OBJECT_EVENT);
    REQUIRE(event && event->object.context == stream->object.context, INVALID_HANDLE);
    op_release(event->mark.op);
    event->mark = capture_mark(stream);
    if (!stream->capture)
        op_assign(&event->mark.op, stream_join(stream, NULL));
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find_for_work(stream_handle, &stream));
    const struct event *event = object_find(handle, OBJECT_EVENT);
    REQUIRE(event, INVALID_HANDLE);
    REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL, INVALID_VALUE);
    if (flags == CU_EVENT_WAIT_EXTERNAL)
        return capture_wait_external(stream, handle);
    if (stream->capture || event->mark.capture_id)
        return capture_wait(stream, &event->mark);
    stream_join(stream, event->mark.op);
    return CUDA_SUCCESS;
}

static CUresult find_to_observe(CUevent handle, const struct event **event) {
    *event = object_find(handle, OBJECT_EVENT);
    REQUIRE(*event, INVALID_HANDLE);
    TRY(capture_forbid_mark(&(*event)->mark));
    return capture_check_unsafe_call();
}

CUresult cuEventQuery(CUevent handle) {
    DRIVER_CALL(NO_RULES);
    const struct event *event;
    TRY(find_to_observe(handle, &event));
    return context_outcome(event->object.context, event->mark.op && !event->mark.op->done
                                                      ? CUDA_ERROR_NOT_READY
                                                      : CUDA_SUCCESS);
}

CUresult cuEventSynchronize(CUevent handle) {
    DRIVER_CALL(RELEASES);
    const struct event *event;
    TRY(find_to_observe(handle, &event));
    const struct context *context = event->object.context;
    engine_wait(event->mark.op);
    return context_outcome(context, call.injected);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    DRIVER_CALL(NO_RULES);
    const struct event *start, *end;
    TRY(find_to_observe(start_handle, &start));
    TRY(find_to_observe(end_handle, &end));
    REQUIRE(milliseconds, INVALID_VALUE);
    REQUIRE(start->timed && end->timed && start->mark.op && end->mark.op, INVALID_HANDLE);
    REQUIRE(start->mark.op->done && end->mark.op->done, NOT_READY);
    *milliseconds =
        (float)(int64_t)(end->mark.op->finished_ns - start->mark.op->finished_ns) / 1e6F;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
