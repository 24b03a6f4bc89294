/* What follows the channels (device/dev_comm.h) in a rank's scratch memory.

   Sends and receives run on pipes: FIFOs of two slots, several for each ordered pair of ranks. The
   sender fills a slot in the receiver's scratch and posts its flag. The receiver returns a credit,
   by writing the number of slots it has consumed to the sender's scratch. */
#ifndef CUDA_IPC_SCRATCH_H
#define CUDA_IPC_SCRATCH_H

#include "device/dev_comm.h"

/* The most pipes that a rank has in each direction. */
enum { MAX_PIPES = 128 };

enum { MAX_SPREAD_WARPS = 1024 };

/* What the blocks that share a norm's row tell each other (algorithms/norm_packets.cuh). Each word
   holds the number of its call, so none needs clearing. */
struct norm_exchange {
    uint64_t squares[MAX_SPREAD_WARPS][2], largest[MAX_SPREAD_WARPS][2];
    uint64_t stored[192]; /* by block */
};

/* It lies just before the pipes, which are ordered by peer. */
struct scratch_header {
    uint64_t probes[TUTTI_MAX_GPU_RANKS];
    struct kernel_faults faults;
    char padding[480];
    struct norm_exchange norm;
};

/* Then come the two slots that the peer fills. */
struct pipe_header {
    uint64_t flags[2];
    uint64_t peer_consumed;
    uint32_t sent, consumed;
    /* For receiving, and for sending. */
    struct {
        uint64_t awaited_doorbell; /* plus one, while this end may be paused */
        size_t transfer, offset;
    } paused[2];
    char padding[432];
};

#define IS_PADDED(header) (sizeof(struct header) % PACK_ROW_BYTES == 0)
static_assert(IS_PADDED(scratch_header) && IS_PADDED(pipe_header), "adjust the padding");

struct pipe_layout {
    size_t offset;
    uint32_t count, slot_bytes; /* for each pair */
};

#endif
