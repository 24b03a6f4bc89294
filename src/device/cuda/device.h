/* A GPU as a device. Transports that launch kernels see this side of it. */
#ifndef DEVICE_CUDA_DEVICE_H
#define DEVICE_CUDA_DEVICE_H

#include "device/cuda/gpu.h"
#include "device/device.h"

/* The end of the latest work, and where it was queued: a stream's id, or a capture's. */
struct queue_tail {
    CUevent event;
    unsigned long long id;
    bool recorded;
};

struct cuda_device {
    struct device base;
    struct gpu *gpu;
    CUstream stream; /* the library's own, for set-up */
    struct queue_tail eager, captured;
    /* Between queue_begin and queue_end. */
    struct queue_tail *open_tail;
    unsigned long long open_id;
};

static inline struct cuda_device *cuda_device_of(struct device *device) {
    return (struct cuda_device *)device;
}

/* The parts of its device_ops, in memory.c, pointer.c and queue.c. */
tutti_status cuda_granularity(struct device *, size_t *bytes);
tutti_status cuda_reserve(struct device *, size_t bytes, void **base);
tutti_status cuda_create(struct device *, void *at, size_t bytes, int *descriptor);
tutti_status cuda_attach(struct device *, void *at, size_t bytes, int descriptor);
void cuda_detach(struct device *, void *at, size_t bytes);
void cuda_unreserve(struct device *, void *base, size_t bytes);
tutti_status cuda_resolve(struct device *, void **pointer, size_t bytes, const char *role,
                          tutti_stream);
tutti_status cuda_queue_begin(struct device *, tutti_stream);
tutti_status cuda_queue_end(struct device *, tutti_stream);
tutti_status cuda_queue_poll(struct device *);

#endif
