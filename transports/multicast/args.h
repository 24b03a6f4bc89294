/* What the host and the kernels both know: the scratch's layout, and the kernels' arguments.

   One block drives a channel, and talks only to the same channel of each peer. A channel works in
   steps, each of which ends when every peer has posted its flag. The staging buffers are double
   buffered: what one step writes, the next reads. The counters live in the scratch, so graphs can
   be replayed. */
#ifndef MULTICAST_ARGS_H
#define MULTICAST_ARGS_H

#include <tutti/comm.h>

#include "core/flow.h"
#include "device/abort_page.h"

enum {
    BLOCK_THREADS = 512,
    BLOCKS_PER_SM = 2,
    PACK_BYTES = 16,
    /* A warp copies a run at a time. */
    RUN_PACKS = 4,
    RUN_BYTES = RUN_PACKS * 32 * PACK_BYTES,
};

/* X(type, operation) of each instruction. The other pairs that the switch serves give the same bits
   as one of these. */
#define SWITCH_REDUCTIONS(X)                                                                       \
    X(F32, SUM)                                                                                    \
    X(F16, SUM)                                                                                    \
    X(BF16, SUM)                                                                                   \
    X(F64, SUM)                                                                                    \
    X(U32, SUM)                                                                                    \
    X(U64, SUM)                                                                                    \
    X(U32, MIN)                                                                                    \
    X(I32, MIN)                                                                                    \
    X(U64, MIN)                                                                                    \
    X(I64, MIN)                                                                                    \
    X(U32, MAX) X(I32, MAX) X(U64, MAX) X(I64, MAX) X(U64, BAND) X(U64, BOR) X(U64, BXOR)

enum reduction {
#define REDUCTION_NAME(type, op) op##_OF_##type,
    SWITCH_REDUCTIONS(REDUCTION_NAME) REDUCTION_COUNT
};

/* Where a buffer lies in a bound region; all 0 elsewhere. */
struct region_offset {
    uint64_t region, offset;
};

/* What each rank sends its peers at the start of a call: where its buffers are. A buffer that the
   switch does not touch is left at 0, and both are unless the call can be zero-copy. */
struct preamble {
    struct region_offset send, recv;
};

/* Followed by two staging buffers for inputs and two for results. */
struct channel_header {
    uint64_t flags[2][TUTTI_MAX_NODE_RANKS];
    struct preamble preambles[2][TUTTI_MAX_NODE_RANKS];
    uint64_t access; /* see device/cuda/peer_access.cuh */
    uint32_t steps;
    char padding[500];
};

/* An address in memory that is bound on every rank, as a multicast and as a unicast address. */
struct bound_address {
    char *multicast;
    char *first; /* rank r's is at first + r * stride */
    size_t stride;
};

struct multicast_dev_comm {
    struct bound_address scratch;
    struct abort_page *abort_page;
    struct kernel_faults *faults;
    uint64_t timeout_ns;
    int rank, size;
    uint32_t channels, staging_bytes;
};

FLOW_FUNCTION size_t channel_bytes(const struct multicast_dev_comm *comm) {
    return sizeof(struct channel_header) + 4 * (size_t)comm->staging_bytes;
}

enum { NO_SHARE = -1 };

/* A collective is cut into shares, and one rank moves each through the switch. If the collective
   reduces, that rank loads the share from every rank's send, and otherwise from its own. If it
   broadcasts, the rank stores the result to every rank's recv, and otherwise to its own. A buffer
   that the switch touches holds all shares, and the other kind holds one. */
struct coll_work {
    struct multicast_dev_comm comm;
    uint64_t hash;
    const char *send;
    char *recv;
    size_t whole_bytes, share_bytes;
    int shares, own_share;
    int iterations;
    uint32_t piece; /* of each share, per channel and iteration */
    enum reduction reduction;
    bool reduces, averages, broadcasts;
    struct preamble preamble;
    struct bound_address bound_send, bound_recv; /* valid if the preamble names a region */
};

/* It lies in the first channel's staging buffers. */
struct self_test_data {
    uint64_t has_multimem, padding;
    unsigned char inputs[REDUCTION_COUNT][PACK_BYTES];
    unsigned char results[TUTTI_MAX_NODE_RANKS][REDUCTION_COUNT][PACK_BYTES];
};

struct self_test_args {
    struct self_test_data *own, *multicast;
    int rank;
};

#endif
