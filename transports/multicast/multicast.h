/* The multicast transport: NVSwitch adds the ranks' data, and copies results to all of them. */
#ifndef MULTICAST_MULTICAST_H
#define MULTICAST_MULTICAST_H

#include <stdatomic.h>

#include <tutti/multicast.h>

#include "args.h"
#include "core/transport.h"
#include "device/cuda/launch.h"

/* A multicast object, bound to the same `bytes` on every rank. */
struct multicast_mapping {
    struct bound_address start;
    size_t bytes;
    tutti_multicast *object;
};

/* A region may be unmapped on any thread, during a call on another region. */
struct region_mapping {
    _Atomic uint64_t serial; /* 0 while it is free; stored last */
    struct multicast_mapping mapping;
};

struct multicast {
    struct dev_comm comm;
    const struct settings *settings;
    struct device *device;
    CUfunction call_kernel, self_test_kernel;
    struct slab slab;
    struct multicast_mapping scratch;
    struct region_mapping regions[MOST_MULTICAST_OBJECTS];
};

/* mapping.c. The first two are collective, and succeed on all ranks or on none. */

/* Whether the ranks' GPUs can form a team. */
tutti_status multicast_check_team(struct oob *oob, struct device *device);
/* The caller has filled in all but the multicast address and the object. */
tutti_status multicast_mapping_open(struct multicast_mapping *mapping, struct oob *oob,
                                    struct device *device, int64_t max_objects);
/* One that is not open is fine. */
void multicast_mapping_close(struct multicast_mapping *mapping, struct device *device);

/* self_test.c. Collective: checks each instruction against known values. */
tutti_status self_test_run(const struct multicast *multicast, struct oob *oob);

/* coll.c */

/* Lays out the scratch for at most `room` blocks, and returns its size. */
size_t coll_plan_scratch(struct multicast *multicast, size_t room);
struct estimate coll_cost(const void *state, const struct call *call);
tutti_status coll_submit(void *state, const struct call *calls, size_t count, tutti_stream stream);

struct reduction_info {
    tutti_type type;
    tutti_op op;
};

extern const struct reduction_info reductions[REDUCTION_COUNT];

static inline tutti_status launch_blocks(const struct multicast *multicast, CUfunction kernel,
                                         unsigned blocks, void *args, CUstream stream) {
    struct launch_options options = {blocks, BLOCK_THREADS, .writes_to_other_gpus = true};
    return cuda_launch(multicast->device, kernel, options, args, stream);
}

#endif
