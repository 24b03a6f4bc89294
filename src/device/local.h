/* Copies and reductions that a rank does alone in its own memory, between the transfers of a call
   on the net route, or the phases of a composed one. */
#ifndef DEVICE_LOCAL_H
#define DEVICE_LOCAL_H

#include "device/check_args.h"
#include "device/device.h"
#include "device/local_args.h"
#include "device/routed_args.h"
#include "reduce/reduce.h"

enum { STAGING_SLOTS = 16, STAGING_SLOT_BYTES = 512 << 10 };

/* Streams of different roles are used at the same time. The last two have the highest priority,
   since copy engines wait for their small kernels. */
enum side_role {
    SIDE_COLLECTIVES,
    SIDE_MOVES,
    SIDE_STAGING,
    SIDE_PROXY,
    SIDE_UPLOADS,
    SIDE_DOWNLOADS
};

/* The first two use only the call of their arguments. */
enum routed_work { ROUTED_SUMMARISE, ROUTED_PLAN, ROUTED_STEP };

struct local_needs {
    size_t scratch_bytes; /* with 0, it has only side streams, and what composed calls need */
    int max_inputs;       /* of a reduction */
    reduce_level level;
    unsigned max_blocks;
    bool staging;
};

struct local {
    const struct local_ops *ops;
    char *scratch;
    size_t scratch_bytes;
    char *staging;    /* pinned host memory, in slots */
    bool keep_memory; /* a transport may still touch it, so it is never freed */
};

/* On a GPU the first six are queued on the stream, and can be captured. */
struct local_ops {
    void (*close)(struct local *);
    tutti_status (*copy)(struct local *, void *to, const void *from, size_t bytes, tutti_stream);
    /* `from` is host memory, which is read at once. */
    tutti_status (*write)(struct local *, void *to, const void *from, size_t bytes, tutti_stream);
    tutti_status (*reduce)(struct local *, const struct reduce_args *, tutti_stream);
    tutti_status (*norm)(struct local *, const struct norm_args *, tutti_stream);
    tutti_status (*convert)(struct local *, const struct convert_args *, tutti_stream);
    tutti_status (*routed)(struct local *, enum routed_work, const struct step_args *,
                           tutti_stream);

    /* For one that has none yet. It is zeroed. */
    tutti_status (*add_scratch)(struct local *, size_t bytes);

    /* Only the host has this. `partial` and `finishes` are as in struct partial_args. */
    void (*reduce_partial)(struct local *, const struct reduce_args *, const char *partial,
                           bool finishes);

    /* The rest is for GPUs only. */
    tutti_status (*check)(struct local *, enum check_kernel, const void *args, tutti_stream);

    tutti_status (*proxy)(struct local *, const struct proxy_args *, tutti_stream);
    /* The function must make no CUDA call. */
    tutti_status (*host_function)(struct local *, void (*function)(void *), void *argument,
                                  tutti_stream);

    /* A stream that can be joined to `leader`, whether or not that is capturing a graph. */
    tutti_status (*side_stream)(struct local *, enum side_role, tutti_stream leader,
                                tutti_stream *side);
    /* Between host and GPU. It waits for the copy, but for no other work. */
    tutti_status (*transfer)(struct local *, void *to, const void *from, size_t bytes);
};

/* The device is current, here and in every function. `close` follows if *opened was set. */
tutti_status host_local_open(const struct local_needs *needs, struct local **opened);
tutti_status cuda_local_open(struct device *device, const struct local_needs *needs,
                             struct local **opened);

static inline tutti_status device_local_open(struct device *device, const struct local_needs *needs,
                                             struct local **opened) {
    return device->ordinal == TUTTI_HOST ? host_local_open(needs, opened)
                                         : cuda_local_open(device, needs, opened);
}

#endif
