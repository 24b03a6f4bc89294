/* The kernels' arguments. A launch carries all its calls by value, so a graph captures them. */
#ifndef CUDA_IPC_ARGS_H
#define CUDA_IPC_ARGS_H

#include "core/zcopy.h"
#include "scratch.h"

enum {
    /* A pipelined piece is a whole number of runs. */
    RUN_BYTES = 4 * PACK_ROW_BYTES,
    /* What a warp has in flight, which is what bounds a block's speed. */
    COPY_PACKS = 8,
    COPY_BYTES = COPY_PACKS * PACK_ROW_BYTES,
    /* A thread that reduces packets holds one from each rank. */
    MAX_PACKET_RANKS = 8,
    /* A channel has two packets for each thread and rank, so two ranks have this many. */
    PAIR_PACKS = 4,
};

/* X(name of its `struct algorithm`, its class). The first that does not decline takes a call. */
#define ALGORITHMS(X)                                                                              \
    X(norm_one_shot, NormOneShot)                                                                  \
    X(norm_two_shot, NormTwoShot)                                                                  \
    X(norm_pipelined, NormPipelined)                                                               \
    X(one_shot_move, OneShotMove)                                                                  \
    X(one_shot_reduce, OneShotReduce)                                                              \
    X(pair_allreduce, PairAllreduce)                                                               \
    X(two_shot_allreduce, TwoShotAllreduce)                                                        \
    X(pipelined, ZeroCopy)

enum algorithm_id {
#define ALGORITHM_ID(name, Class) ALGORITHM_##name,
    ALGORITHMS(ALGORITHM_ID) ALGORITHM_COUNT
};

/* Sums and averages of these types have specialised kernels. */
#define SPECIALISED_TYPES(X) X(TUTTI_F32, f32) X(TUTTI_F16, f16) X(TUTTI_BF16, bf16)

/* One collective. */
struct coll_work {
    uint64_t hash;
    /* The bytes of each extent that one channel handles in a step. */
    uint32_t piece;
    uint8_t channels;
    uint8_t first_block; /* of the launch, which runs its first channel */
    uint8_t algorithm;
    bool after_earlier; /* it depends on an earlier collective of the launch */
    struct flow flow;
    struct scalar scalar;
    /* Offsets in the launch's work buffer, or 0: of the extents, and of the algorithm's own
       arguments. */
    uint32_t table_at, args_at;
    uint16_t packet_piece; /* if the lengths turn out to be short enough for one_shot_move */
    uint16_t threads;      /* that a block needs in a kernel for this call alone */
    /* A block fetches its next inputs while it waits for flags. That gains a tenth where blocks are
       too few to keep the GPU's memory busy, and loses as much where they are not. */
    bool prefetches;
    uint8_t variant; /* of its lone kernel, for the algorithm's choose_kernel */
    bool is_aligned; /* this rank's extents all start and end at a pack */
};

/* A send or a receive. Its pieces go round-robin over the pair's pipes, starting with the first. */
struct transfer {
    char *pointer;
    uint64_t hash;
    size_t bytes;
};

/* The transfers with one peer in one direction, in order. */
struct peer_queue {
    uint32_t first, count;
    uint32_t peer;
    uint32_t sends;
};

FLOW_FUNCTION uint32_t transfer_piece(const struct pipe_layout *pipes, size_t bytes) {
    const uint32_t least = 8 * RUN_BYTES;
    if (bytes >= (size_t)pipes->count * pipes->slot_bytes || pipes->slot_bytes <= least)
        return pipes->slot_bytes;
    uint32_t piece =
        ((uint32_t)bytes + pipes->count * RUN_BYTES - 1) / (pipes->count * RUN_BYTES) * RUN_BYTES;
    return piece > least ? piece : least;
}

/* The first `coll_blocks` blocks run the collectives, and the rest run the peer queues. A work
   buffer follows this struct, and starts with the coll_work entries. If one kernel serves several
   ranks, the next rank's launch follows the work buffer, and its blocks follow these. */
struct launch {
    struct dev_comm comm;
    struct pipe_layout pipe_layout;
    char *spilled_work; /* where the work is, if it was too large for the arguments */
    uint32_t blocks, work_bytes;
    uint32_t colls, coll_blocks;
    uint32_t peer_queues, pipes; /* the most pipes that any transfer needs */
    uint32_t peer_queues_at, transfers_at;
    uint32_t advance; /* the channels of all its collectives, modulo their number */
    /* The offset of a second list of the collectives, or 0. Its digest lies just before it: see
       group_plan.c. */
    uint32_t group_plan_at;
};

/* A launch copies all of its arguments, used or not, so kernels come in
   several sizes. Each size of arguments is the start of the next. */
#define PIPE_WORK_SIZES(X) X(128) X(1024)
#define BATCH_WORK_SIZES(X) X(1280) X(7168) X(32000)
enum {
    /* Of one algorithm: a zcopy_desc, and every rank's part_bases. */
    MAX_ARGS_BYTES = sizeof(struct zcopy_desc) + TUTTI_MAX_GPU_RANKS * sizeof(struct part_bases),
    MAX_WORK_BYTES = 32000
};

/* The work of a group of one-shot calls that each have channels of their own. */
enum { SMALL_GROUP_CALLS = 16 };

struct small_group {
    struct coll_work colls[SMALL_GROUP_CALLS];
    uint8_t call_of_block[MAX_CHANNELS];
};

struct largest_launch {
    struct launch launch;
    char work[MAX_WORK_BYTES];
};

struct arrival_args {
    struct dev_comm comm;
    uint64_t longest_ns;
};

struct probe_args {
    struct dev_comm comm;
    size_t offset;  /* of the probes, in every rank's scratch */
    uint64_t value; /* to store in each; or 0 to fetch each rank's own, and keep its complement */
};

#endif
