/* The one interface to host memory and to GPUs. Each communicator opens a device of its own. */
#ifndef DEVICE_DEVICE_H
#define DEVICE_DEVICE_H

#include <tutti/collectives.h>

enum { DEVICE_NAME_SIZE = 96 };

struct device {
    const struct device_ops *ops;
    int ordinal; /* TUTTI_HOST, or the CUDA ordinal */
    char name[DEVICE_NAME_SIZE];
    size_t granularity; /* of shared memory's sizes and addresses */
};

/* What `leave` must undo. */
struct device_scope {
    bool pushed_context;
    bool relaxed_capture;
    int capture_mode;
};

/* Every function but `close` runs between `enter` and `leave`. */
struct device_ops {
    void (*close)(struct device *);

    /* Makes the device current on this thread. `blocking` is for work that allocates or waits,
       which must not disturb a graph capture. */
    tutti_status (*enter)(struct device *, bool blocking, struct device_scope *);
    void (*leave)(struct device *, const struct device_scope *);

    /* Refuses memory that the device cannot address, and turns *pointer into the device's own
       address for it. `role` names it in the error. */
    tutti_status (*resolve)(struct device *, void **pointer, size_t bytes, const char *role,
                            tutti_stream);

    /* A zeroed page of host memory, which the device sees at the same address. */
    tutti_status (*page_take)(struct device *, void **page);
    void (*page_return)(struct device *, void *page);

    /* Memory that processes share. Reserve addresses, then fill each part: `create` makes zeroed
       memory and a descriptor for it, and `attach` maps a peer's. */
    tutti_status (*reserve)(struct device *, size_t bytes, void **base);
    tutti_status (*create)(struct device *, void *at, size_t bytes, int *descriptor);
    tutti_status (*attach)(struct device *, void *at, size_t bytes, int descriptor);
    void (*detach)(struct device *, void *at, size_t bytes);
    void (*unreserve)(struct device *, void *base, size_t bytes);

    /* Work put on a stream between these two runs after all earlier such work, whatever its
       stream. */
    tutti_status (*queue_begin)(struct device *, tutti_stream);
    tutti_status (*queue_end)(struct device *, tutti_stream);
    /* TUTTI_IN_PROGRESS while any of that work is unfinished. */
    tutti_status (*queue_poll)(struct device *);
};

tutti_status host_device_open(struct device **device);

/* `ordinal` may be TUTTI_ANY_GPU, which `node_rank` then decides. */
tutti_status cuda_device_open(int ordinal, int node_rank, struct device **device);

#endif
