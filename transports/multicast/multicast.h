/* The multicast transport: NVSwitch adds the ranks' data, and copies results to all of them. */
#ifndef MULTICAST_MULTICAST_H
#define MULTICAST_MULTICAST_H

#include <stdatomic.h>

#include <tutti/multicast.h>

#include "args.h"
#include "core/transport.h"
#include "device/cuda/device.h"

/* A multicast object, bound to the same `bytes` on every rank. */
struct window {
    struct bound start;
    size_t bytes;
    tutti_multicast *object;
};

/* A region may be dropped on any thread, beside a call on another region. */
struct region_window {
    _Atomic uint64_t serial; /* 0 while it is free; stored last */
    struct window window;
};

struct multicast {
    struct multicast_link link;
    const struct settings *settings;
    struct device *device;
    CUfunction call_kernel, trial_kernel;
    struct slab slab;
    struct window scratch;
    struct region_window regions[MOST_MULTICAST_OBJECTS];
};

/* window.c. The first two are collective, and all or none. */

/* Whether the ranks' GPUs can form a team. */
tutti_status window_check_team(struct hub *hub, struct device *device);
/* The caller has filled in all but the multicast address and the object. */
tutti_status window_open(struct window *window, struct hub *hub, struct device *device,
                         int64_t most_objects);
/* One that is not open is fine. */
void window_close(struct window *window, struct device *device);

/* trial.c. Collective: checks each instruction against known values. */
tutti_status trial_run(const struct multicast *multicast, struct hub *hub);

/* job.c */

/* Lays out the link for at most `room` blocks, and gives the bytes of scratch. */
size_t job_plan_scratch(struct multicast *multicast, size_t room);
struct estimate job_cost(const void *state, const struct call *call);
tutti_status job_submit(void *state, const struct call *calls, size_t count, tutti_stream stream);

struct reduction_facts {
    tutti_type type;
    tutti_op op;
};

extern const struct reduction_facts reductions[REDUCTION_COUNT];

/* An SM keeps its split of L1 and shared memory while any block is on it. So a block asks for
   shared memory that it does not use: otherwise it would keep out those of cuda_ipc, which have 8
   KiB, and two communicators could wait for each other's room. */
enum { UNUSED_SHARED_BYTES = 7680 };

static inline tutti_status launch_blocks(CUfunction kernel, unsigned blocks, void *args,
                                         CUstream stream) {
    return CU(LaunchKernel, kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, UNUSED_SHARED_BYTES, stream,
              &args, NULL);
}

#endif
