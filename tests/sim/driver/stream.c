/* Streams: created ones, each context's legacy stream, and each thread's default stream. */
#include "stream.h"

#include "call.h"
#include "report.h"

struct stream *stream_create(enum legacy_order order) {
    struct stream *stream = object_create(sizeof *stream, OBJECT_STREAM, context_current());
    stream->order = order;
    return stream;
}

static struct stream *default_stream(bool per_thread) {
    static struct stream *legacy_streams[MAX_GPUS];
    static _Thread_local struct stream *thread_streams[MAX_GPUS];
    struct stream **stream =
        &(per_thread ? thread_streams : legacy_streams)[context_current()->device];
    if (!*stream) {
        *stream = stream_create(per_thread ? LEGACY_BLOCKING : LEGACY_ITSELF);
        (*stream)->object.creator = NULL;
    }
    return *stream;
}

static bool is_default(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult stream_find(CUstream handle, struct stream **stream) {
    if (is_default(handle))
        TRY(context_check_current());
    *stream = is_default(handle) ? default_stream(handle == CU_STREAM_PER_THREAD)
                                 : object_find(handle, OBJECT_STREAM);
    return CUDA_SUCCESS;
}

CUresult stream_find_for_work(CUstream handle, struct stream **stream) {
    TRY(stream_find(handle, stream));
    return capture_check_stream(*stream);
}

static struct op *enqueue(struct stream *stream, const struct work *work, struct op *other) {
    struct op *op = engine_submit(work, stream->order, stream->last, other);
    op_release(stream->last);
    return stream->last = op;
}

void stream_submit(struct stream *stream, struct work *work) {
    work->context = stream->object.context;
    if (stream->capture) {
        capture_add(stream, work, NO_NODE);
        return;
    }
    enqueue(stream, work, NULL)->stream = stream;
    if (settings.queue_depth > 0)
        engine_wait_for_room(stream, settings.queue_depth);
}

struct op *stream_join(struct stream *stream, struct op *other) {
    return enqueue(stream, &(struct work){.context = stream->object.context}, other);
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *handle = stream_create(flags ? LEGACY_INDEPENDENT : LEGACY_BLOCKING)->object.handle;
    return CUDA_SUCCESS;
}

/* A priority is only a hint. */
CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
    DRIVER_CALL(RELEASES);
    REQUIRE(!is_default(handle), INVALID_HANDLE);
    struct stream *stream = object_find(handle, OBJECT_STREAM);
    if (stream->capture)
        capture_forget(stream);
    op_release(stream->last);
    object_destroy(&stream->object);
    return call.injected;
}

static CUresult find_to_observe(CUstream handle, struct stream **stream) {
    TRY(stream_find_for_work(handle, stream));
    return capture_forbid(*stream);
}

CUresult cuStreamSynchronize(CUstream handle) {
    DRIVER_CALL(RELEASES | UNSAFE_IN_CAPTURE);
    struct stream *stream;
    TRY(find_to_observe(handle, &stream));
    const struct context *context = stream->object.context;
    engine_wait(stream->order == LEGACY_ITSELF ? stream_join(stream, NULL) : stream->last);
    return context_outcome(context, call.injected);
}

CUresult cuStreamQuery(CUstream handle) {
    DRIVER_CALL(UNSAFE_IN_CAPTURE);
    struct stream *stream;
    TRY(find_to_observe(handle, &stream));
    bool busy = stream->order == LEGACY_ITSELF ? engine_has_blocking_work(stream->object.context)
                                               : stream->last && !stream->last->done;
    return context_outcome(stream->object.context, busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(capture_forbid(stream));
    REQUIRE(id, INVALID_VALUE);
    *id = (uintptr_t)stream->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(context, INVALID_VALUE);
    *context = stream->green_sms ? (CUcontext)&stream->object.context->green
                                 : (CUcontext)stream->object.context;
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find_for_work(handle, &stream));
    REQUIRE(function, INVALID_VALUE);
    stream_submit(stream, &(struct work){.kind = WORK_HOST_FUNCTION, .host = {function, argument}});
    return CUDA_SUCCESS;
}
