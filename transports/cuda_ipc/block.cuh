/* What a block's threads share, and how they divide their work. */
#pragma once

#include "args.h"
#include "device/cuda/access.cuh"

/* One pipe's part in a round of copying. */
struct Copy {
    char *to;
    const char *from;
    int bytes;
    bool sends;
};

/* A copy that a pipelined collective performs one piece at a time, `lag` iterations after the piece
   was sent. */
struct alignas(16) CopyDesc {
    char *to;
    const char *from;
    size_t bytes;
    int lag;
    Memory to_kind, from_kind;
    char *also; /* in the caller's memory, or NULL */
};

/* A collective block's shared memory, and a pipe block's. */
union Shared {
    struct {
        uint64_t calls;
        uint32_t channel;
        bool failed;
        preamble preambles[TUTTI_MAX_NODE_RANKS];
        const char *input_slots[TUTTI_MAX_NODE_RANKS];
        char *result_slots[TUTTI_MAX_NODE_RANKS];
        CopyDesc descs[2 * TUTTI_MAX_NODE_RANKS];
        peer_buffers buffers[TUTTI_MAX_NODE_RANKS];
        uint32_t steps[MAX_CHANNELS];
    };
    struct {
        volatile uint32_t round; /* the latest in which a pipe was ready */
        Copy copies[2 * MAX_PIPES];
    };
};

/* Distributes units of work over the block's warps, round-robin. Each batch starts at the warp
   after the one where the last batch ended, so that all warps stay busy. */
class WarpScheduler {
    unsigned next = threadIdx.x / WARP;

  public:
    /* Calls work(part, offset) for each `unit` of the `bytes` of each part. Neighbouring warps get
       different parts, which keeps all the links busy at once. */
    template <unsigned unit, class Work>
    DEVICE void distribute(int parts, uint32_t bytes, Work work) {
        unsigned units = (unsigned)parts * ((bytes + unit - 1) / unit);
#pragma unroll 1
        for (; next < units; next += blockDim.x / WARP)
            work((int)(next % (unsigned)parts), (int)(next / (unsigned)parts * unit));
        next -= units;
    }
};

DEVICE int thread_in_warp() {
    return (int)(threadIdx.x % WARP);
}
