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

/* Makes the GPU current until the function returns. If it cannot, the function returns why. */
#define IN_CONTEXT(gpu)                                                                            \
    __attribute__((cleanup(context_guard_end))) struct context_guard guard = {.device = (gpu)};    \
    if ((guard.status = guard.device->ops->enter(guard.device, true, &guard.scope)) != TUTTI_OK)   \
    return guard.status

extern const struct work_ops cuda_work_ops;

/* cublas.c */
tutti_status cuda_cublas_create(struct device *, tutti_stream, void **handle);
tutti_status cuda_cublas_destroy(struct device *, void *handle);

#endif
