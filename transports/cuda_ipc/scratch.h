/* The layout of a rank's scratch, which the host and the kernels both know.

   Collectives run on lanes. One block drives a lane, and talks only to the same lane of each peer.
   A lane takes steps. In each it writes to one of two stages, posts a flag to every peer, waits for
   theirs, and reads what they wrote. It writes that stage again only after every peer has posted
   the step in between, and so has finished reading.

   Sends and receives run on pipes, several for each ordered pair of ranks. The sender fills one of
   two slots in the receiver's scratch and posts its flag; the receiver counts the slots it has
   taken in the sender's scratch.

   All counts live here and go on from call to call, so any call can follow any other, and graphs
   replay. */
#ifndef CUDA_IPC_SCRATCH_H
#define CUDA_IPC_SCRATCH_H

#include <assert.h>

#include <tutti/comm.h>

#include "core/zcopy.h"
#include "device/abort_page.h"

enum {
    /* A line is two 64-bit words, each holding 4 bytes of data and a mark. */
    LINE_BYTES = 16,
    LINE_DATA = 8,
    MOST_LANES = 132,
    /* The most pipes that a rank has in each direction. */
    MOST_PIPES = 128,
    COLLECTIVES_BELL = 0,
};

/* One for each of its queues: the collectives, and each peer in each direction. */
#define BELLS_PER_RANK(ranks) (1 + 2 * (size_t)(ranks))

/* The lanes follow, and then the pipes, by peer. */
struct scratch_header {
    uint64_t probes[TUTTI_MAX_NODE_RANKS];
    uint64_t meetings; /* of a launch's job blocks */
    struct kernel_faults faults;
    uint64_t ended_blocks[BELLS_PER_RANK(TUTTI_MAX_NODE_RANKS)];
    char padding[472];
};

/* What a rank tells each peer before a call that needs more than its hash. */
struct note {
    uint64_t value, longest;
};

/* A job's steps, in order. */
enum phase { PHASE_MEETING, PHASE_NOTES, PHASE_OPENING, PHASE_STAGING, PHASE_CLOSING };

/* How far a block has come. */
struct progress {
    uint64_t calls; /* before its launch */
    uint64_t meetings;
    size_t longest; /* extent between any two ranks */
    uint32_t job, phase;
    int turn;
};

/* What a lane holds for each rank, in front of its stages. */
enum { LANE_EXTRA_BYTES = sizeof(uint64_t) + sizeof(struct zcopy_desc) };

/* Then come lines[2][ranks][line_count], each rank's scalar and offer, and two stages. */
struct lane_header {
    uint64_t flags[2][TUTTI_MAX_NODE_RANKS];
    struct note notes[2][TUTTI_MAX_NODE_RANKS];
    struct progress paused_at; /* of the block with this lane's number */
    uint64_t access;           /* see device/cuda/peer_access.cuh */
    uint32_t steps;
    char padding[460];
};

/* Then come the two slots that the peer fills. */
struct pipe_header {
    uint64_t flags[2];
    uint64_t peer_took;
    uint32_t sent, taken;
    /* For receiving, and for sending. */
    struct {
        uint64_t awaited_bell; /* plus one, while this end may be paused */
        size_t transfer, offset;
    } paused[2];
    char padding[432];
};

#define KEEPS_LINES_ALIGNED(header) (sizeof(struct header) % 512 == 0)
static_assert(KEEPS_LINES_ALIGNED(scratch_header) && KEEPS_LINES_ALIGNED(lane_header) &&
                  KEEPS_LINES_ALIGNED(pipe_header),
              "adjust the padding");

struct ipc_link {
    char *scratch; /* rank r's starts at scratch + r * stride */
    size_t stride;
    size_t pipes_offset;
    struct abort_page *abort_page;
    uint64_t timeout_ns;
    int rank, size;
    uint32_t lanes, lane_bytes, line_count, stage_bytes;
    uint32_t pipes, slot_bytes; /* pipes for each pair */
    /* All ranks are on one GPU. Data for several is then written once and pulled by each. Between
       GPUs it is pushed to each, since remote reads are the slow direction. */
    bool one_gpu;
    /* A block fetches its next inputs while it waits for flags. That gains a tenth where blocks are
       too few to keep the GPU's memory busy, and loses as much where they are not. */
    bool prefetches;
    /* Where ranks take turns on a GPU, `bells` is not NULL, and the rest is of one launch. */
    bool may_pause, resumes;
    uint32_t bell;
    struct bell *bells;
};

#endif
