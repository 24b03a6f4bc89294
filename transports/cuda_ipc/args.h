/* The kernels' arguments. A launch carries all its calls by value, so a graph captures them. */
#ifndef CUDA_IPC_ARGS_H
#define CUDA_IPC_ARGS_H

#include "scratch.h"

enum {
    BLOCK_THREADS = 512,
    BLOCKS_PER_SM = 2,
    /* A row is a pack for each thread of a warp. Pieces are cut in whole runs. */
    PACK_ROW_BYTES = 32 * 16,
    RUN_BYTES = 4 * PACK_ROW_BYTES,
    /* What a warp has in flight, which is what bounds a block's speed. */
    COPY_PACKS = 8,
    COPY_BYTES = COPY_PACKS * PACK_ROW_BYTES,
    LINE_ROW_DATA = 32 * LINE_DATA,
};

/* Their sums and averages have kernels of their own. */
#define TRAINING_TYPES(X) X(TUTTI_F32, f32) X(TUTTI_F16, f16) X(TUTTI_BF16, bf16)

/* A collective. Call number n starts at lane n modulo the lanes, so that the small calls of a group
   run side by side, on the very lanes that a peer without a group uses. */
struct job {
    struct flow flow;
    struct scalar scalar;
    uint64_t hash;
    /* How much of each extent a lane takes: in all for a one-shot job, or else in each step. */
    uint32_t piece;
    uint32_t lanes;
    /* In the work, or 0. An offer is followed by each rank's part_bases. */
    uint32_t table_at, offer_at;
    bool one_shot;
    bool after_earlier; /* it touches memory of the launch's earlier jobs */
};

/* A send or a receive. Its pieces go round the pair's pipes, from the first. */
struct transfer {
    char *pointer;
    uint64_t hash;
    size_t bytes;
};

/* The transfers with one peer in one direction, in order. */
struct channel {
    uint32_t first, count;
    uint32_t peer;
    uint32_t sends;
};

FLOW_FUNCTION uint32_t transfer_piece(const struct ipc_link *link, size_t bytes) {
    const uint32_t least = 8 * RUN_BYTES;
    if (bytes >= (size_t)link->pipes * link->slot_bytes || link->slot_bytes <= least)
        return link->slot_bytes;
    uint32_t piece =
        ((uint32_t)bytes + link->pipes * RUN_BYTES - 1) / (link->pipes * RUN_BYTES) * RUN_BYTES;
    return piece > least ? piece : least;
}

/* The first `job_blocks` blocks run the jobs, and the rest run the channels. The work starts with
   the jobs. Where one kernel serves several ranks, the next one's launch follows the work, and its
   blocks follow these. */
struct launch {
    struct ipc_link link;
    char *spilled_work; /* where the work is, if it was too large for the arguments */
    uint32_t blocks, work_bytes;
    uint32_t jobs, job_blocks;
    uint32_t channels, pipes; /* the most pipes that any transfer needs */
    uint32_t channels_at, transfers_at;
};

/* A launch copies all of its arguments, used or not, so kernels come in
   several sizes. Each size of arguments is the start of the next. */
#define PIPE_WORK_SIZES(X) X(128) X(1024)
#define BATCH_WORK_SIZES(X) X(1024) X(4096) X(14336) X(32000)
enum {
    TABLE_JOB_WORK_BYTES = 512,
    OFFER_JOB_WORK_BYTES = sizeof(struct job) + sizeof(struct zcopy_desc) +
                           TUTTI_MAX_NODE_RANKS * sizeof(struct part_bases),
    MOST_WORK_BYTES = 32000
};

/* The kernels for a launch of one job. */
enum lone_kind { LONE_ONE_SHOT, LONE_PIPELINED, LONE_OFFERING, LONE_KINDS };

struct largest_launch {
    struct launch launch;
    char work[MOST_WORK_BYTES];
};

struct probe_args {
    struct ipc_link link;
    uint64_t value;
};

#endif
