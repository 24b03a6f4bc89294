/* The one interface to host memory and to GPUs. Each communicator opens a device of its own. */
#ifndef DEVICE_DEVICE_H
#define DEVICE_DEVICE_H

#include "base/rank_set.h"
#include "device/work.h"

enum { DEVICE_NAME_SIZE = 96, PRIVATE_BYTES = 512 << 10 };

/* A communicator's calls form separate queues: collectives, and each peer in each direction. */
enum queue_kind { QUEUE_COLLECTIVES, QUEUE_SENDS, QUEUE_RECEIVES, QUEUE_KINDS };
struct queue_set {
    struct rank_set peers[QUEUE_KINDS]; /* by device_queue_peer; collectives use peer 0 */
};

#define FOR_EACH_QUEUE(kind, peer, queues)                                                         \
    for (int kind = 0; kind < QUEUE_KINDS; kind++)                                                 \
        FOR_EACH_RANK_IN ((queues)->peers[kind], peer)

#define COLLECTIVES_QUEUE                                                                          \
    {                                                                                              \
        .peers[QUEUE_COLLECTIVES] = { {1} }                                                        \
    }

/* What a communicator has learnt of the links between its GPUs on this node. Its ranks agree. */
struct node_links {
    tutti_link slowest;  /* host memory, if peer access is not to be used */
    bool has_hidden_gpu; /* from some rank, by CUDA_VISIBLE_DEVICES */
    bool are_broken;     /* a test of peer access has lost data */
};

struct device {
    const struct device_ops *ops;
    int ordinal; /* TUTTI_HOST, or the CUDA ordinal */
    char name[DEVICE_NAME_SIZE];
    uint64_t identity;       /* of a GPU, the same in every process */
    size_t granularity;      /* of shared memory's sizes and addresses */
    int sharers;             /* ranks known to use it, a parent communicator's too */
    const uint64_t *aborted; /* its communicator's flag, which ends waits for host streams */
    bool is_capturing;       /* the stream of the latest queue_begin */
    struct node_links links;
};

/* The ranks of a communicator that fits on a node have a queue each. Those of a larger share. */
static inline int device_queue_peer(const struct device *device, int rank) {
    return device->ordinal == TUTTI_HOST ? rank % TUTTI_MAX_NODE_RANKS : rank % TUTTI_MAX_GPU_RANKS;
}

/* Memory that a check has found good, and that will stay so while the caller keeps this. */
struct known_memory {
    uintptr_t start, end;
};

/* How another process maps memory that the caller allocated. */
struct ipc_handle {
    char bytes[64]; /* of the whole allocation */
    size_t offset;
};

/* Small allocations of a fixed size. A GPU caches them, since freeing waits for running kernels. */
enum block_kind {
    BLOCK_HOST_PAGE,    /* host memory that the device sees at the same address */
    BLOCK_PRIVATE,      /* PRIVATE_BYTES of device memory, cheaper than shareable memory */
    BLOCK_HOST_STAGING, /* pinned; only for device_local_open */
};

/* What `leave` must undo. */
struct device_scope {
    bool pushed_context;
    bool relaxed_capture;
    int capture_mode;
};

/* Every function but `close` runs between `enter` and `leave`. */
struct device_ops {
    const struct work_ops *work;

    void (*close)(struct device *);

    /* Makes the device current on this thread. `blocking` is for work that allocates or waits,
       which must not disturb a graph capture. */
    tutti_status (*enter)(struct device *, bool blocking, struct device_scope *);
    void (*leave)(struct device *, const struct device_scope *);

    /* Refuses memory that the device cannot address, and turns *pointer into the device's own
       address for it. `role` names it in the error. */
    tutti_status (*resolve)(struct device *, void **pointer, size_t bytes, const char *role,
                            tutti_stream, struct known_memory *);

    /* The block is zeroed. */
    tutti_status (*block_alloc)(struct device *, enum block_kind, void **block);
    void (*block_free)(struct device *, enum block_kind, void *block);

    /* Memory that processes share. Reserve addresses, then fill each part: `create` makes zeroed
       memory and a descriptor for it, and `attach` maps a peer's. A GPU that cannot share memory
       gives the descriptor -1. One that cannot attach gives TUTTI_ERR_UNSUPPORTED. */
    tutti_status (*reserve)(struct device *, size_t bytes, void **base);
    tutti_status (*create)(struct device *, void *at, size_t bytes, int *descriptor);
    tutti_status (*attach)(struct device *, void *at, size_t bytes, int descriptor);
    void (*detach)(struct device *, void *at, size_t bytes);
    void (*unreserve)(struct device *, void *base, size_t bytes);

    /* Lets another device of this process use a created part at the same address, if it can. */
    void (*grant)(struct device *, void *at, size_t bytes, int ordinal);

    /* Shares the caller's memory. `ipc_export` is false if that is impossible, and then the other
       two are not called. `ipc_open` returns the start of the whole allocation. */
    bool (*ipc_export)(struct device *, void *address, struct ipc_handle *);
    tutti_status (*ipc_open)(struct device *, const struct ipc_handle *, void **start);
    void (*ipc_close)(struct device *, void *start);

    /* Refuses a stream that is unusable, or that cannot be joined to `leader`. */
    tutti_status (*stream_check)(struct device *, tutti_stream, tutti_stream leader);
    /* Later work on `waiter` runs after the work that is now on `awaited`. */
    tutti_status (*stream_join)(struct device *, tutti_stream waiter, tutti_stream awaited);

    /* Work put on a stream between these two runs after all earlier work of the same queues,
       whatever its stream. In a graph, that holds for each replay. */
    tutti_status (*queue_begin)(struct device *, tutti_stream, const struct queue_set *);
    tutti_status (*queue_end)(struct device *, tutti_stream, const struct queue_set *);
    /* TUTTI_IN_PROGRESS while any of that work is unfinished. */
    tutti_status (*queue_poll)(struct device *);
};

tutti_status host_device_open(struct device **device);

/* `ordinal` may be TUTTI_ANY_GPU, which `local_rank` then decides. */
tutti_status cuda_device_open(int ordinal, int local_rank, struct device **opened);

/* Either kind, for one owner. The handle that callers share is in shared.h. */
static inline tutti_status device_open_own(int ordinal, int local_rank, struct device **opened) {
    return ordinal == TUTTI_HOST ? host_device_open(opened)
                                 : cuda_device_open(ordinal, local_rank, opened);
}

#endif
