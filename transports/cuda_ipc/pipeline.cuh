/* What the pipelined kernels share: the cutting of a buffer into tiles, and the dealing of a step's
   work to warps. */
#pragma once

#include "device/cuda/access.cuh"
#include "lane.cuh"

/* Lanes take the buffer's tiles in turn. */
struct Tiles {
    size_t bytes;
    uint32_t tile_bytes;

    /* `turn` may be negative, for a pipeline that is still filling. */
    DEVICE size_t start(int turn) const {
        return ((size_t)turn * gridDim.x + blockIdx.x) * tile_bytes;
    }

    DEVICE bool has(int turn) const {
        return turn >= 0 && start(turn) < bytes;
    }

    DEVICE int length(int turn) const {
        return (int)(bytes - start(turn) < tile_bytes ? bytes - start(turn) : tile_bytes);
    }

    /* Keeps the GPU's memory busy during an exchange. */
    DEVICE void prefetch(const char *buffer, int turn) const {
        constexpr int cache_line = 128;
        int end = has(turn) ? length(turn) : 0;
#pragma unroll 1
        for (int at = (int)threadIdx.x * cache_line; at < end; at += (int)blockDim.x * cache_line)
            prefetch_line(buffer + start(turn) + at);
    }
};

/* Deals out units of work. Each batch starts at the warp after the last one's end, so that all
   warps stay busy over a step's several batches. */
class Dealer {
    unsigned next = threadIdx.x / WARP;

  public:
    /* Calls work(part, offset) for each `unit` bytes of `parts` pieces. Neighbouring warps get
       different parts, which keeps all the links busy at once. */
    template <class Work> DEVICE void deal(int parts, uint32_t piece, unsigned unit, Work work) {
        unsigned units = (unsigned)parts * (piece / unit);
#pragma unroll 1
        for (; next < units; next += blockDim.x / WARP)
            work((int)(next % (unsigned)parts), (int)(next / (unsigned)parts * unit));
        next -= units;
    }
};

template <Memory to_kind, Memory from_kind>
DEVICE void copy_run(char *to, const char *from, int available) {
    warp_copy<RUN_PACKS, to_kind, from_kind>(to, from, available);
}

/* The ranks of a range, other than `skipped`, starting after it. */
struct Others {
    rank_range range;
    int skipped;

    DEVICE int count() const {
        return range.count - RANGE_HOLDS(range, skipped);
    }

    DEVICE int operator[](int index) const {
        int rank = RANGE_HOLDS(range, skipped) ? skipped + 1 + index : range.first + index;
        return rank < range.first + range.count ? rank : rank - range.count;
    }
};

/* Runs `work(turn, dealer)` for each of this lane's tiles, and for `depth` more turns to drain the
   pipeline, with an exchange between turns. */
template <class Work> DEVICE void pipeline(Lane &lane, const Tiles &tiles, int depth, Work work) {
    if (lane.failed)
        return;
    for (int turn = 0; !lane.failed; turn++) {
        Dealer dealer;
        work(turn, dealer);
        if (turn >= depth && !tiles.has(turn - depth + 1))
            break;
        lane.exchange();
    }
    lane.finish();
}
