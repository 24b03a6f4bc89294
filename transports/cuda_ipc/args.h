/* The kernels' arguments. A launch carries all its calls by value, so a graph captures them. */
#ifndef CUDA_IPC_ARGS_H
#define CUDA_IPC_ARGS_H

#include "scratch.h"

enum {
    BLOCK_THREADS = 512,
    BLOCKS_PER_SM = 2,
    /* A pack is 16 bytes, and a row is one pack for each thread of a warp. A piece is a whole
       number of runs. */
    PACK_ROW_BYTES = 32 * 16,
    RUN_BYTES = 4 * PACK_ROW_BYTES,
    /* What a warp has in flight, which is what bounds a block's speed. */
    COPY_PACKS = 8,
    COPY_BYTES = COPY_PACKS * PACK_ROW_BYTES,
    LL_ROW_DATA = 32 * LL_PACKET_DATA,
};

/* Sums and averages of these types have specialised kernels. */
#define SPECIALISED_TYPES(X) X(TUTTI_F32, f32) X(TUTTI_F16, f16) X(TUTTI_BF16, bf16)

/* One collective. Call number n starts on channel n modulo the number of channels. So the small
   calls of a group run in parallel, and on the same channels as on a peer that does not group
   them. */
struct coll_work {
    struct flow flow;
    struct scalar scalar;
    uint64_t hash;
    /* The bytes of each extent that one channel handles: in total for a one-shot collective,
       otherwise in each step. */
    uint32_t piece;
    uint32_t channels;
    /* Offsets in the launch's work buffer, or 0. The zcopy_desc is followed by every rank's
       part_bases. */
    uint32_t table_at, zcopy_at;
    bool one_shot;
    bool after_earlier; /* it depends on an earlier collective of the launch */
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

FLOW_FUNCTION uint32_t transfer_piece(const struct ipc_dev_comm *comm, size_t bytes) {
    const uint32_t least = 8 * RUN_BYTES;
    if (bytes >= (size_t)comm->pipes * comm->slot_bytes || comm->slot_bytes <= least)
        return comm->slot_bytes;
    uint32_t piece =
        ((uint32_t)bytes + comm->pipes * RUN_BYTES - 1) / (comm->pipes * RUN_BYTES) * RUN_BYTES;
    return piece > least ? piece : least;
}

/* The first `coll_blocks` blocks run the collectives, and the rest run the peer queues. A work
   buffer follows this struct, and starts with the coll_work entries. If one kernel serves several
   ranks, the next rank's launch follows the work buffer, and its blocks follow these. */
struct launch {
    struct ipc_dev_comm comm;
    char *spilled_work; /* where the work is, if it was too large for the arguments */
    uint32_t blocks, work_bytes;
    uint32_t colls, coll_blocks;
    uint32_t peer_queues, pipes; /* the most pipes that any transfer needs */
    uint32_t peer_queues_at, transfers_at;
};

/* A launch copies all of its arguments, used or not, so kernels come in
   several sizes. Each size of arguments is the start of the next. */
#define PIPE_WORK_SIZES(X) X(128) X(1024)
#define BATCH_WORK_SIZES(X) X(1024) X(4096) X(14336) X(32000)
enum {
    TABLE_COLL_WORK_BYTES = 512,
    ZCOPY_COLL_WORK_BYTES = sizeof(struct coll_work) + sizeof(struct zcopy_desc) +
                            TUTTI_MAX_NODE_RANKS * sizeof(struct part_bases),
    MAX_WORK_BYTES = 32000
};

/* The kernels for a launch of one collective. */
enum single_kind { SINGLE_ONE_SHOT, SINGLE_PIPELINED, SINGLE_ZCOPY, SINGLE_KINDS };

struct largest_launch {
    struct launch launch;
    char work[MAX_WORK_BYTES];
};

struct probe_args {
    struct ipc_dev_comm comm;
    uint64_t value;
};

#endif
