/* What the host and the kernels both know: the scratch's layout, and the kernels' arguments.

   One block drives a lane, and talks only to the same lane of each peer. A lane takes steps, each
   of which ends when every peer has posted its flag. What is written to a stage in one step is
   read in the next, and steps alternate between two copies of each stage. The counts live in the
   scratch, so graphs replay. */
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
struct spot {
    uint64_t region, offset;
};

/* What each rank tells its peers as a call opens. A buffer that the switch does not touch has no
   spot, and neither has one unless both can be used where they are. */
struct note {
    struct spot send, recv;
};

/* Then come two stages for inputs and two for results. */
struct lane_header {
    uint64_t flags[2][TUTTI_MAX_NODE_RANKS];
    struct note notes[2][TUTTI_MAX_NODE_RANKS];
    uint64_t access; /* see device/cuda/peer_access.cuh */
    uint32_t steps;
    char padding[500];
};

/* One address in memory that is bound on every rank, in its two forms. */
struct bound {
    char *multicast;
    char *first; /* rank r's is at first + r * stride */
    size_t stride;
};

struct multicast_link {
    struct bound scratch;
    struct abort_page *abort_page;
    struct kernel_faults *faults;
    uint64_t timeout_ns;
    int rank, size;
    uint32_t lanes, stage_bytes;
};

FLOW_FUNCTION size_t lane_bytes(const struct multicast_link *link) {
    return sizeof(struct lane_header) + 4 * (size_t)link->stage_bytes;
}

enum { NO_SHARE = -1 };

/* A collective is cut into shares, and one rank relays each. It loads the share from every rank's
   send if the job reduces, and otherwise from its own. It stores the result to every rank's recv if
   the job spreads, and otherwise to its own. A buffer that the switch touches holds all shares, and
   the other kind holds one. */
struct job {
    struct multicast_link link;
    uint64_t hash;
    const char *send;
    char *recv;
    size_t whole_bytes, share_bytes;
    int shares, own_share;
    int turns;
    uint32_t piece; /* of each share, that a lane stages in a turn */
    enum reduction reduction;
    bool reduces, averages, spreads;
    struct note note;
    struct bound bound_send, bound_recv; /* where the note has a spot */
};

/* It lies in the first lane's stages. */
struct trial_sheet {
    uint64_t has_multimem, padding;
    unsigned char inputs[REDUCTION_COUNT][PACK_BYTES];
    unsigned char results[TUTTI_MAX_NODE_RANKS][REDUCTION_COUNT][PACK_BYTES];
};

struct trial_args {
    struct trial_sheet *own, *multicast;
    int rank;
};

#endif
