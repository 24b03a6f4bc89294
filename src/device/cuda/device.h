/* A GPU as a device. Transports that launch kernels see this side of it. */
#ifndef DEVICE_CUDA_DEVICE_H
#define DEVICE_CUDA_DEVICE_H

#include "device/cuda/gpu.h"
#include "device/cuda/replay_order.h"
#include "device/device.h"

/* An event that was recorded after a launch outside a graph. */
struct end_event {
    struct watched_event watched; /* made on first use */
    unsigned long long stream;    /* its id */
    int queues;                   /* how many have it as their `end` */
};

/* At most one of the two is set. */
struct queue {
    struct end_event *end;
    struct replay_order *replays;
};

struct cuda_device {
    struct device base;
    struct gpu *gpu;
    CUstream stream;              /* the GPU's, for set-up */
    struct kernel_faults *faults; /* from cuda_ipc or cuda_host, for all other kernels */
    bool spins_on_peers;          /* cuda_ipc is open, and the GPU is not time-sliced */
    CUevent join;
    struct queue queues[QUEUE_KINDS][TUTTI_MAX_GPU_RANKS];
    struct end_event
        end_events[2 * TUTTI_MAX_GPU_RANKS + 2]; /* more than the queues, so one is free */
    struct queue_set captured;
    unsigned long long checked_stream; /* 1 + the id of one that is known to be this GPU's */
    struct end_event *open_end;        /* between queue_begin and queue_end */
};

static inline struct cuda_device *cuda_device_of(struct device *device) {
    return (struct cuda_device *)device;
}

/* As driver_check, for a query. */
static inline tutti_status cuda_progress(CUresult result, const char *function) {
    return result == CUDA_ERROR_NOT_READY ? TUTTI_IN_PROGRESS : driver_check(result, function);
}

struct capture {
    bool active;
    cuuint64_t id;
};

/* device.c. As `enter`. A green context has default streams of its own, so work on the caller's
   stream `keeps_green`: it leaves such a context of this GPU current. */
tutti_status cuda_make_current(struct device *, bool blocking, bool keeps_green,
                               struct device_scope *);
/* Of the primary context, whichever is current. */
tutti_status cuda_stream_create_at(struct device *, int priority, CUstream *stream);
tutti_status cuda_event_create(struct device *, CUevent *event);
/* The same for one that the GPU watches. A zeroed one may be closed. */
tutti_status cuda_watched_open(struct device *device, struct watched_event *watched);
void cuda_watched_close(struct watched_event *watched);

static inline tutti_status cuda_stream_create(struct device *device, CUstream *stream) {
    return cuda_stream_create_at(device, 0, stream);
}

/* queue.c. Refuses a host stream. */
tutti_status cuda_capture_of(CUstream stream, struct capture *capture);

/* query.c. Refuses a GPU that is not visible. `local_rank` decides TUTTI_ANY_GPU. */
tutti_status cuda_choose_ordinal(int *ordinal, int local_rank);

/* The parts of its device_ops, in memory.c, pointer.c and queue.c. */
tutti_status cuda_granularity(struct device *, size_t *bytes);
tutti_status cuda_block_alloc(struct device *, enum block_kind, void **block);
void cuda_block_free(struct device *, enum block_kind, void *block);
tutti_status cuda_reserve(struct device *, size_t bytes, void **base);
tutti_status cuda_create(struct device *, void *at, size_t bytes, int *descriptor);
tutti_status cuda_attach(struct device *, void *at, size_t bytes, int descriptor);
void cuda_detach(struct device *, void *at, size_t bytes);
void cuda_unreserve(struct device *, void *base, size_t bytes);
void cuda_grant(struct device *, void *at, size_t bytes, int ordinal);
bool cuda_memory_export(struct device *, void *address, struct ipc_handle *);
tutti_status cuda_memory_open(struct device *, const struct ipc_handle *, void **start);
void cuda_memory_close(struct device *, void *start);
tutti_status cuda_resolve(struct device *, void **pointer, size_t bytes, const char *role,
                          tutti_stream, struct known_memory *);
tutti_status cuda_stream_check(struct device *, tutti_stream, tutti_stream leader);
tutti_status cuda_stream_join(struct device *, tutti_stream waiter, tutti_stream awaited);
tutti_status cuda_queue_begin(struct device *, tutti_stream, const struct queue_set *);
tutti_status cuda_queue_end(struct device *, tutti_stream, const struct queue_set *);
void cuda_queue_close(struct device *);
tutti_status cuda_queue_poll(struct device *);

#endif
