/* A communicator as its kernels see it, and the layout of its channels in each rank's scratch.

   One block drives a channel, and talks only to the same channel of each peer: see
   cuda/channel.cuh. All counters live in the scratch and continue from call to call, so any call
   can follow any other, and graphs can be replayed. */
#ifndef DEVICE_DEV_COMM_H
#define DEVICE_DEV_COMM_H

#include <assert.h>

#include <tutti/comm.h>

#include "device/abort_page.h"

enum {
    BLOCK_THREADS = 512,
    BLOCKS_PER_SM = 2,
    MAX_CHANNELS = 132,
    /* A pack is what a thread loads at once, and a row is one pack for each thread of a warp. */
    PACK_BYTES = 16,
    PACK_ROW_BYTES = 32 * PACK_BYTES,
    COLLECTIVES_DOORBELL = 0,
};

/* A packet is a pack that is its own flag. It holds each 64-bit word XOR this key, and is zero
   until it arrives. A word that equals the key would look absent, so the packet's marker byte says
   so. The key starts with a NaN in every format of floats. */
#define PACKET_KEY UINT64_C(0x7ff6b5a300000000)

/* One for each of its queues: the collectives, and each peer in each direction. */
#define DOORBELLS_PER_RANK(ranks) (1 + 2 * (size_t)(ranks))

/* What a block reads as it starts, with one load for each thread. */
struct channel_positions {
    uint8_t steps[144];         /* that each channel has taken */
    uint8_t first_channel[144]; /* of the next call; each block reads a copy of its own */
};

/* No peer touches these, and they lie in GPU memory: at the start of the rank's scratch, if that
   does too. The channels' headers follow that place. */
struct channel_counters {
    struct channel_positions positions;
    uint64_t grid_barriers; /* a JointCounter */
    uint64_t ended_blocks[DOORBELLS_PER_RANK(TUTTI_MAX_GPU_RANKS)];
    char padding[208];
};

/* How far a block has come, which it saves when it pauses. */
struct channel_progress {
    uint64_t hash;
    uint32_t call;       /* of the launch */
    uint32_t waits;      /* that it had passed in this call */
    uint32_t zcopy_wait; /* the one, from 1, in which a peer offered zero-copy */
    uint8_t channel;
    bool is_first; /* of the call's channels */
    bool offered_zcopy;
};

/* What a rank tells each peer before a call's data. */
struct preamble {
    uint64_t words[4];
};

/* A channel has a preamble for each rank in these rows. A paused block reads those that it has kept
   again, since the peers may have gone on. */
enum { EVEN_PREAMBLES, ODD_PREAMBLES, KEPT_VALUES, KEPT_BUFFERS, PREAMBLE_ROWS };

/* Followed by its preambles. */
struct channel_header {
    uint64_t flags[2][TUTTI_MAX_GPU_RANKS];
    struct channel_progress paused_at; /* of the block with this channel's number */
    uint64_t paused_calls, paused_grid_barriers;
    uint64_t access; /* see cuda/peer_access.cuh */
    char padding[80];
};

static_assert(sizeof(struct channel_counters) % PACK_ROW_BYTES == 0 &&
                  sizeof(struct channel_header) % 128 == 0 &&
                  MAX_CHANNELS <= sizeof(struct channel_positions) / 2,
              "adjust the padding");

struct dev_comm {
    /* The fields that a small call reads come first, since each line of arguments is a miss. */
    char *scratch; /* rank r's starts at scratch + r * stride */
    struct channel_counters *counters;
    struct kernel_faults *faults;
    uint32_t stride;
    int rank, size;
    uint32_t channels, header_bytes;
    uint32_t packets_offset, packets; /* in each of a channel's two buffers of them */
    uint32_t staging_offset, staging_bytes;
    struct abort_page *abort_page;
    uint64_t timeout_ns;
    bool one_gpu; /* has all ranks, and their scratch */
    /* Data for several ranks is written once and pulled by each, on one GPU and through host
       memory. Between GPUs it is pushed to each, since remote reads are the slow direction. */
    bool pulls;
    bool is_aliased; /* the kernels also reach memory by multicast addresses */
    /* `doorbells` is NULL unless the GPU is time-sliced. The other three are set for each
       launch. */
    bool may_pause, resumes;
    uint32_t doorbell;
    struct doorbell *doorbells;
};

/* Sets the offsets, once the channels, packets and staging_bytes are known. `packets` is a multiple
   of PACK_ROW_BYTES, which keeps the buffers aligned. Returns where the channels end. */
static inline size_t dev_comm_lay_out(struct dev_comm *comm) {
    size_t preambles = PREAMBLE_ROWS * (size_t)comm->size * sizeof(struct preamble);
    comm->header_bytes = (uint32_t)(sizeof(struct channel_header) + preambles);
    size_t headers = sizeof(struct channel_counters) + (size_t)comm->channels * comm->header_bytes;
    comm->packets_offset = (uint32_t)(headers + -headers % PACK_ROW_BYTES);
    comm->staging_offset =
        comm->packets_offset + 2 * comm->channels * comm->packets * (PACK_BYTES + 1);
    return comm->staging_offset + 2 * (size_t)comm->channels * comm->staging_bytes;
}

#endif
