/* What the files behind a GPU's work_ops share. */
#ifndef DEVICE_CUDA_WORK_H
#define DEVICE_CUDA_WORK_H

#include "device/cuda/device.h"

struct context_guard {
    struct device *device;
    struct device_scope scope;
    tutti_status status;
};

static inline void context_guard_end(struct context_guard *guard) {
    if (guard->status == TUTTI_OK)
        guard->device->ops->leave(guard->device, &guard->scope);
}

#define GUARD_CONTEXT(gpu, keeps_green)                                                            \
    __attribute__((cleanup(context_guard_end))) struct context_guard guard = {.device = (gpu)};    \
    if ((guard.status = cuda_make_current(gpu, true, keeps_green, &guard.scope)) != TUTTI_OK)      \
    return guard.status

/* These make the GPU current until the function returns. If they cannot, it returns why. The second
   is for work on a stream of the caller's. */
#define IN_CONTEXT(gpu) GUARD_CONTEXT(gpu, false)
#define IN_STREAM_CONTEXT(gpu) GUARD_CONTEXT(gpu, true)

extern const struct work_ops cuda_work_ops;

/* cublas.c */
tutti_status cuda_cublas_create(struct device *, tutti_stream, void **handle);
tutti_status cuda_cublas_destroy(struct device *, void *handle);

#endif
