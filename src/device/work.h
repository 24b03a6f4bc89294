/* The part of the device interface that serves the caller's own streams, events and memory.

   Any thread may use it at any time, and each function makes the device current by itself. */
#ifndef DEVICE_WORK_H
#define DEVICE_WORK_H

#include <tutti/device.h>

struct device;

/* What tells a stream from all others, also after its handle has been given to a new one. */
struct stream_identity {
    uint64_t id;
    uint64_t capture; /* 0 outside a graph capture */
};

enum memory_kind { MEMORY_PLAIN, MEMORY_PINNED, MEMORY_POOL, MEMORY_IMPORTED };

/* A device is NULL unless that address is known to be in a GPU's own memory. */
struct copy_request {
    void *to;
    const void *from;
    size_t bytes;
    struct device *to_device, *from_device;
};

struct work_ops {
    tutti_status (*memory_info)(struct device *, size_t *free_bytes, size_t *total_bytes);
    tutti_status (*synchronize)(struct device *);

    /* Refuses a stream that is not the device's. The others assume that it is. */
    tutti_status (*stream_identify)(struct device *, tutti_stream, struct stream_identity *);
    tutti_status (*stream_create)(struct device *, tutti_stream *);
    /* Of a stream that is idle. */
    tutti_status (*stream_destroy)(struct device *, tutti_stream);
    /* Here and for events: without `wait`, TUTTI_IN_PROGRESS if it has not finished. */
    tutti_status (*stream_finish)(struct device *, tutti_stream, bool wait);
    tutti_status (*stream_call)(struct device *, tutti_stream, void (*)(void *), void *argument);
    /* For an event of any device of the same kind, which may be recorded again straight after. */
    tutti_status (*stream_await)(struct device *, tutti_stream, void *event);

    /* A `timed` event on a GPU keeps the time at which the stream reached it. */
    tutti_status (*event_create)(struct device *, bool timed, void **event);
    tutti_status (*event_destroy)(struct device *, void *event);
    tutti_status (*event_record)(struct device *, void *event, tutti_stream);
    tutti_status (*event_finish)(struct device *, void *event, bool wait);

    /* Between two timed events; it may be negative. TUTTI_IN_PROGRESS until both have been reached.
       NULL on the host. */
    tutti_status (*event_elapsed)(struct device *, void *from, void *to, int64_t *nanoseconds);

    /* Only the pool uses the stream. */
    tutti_status (*allocate)(struct device *, enum memory_kind, size_t, tutti_stream, void **);
    tutti_status (*free)(struct device *, enum memory_kind, void *);
    tutti_status (*free_async)(struct device *, void *, tutti_stream);
    tutti_status (*copy)(struct device *, const struct copy_request *, tutti_stream);
    /* Behind none of the caller's streams. */
    tutti_status (*copy_now)(struct device *, const struct copy_request *);

    /* NULL where there is no cuBLAS. */
    tutti_status (*cublas_create)(struct device *, tutti_stream, void **handle);
    tutti_status (*cublas_destroy)(struct device *, void *handle);
};

extern const struct work_ops host_work_ops;

/* These need no open device. */
tutti_status host_device_query(tutti_device_info *info);
tutti_status cuda_device_link(int ordinal, int peer, tutti_link *kind);
tutti_status cuda_device_query(int ordinal, tutti_device_info *info);
tutti_status cuda_device_count(int *count);
tutti_status cuda_device_current(int *ordinal);

/* Of two different GPUs. */
tutti_status cuda_enable_peer_access(struct device *device, struct device *peer);

#endif
