/* What a block's threads share, and how they divide their work. */
#pragma once

#include "args.h"
#include "device/cuda/access.cuh"
#include "device/cuda/dev_comm.cuh"

struct Shared {
    /* A batch kernel's copy of its arguments, which it could otherwise read only by slow, generic
       loads. */
    struct launch launch;
    const char *work;
    uint32_t block;
    coll_work window[16];
    /* The collective that it is running. */
    struct {
        coll_work coll;
        const extent *table;
        const char *args;
        uint32_t part;
        size_t longest;
    } current;
    extent table[2 * TUTTI_MAX_GPU_RANKS];
    uint64_t values[TUTTI_MAX_GPU_RANKS]; /* by rank: its scalar, or its longest extent */
    alignas(PACK_BYTES) char algorithm[8 << 10];
};

/* For the algorithm that the block is running, or its pipes. */
template <class Own> DEVICE Own &algorithm_shared() {
    static_assert(sizeof(Own) <= sizeof(Shared::algorithm));
    return *(Own *)transport_shared<Shared>().algorithm;
}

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
