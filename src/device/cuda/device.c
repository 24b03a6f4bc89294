/* Opens a GPU, and makes it current without disturbing the caller's context. */
#include "device/cuda/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "device/cuda/green.h"
#include "device/cuda/work.h"

static void cuda_leave(struct device *device, const struct device_scope *scope) {
    CUcontext popped;
    CUstreamCaptureMode mode = (CUstreamCaptureMode)scope->capture_mode;
    if (scope->relaxed_capture)
        cu.ThreadExchangeStreamCaptureMode(&mode);
    if (scope->pushed_context)
        cu.CtxPopCurrent(&popped);
}

static bool is_green_current(const struct gpu *gpu) {
    CUdevice handle;
    unsigned multiprocessors;
    return cu.CtxGetDevice(&handle) == CUDA_SUCCESS && handle == gpu->handle &&
           green_multiprocessors(NULL, &multiprocessors) == TUTTI_OK && multiprocessors > 0;
}

tutti_status cuda_make_current(struct device *device, bool blocking, bool keeps_green,
                               struct device_scope *scope) {
    tutti_status status;
    const struct gpu *gpu = cuda_device_of(device)->gpu;
    CUcontext current;
    *scope = (struct device_scope){0};
    TRY(CU(CtxGetCurrent, &current));
    if (current != gpu->context) {
        /* A green one is pushed too, since a transport may set the device, and so replace it. */
        TRY(CU(CtxPushCurrent,
               current && keeps_green && is_green_current(gpu) ? current : gpu->context));
        scope->pushed_context = true;
    }
    if (blocking) {
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        TRY(CU(ThreadExchangeStreamCaptureMode, &mode));
        scope->relaxed_capture = true;
        scope->capture_mode = (int)mode;
    }
done:
    if (status != TUTTI_OK)
        cuda_leave(device, scope);
    return status;
}

/* Only calls enter without blocking. */
static tutti_status cuda_enter(struct device *device, bool blocking, struct device_scope *scope) {
    return cuda_make_current(device, blocking, !blocking, scope);
}

tutti_status cuda_stream_create_at(struct device *device, int priority, CUstream *stream) {
    struct device_scope scope;
    tutti_status status = cuda_make_current(device, false, false, &scope);
    if (status != TUTTI_OK)
        return status;
    status = CU(StreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING, priority);
    cuda_leave(device, &scope);
    return status;
}

tutti_status cuda_event_create(struct device *device, CUevent *event) {
    struct device_scope scope;
    tutti_status status = cuda_make_current(device, false, false, &scope);
    if (status != TUTTI_OK)
        return status;
    status = CU(EventCreate, event, CU_EVENT_DISABLE_TIMING);
    cuda_leave(device, &scope);
    return status;
}

tutti_status cuda_watched_open(struct device *device, struct watched_event *watched) {
    tutti_status status = cuda_event_create(device, &watched->event);
    if (status == TUTTI_OK)
        gpu_watch(cuda_device_of(device)->gpu, watched);
    else
        watched->event = NULL;
    return status;
}

void cuda_watched_close(struct watched_event *watched) {
    if (!watched->event)
        return;
    gpu_unwatch(watched);
    cu.EventDestroy(watched->event);
}

static void cuda_close(struct device *base) {
    struct cuda_device *device = cuda_device_of(base);
    struct device_scope scope;
    if (device->join) {
        /* Even without a context, since the GPU must stop watching the events. */
        bool entered = cuda_enter(base, true, &scope) == TUTTI_OK;
        cuda_queue_close(base);
        if (entered)
            cuda_leave(base, &scope);
    }
    if (device->gpu)
        gpu_release(device->gpu);
    free(device);
}

static const struct device_ops cuda_ops = {
    .work = &cuda_work_ops,
    .close = cuda_close,
    .enter = cuda_enter,
    .leave = cuda_leave,
    .resolve = cuda_resolve,
    .block_alloc = cuda_block_alloc,
    .block_free = cuda_block_free,
    .reserve = cuda_reserve,
    .create = cuda_create,
    .attach = cuda_attach,
    .detach = cuda_detach,
    .unreserve = cuda_unreserve,
    .grant = cuda_grant,
    .ipc_export = cuda_memory_export,
    .ipc_open = cuda_memory_open,
    .ipc_close = cuda_memory_close,
    .stream_check = cuda_stream_check,
    .stream_join = cuda_stream_join,
    .queue_begin = cuda_queue_begin,
    .queue_end = cuda_queue_end,
    .queue_poll = cuda_queue_poll,
};

static tutti_status create_handles(struct cuda_device *device) {
    struct device_scope scope;
    char model[DEVICE_NAME_SIZE - 32];
    union {
        CUuuid whole;
        uint64_t halves[2];
    } uuid;
    tutti_status status = cuda_enter(&device->base, true, &scope);
    if (status != TUTTI_OK)
        return status;
    TRY(CU(DeviceGetName, model, sizeof model, device->gpu->handle));
    snprintf(device->base.name, sizeof device->base.name, "GPU %d (%s)", device->base.ordinal,
             model);
    TRY(CU(DeviceGetUuid, &uuid.whole, device->gpu->handle));
    device->base.identity = uuid.halves[0] ^ uuid.halves[1];
    TRY(cuda_granularity(&device->base, &device->base.granularity));
    TRY(gpu_stream(device->gpu, &device->stream));
    TRY(CU(EventCreate, &device->join, CU_EVENT_DISABLE_TIMING));
done:
    cuda_leave(&device->base, &scope);
    return status;
}

tutti_status cuda_device_open(int ordinal, int local_rank, struct device **opened) {
    tutti_status status;
    struct cuda_device *device = calloc(1, sizeof *device);
    if (!device)
        return error_from_errno("allocate a device");
    TRY(cuda_choose_ordinal(&ordinal, local_rank));
    device->base = (struct device){.ops = &cuda_ops, .ordinal = ordinal, .sharers = 1};
    TRY(gpu_retain(ordinal, &device->gpu));
    TRY(create_handles(device));
    *opened = &device->base;
done:
    if (status != TUTTI_OK)
        cuda_close(&device->base);
    return status;
}
