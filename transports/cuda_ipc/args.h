/* What the host and the kernels both know: the layout of scratch, and the kernels' arguments.

   Block b of a kernel drives lane b, and talks only to lane b of each peer. A lane takes steps. In
   each it writes to one of two stages, posts a flag to every peer, waits for theirs, and reads what
   they wrote. It writes that stage again only after every peer has posted the step in between, and
   so has finished reading. Steps count on from call to call, in GPU memory, so that any call can
   follow any other and graphs replay. */
#ifndef CUDA_IPC_ARGS_H
#define CUDA_IPC_ARGS_H

#include <tutti/comm.h>
#include <tutti/types.h>

#include "core/move.h"
#include "device/watch.h"

enum {
    BLOCK_THREADS = 512,
    BLOCKS_PER_SM = 2,
    /* A warp copies this much at a time. */
    RUN_PACKS = 4,
    RUN_BYTES = RUN_PACKS * 32 * 16,
    /* A line is two 64-bit words, each holding 4 bytes of data and a mark. */
    LINE_BYTES = 16,
    LINE_DATA = 8,
};

/* The start of a rank's scratch. Its lanes follow. */
struct scratch_header {
    uint64_t probes[TUTTI_MAX_NODE_RANKS];
    uint64_t calls;  /* finished by lane 0 */
    uint64_t failed; /* ends the waits of this rank's other lanes */
    uint32_t fault_claimed;
    char padding[492];
};

/* The start of a lane. Then come lines[2][ranks][line_count], and two stages. */
struct lane_header {
    uint64_t flags[2][TUTTI_MAX_NODE_RANKS];
    uint32_t steps;
    uint32_t failed;
    char padding[1016];
};

struct ipc_link {
    char *scratch; /* rank r's starts at scratch + r * stride */
    size_t stride;
    struct watch *watch;
    uint64_t timeout_ns;
    uint64_t hash;
    int rank, size;
    uint32_t lane_bytes, line_count, stage_bytes;
    /* Data for several ranks is written once and read by each, rather than pushed to each. That
       suits ranks on one GPU; between GPUs, remote reads are the slow direction. */
    uint32_t pull;
    uint32_t x_prefetch; // TUNE
};

/* One-shot kernels give each lane `piece` bytes. Pipelined ones move `piece` bytes, a multiple of
   RUN_BYTES, between each pair of ranks in each step. */
struct reduce_args {
    struct ipc_link link;
    const char *send;
    char *recv;
    size_t bytes;
    uint32_t piece;
    tutti_op op;
};

struct move_args {
    struct ipc_link link;
    struct move move;
    uint32_t piece;
};

#endif
