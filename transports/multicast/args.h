/* What the host and the kernels both know: the kernels' arguments.

   The scratch holds channels (device/dev_comm.h). Each of their staging buffers has a half for
   inputs and a half for results. */
#ifndef MULTICAST_ARGS_H
#define MULTICAST_ARGS_H

#include "core/flow.h"
#include "device/dev_comm.h"

enum {
    /* A warp copies a run at a time. */
    RUN_PACKS = 4,
    RUN_BYTES = RUN_PACKS * PACK_ROW_BYTES,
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

/* Where a call's buffers are, which must be the same on all ranks for zero-copy. A buffer that the
   switch does not touch is left at 0, and both are unless the call can be zero-copy. */
struct locations {
    struct region_offset send, recv;
};

/* An address in memory that is bound on every rank, as a multicast and as a unicast address. */
struct bound_address {
    char *multicast;
    char *first; /* rank r's is at first + r * stride */
    size_t stride;
};

enum { NO_SHARE = -1 };

/* A collective is cut into shares, and one rank moves each through the switch. If the collective
   reduces, that rank loads the share from every rank's send, and otherwise from its own. If it
   broadcasts, the rank stores the result to every rank's recv, and otherwise to its own. A buffer
   that the switch touches holds all shares, and the other kind holds one. */
struct coll_work {
    struct dev_comm comm;
    struct bound_address scratch;
    uint64_t hash;
    const char *send;
    char *recv;
    size_t whole_bytes, share_bytes;
    int shares, own_share;
    int iterations;
    uint32_t piece; /* of each share, per channel and iteration */
    enum reduction reduction;
    bool reduces, averages, broadcasts;
    struct locations locations;
    struct bound_address bound_send, bound_recv; /* valid if `locations` names a region */
};

/* It lies in the first channel's staging buffers. */
struct self_test_data {
    uint64_t has_multimem, padding;
    unsigned char inputs[REDUCTION_COUNT][PACK_BYTES];
    unsigned char results[TUTTI_MAX_GPU_RANKS][REDUCTION_COUNT][PACK_BYTES];
};

struct self_test_args {
    struct self_test_data *own, *multicast;
    int rank;
};

#endif
