/* The caller's streams, events and memory on a GPU. */
#include "device/cuda/work.h"

#include "base/error.h"

static tutti_status memory_info(struct device *device, size_t *free_bytes, size_t *total_bytes) {
    IN_CONTEXT(device);
    return CU(MemGetInfo, free_bytes, total_bytes);
}

static tutti_status synchronize(struct device *device) {
    IN_CONTEXT(device);
    return driver_check(cu.CtxSynchronize(), "cuCtxSynchronize");
}

static tutti_status stream_identify(struct device *device, tutti_stream stream,
                                    struct stream_identity *identity) {
    static _Thread_local char this_thread;
    tutti_status status;
    struct capture capture;
    unsigned long long id;
    IN_STREAM_CONTEXT(device);
    TRY(cuda_stream_check(device, stream, stream));
    TRY(cuda_capture_of(stream, &capture));
    /* A stream in a capture does not tell its id, but neither does it go before the capture
       ends. */
    if (capture.active)
        id = stream == CU_STREAM_PER_THREAD ? (uintptr_t)&this_thread : (uintptr_t)stream;
    else
        TRY(CU(StreamGetId, stream, &id));
    *identity = (struct stream_identity){id, capture.active ? capture.id + 1 : 0};
done:
    return status;
}

static tutti_status stream_create(struct device *device, tutti_stream *stream) {
    CUstream created;
    IN_CONTEXT(device);
    tutti_status status = CU(StreamCreate, &created, CU_STREAM_NON_BLOCKING);
    if (status == TUTTI_OK)
        *stream = created;
    return status;
}

static tutti_status stream_destroy(struct device *device, tutti_stream stream) {
    IN_CONTEXT(device);
    return CU(StreamDestroy, stream);
}

static tutti_status stream_finish(struct device *device, tutti_stream stream, bool wait) {
    IN_STREAM_CONTEXT(device);
    return wait ? CU(StreamSynchronize, stream)
                : cuda_progress(cu.StreamQuery(stream), "cuStreamQuery");
}

static tutti_status stream_call(struct device *device, tutti_stream stream,
                                void (*function)(void *), void *argument) {
    IN_STREAM_CONTEXT(device);
    return CU(LaunchHostFunc, stream, function, argument);
}

static tutti_status stream_await(struct device *device, tutti_stream stream, void *event) {
    IN_STREAM_CONTEXT(device);
    return CU(StreamWaitEvent, stream, event, 0);
}

static tutti_status event_create(struct device *device, bool timed, void **event) {
    CUevent created;
    IN_CONTEXT(device);
    tutti_status status =
        CU(EventCreate, &created, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    if (status == TUTTI_OK)
        *event = created;
    return status;
}

static tutti_status event_elapsed(struct device *device, void *from, void *to,
                                  int64_t *nanoseconds) {
    float milliseconds = 0;
    IN_CONTEXT(device);
    CUresult result = cu.EventElapsedTime(&milliseconds, from, to);
    *nanoseconds = (int64_t)(milliseconds * 1e6);
    return cuda_progress(result, "cuEventElapsedTime");
}

static tutti_status event_destroy(struct device *device, void *event) {
    IN_CONTEXT(device);
    return CU(EventDestroy, event);
}

static tutti_status event_record(struct device *device, void *event, tutti_stream stream) {
    IN_STREAM_CONTEXT(device);
    return CU(EventRecord, event, stream);
}

static tutti_status event_finish(struct device *device, void *event, bool wait) {
    IN_CONTEXT(device);
    return wait ? CU(EventSynchronize, event) : cuda_progress(cu.EventQuery(event), "cuEventQuery");
}

/* The pool is the GPU's current one, so the caller's settings for it apply. */
static tutti_status allocate(struct device *device, enum memory_kind kind, size_t bytes,
                             tutti_stream stream, void **address) {
    CUdeviceptr on_gpu = 0;
    GUARD_CONTEXT(device, kind == MEMORY_POOL);
    if (kind == MEMORY_PINNED)
        return CU(MemHostAlloc, address, bytes,
                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    tutti_status status = kind == MEMORY_POOL ? CU(MemAllocAsync, &on_gpu, bytes, stream)
                                              : CU(MemAlloc, &on_gpu, bytes);
    *address = (void *)on_gpu;
    return status;
}

static tutti_status free_now(struct device *device, enum memory_kind kind, void *address) {
    IN_CONTEXT(device);
    return kind == MEMORY_PINNED ? CU(MemFreeHost, address) : CU(MemFree, (CUdeviceptr)address);
}

static tutti_status free_async(struct device *device, void *address, tutti_stream stream) {
    IN_STREAM_CONTEXT(device);
    return CU(MemFreeAsync, (CUdeviceptr)address, stream);
}

static CUcontext context_of(struct device *device) {
    return cuda_device_of(device)->gpu->context;
}

static tutti_status copy_by_address(const struct copy_request *request, CUstream stream) {
    CUresult result = cu.MemcpyAsync((CUdeviceptr)request->to, (CUdeviceptr)request->from,
                                     request->bytes, stream);
    if (result == CUDA_ERROR_INVALID_VALUE)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "the driver refuses to copy %zu bytes from %p to %p; one of them is freed, or "
                    "ends before that",
                    request->bytes, request->from, request->to);
    return driver_check(result, "cuMemcpyAsync");
}

/* Pool memory reaches a GPU that has no access to its pool only through the copy that names both
   contexts. That one cannot be captured. */
static tutti_status copy(struct device *device, const struct copy_request *request,
                         tutti_stream stream) {
    struct device *to = request->to_device, *from = request->from_device;
    tutti_status status;
    struct capture capture;
    IN_STREAM_CONTEXT(device);
    if (!to || !from || (to == device && from == device))
        return copy_by_address(request, stream);
    TRY(cuda_capture_of(stream, &capture));
    TRY(capture.active ? copy_by_address(request, stream)
                       : CU(MemcpyPeerAsync, (CUdeviceptr)request->to, context_of(to),
                            (CUdeviceptr)request->from, context_of(from), request->bytes, stream));
done:
    return status;
}

static tutti_status copy_now(struct device *device, const struct copy_request *request) {
    CUstream stream = cuda_device_of(device)->stream;
    IN_CONTEXT(device);
    tutti_status status = copy_by_address(request, stream);
    return status == TUTTI_OK ? CU(StreamSynchronize, stream) : status;
}

const struct work_ops cuda_work_ops = {
    .memory_info = memory_info,
    .synchronize = synchronize,
    .stream_identify = stream_identify,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_finish = stream_finish,
    .stream_call = stream_call,
    .stream_await = stream_await,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_finish = event_finish,
    .event_elapsed = event_elapsed,
    .allocate = allocate,
    .free = free_now,
    .free_async = free_async,
    .copy = copy,
    .copy_now = copy_now,
    .cublas_create = cuda_cublas_create,
    .cublas_destroy = cuda_cublas_destroy,
};
