/* The layout of a rank's scratch memory, which the host and the kernels both know.

   Collectives run on channels, as in NCCL. One block drives a channel, and talks only to the same
   channel of each peer. A channel works in steps. In each step it writes to one of two staging
   buffers, posts a flag to every peer, waits for theirs, and reads what they wrote. It reuses that
   buffer only after every peer has posted the step in between, and so has finished reading it.

   Sends and receives run on pipes: FIFOs of two slots, several for each ordered pair of ranks. The
   sender fills a slot in the receiver's scratch and posts its flag. The receiver returns a credit,
   by writing the number of slots it has consumed to the sender's scratch.

   All counters live here and continue from call to call, so any call can follow any other, and
   graphs can be replayed. */
#ifndef CUDA_IPC_SCRATCH_H
#define CUDA_IPC_SCRATCH_H

#include <assert.h>

#include <tutti/comm.h>

#include "core/zcopy.h"
#include "device/abort_page.h"

enum {
    /* An LL packet is two 64-bit words, each with 4 bytes of data and a flag. */
    LL_PACKET_BYTES = 16,
    LL_PACKET_DATA = 8,
    MAX_CHANNELS = 132,
    /* The most pipes that a rank has in each direction. */
    MAX_PIPES = 128,
    COLLECTIVES_DOORBELL = 0,
};

/* One for each of its queues: the collectives, and each peer in each direction. */
#define DOORBELLS_PER_RANK(ranks) (1 + 2 * (size_t)(ranks))

/* The channels follow, and then the pipes, by peer. */
struct scratch_header {
    uint64_t probes[TUTTI_MAX_NODE_RANKS];
    uint64_t grid_barriers; /* a JointCounter */
    struct kernel_faults faults;
    uint64_t ended_blocks[DOORBELLS_PER_RANK(TUTTI_MAX_NODE_RANKS)];
    char padding[472];
};

/* What a rank sends each peer before the data of some calls: a length or a scalar. */
struct preamble {
    uint64_t value, longest;
};

/* A collective's steps, in order. */
enum phase { PHASE_GRID_BARRIER, PHASE_PREAMBLE, PHASE_OPENING, PHASE_STAGING, PHASE_CLOSING };

/* How far a block has come, which it saves when it pauses. */
struct progress {
    uint64_t calls; /* before its launch */
    uint64_t grid_barriers;
    size_t longest; /* extent between any two ranks */
    uint32_t coll, phase;
    int iteration;
};

/* What a channel holds for each rank, in front of its staging buffers. */
enum { CHANNEL_EXTRA_BYTES = sizeof(uint64_t) + sizeof(struct zcopy_desc) };

/* Followed by packets[2][ranks][packet_count], each rank's scalar and zcopy_desc, and two staging
   buffers. */
struct channel_header {
    uint64_t flags[2][TUTTI_MAX_NODE_RANKS];
    struct preamble preambles[2][TUTTI_MAX_NODE_RANKS];
    struct progress paused_at; /* of the block with this channel's number */
    uint64_t access;           /* see device/cuda/peer_access.cuh */
    uint32_t steps;
    char padding[460];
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

#define IS_PADDED(header) (sizeof(struct header) % 512 == 0)
static_assert(IS_PADDED(scratch_header) && IS_PADDED(channel_header) && IS_PADDED(pipe_header),
              "adjust the padding");

/* The communicator as the kernels see it. */
struct ipc_dev_comm {
    char *scratch; /* rank r's starts at scratch + r * stride */
    size_t stride;
    size_t pipes_offset;
    struct abort_page *abort_page;
    uint64_t timeout_ns;
    int rank, size;
    uint32_t channels, channel_bytes, packet_count, staging_bytes;
    uint32_t pipes, slot_bytes; /* pipes for each pair */
    /* All ranks are on one GPU. Data for several is then written once and pulled by each. Between
       GPUs it is pushed to each, since remote reads are the slow direction. */
    bool one_gpu;
    /* A block fetches its next inputs while it waits for flags. That gains a tenth where blocks are
       too few to keep the GPU's memory busy, and loses as much where they are not. */
    bool prefetches;
    /* `doorbells` is NULL unless the GPU is time-sliced. The other three are set for each
       launch. */
    bool may_pause, resumes;
    uint32_t doorbell;
    struct doorbell *doorbells;
};

#endif
