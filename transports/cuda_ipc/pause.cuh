/* The start and the end of a launch that may pause, or resume: see device/bell.h. */
#pragma once

#include "args.h"
#include "link.cuh"

DEVICE void begin_attempt(const launch &launch, unsigned block) {
    uint64_t *state = &bell_of(launch.link, launch.link.rank, launch.link.bell)->state;
    if (block == 0 && threadIdx.x == 0 && load_flag(state) != BELL_LATE)
        store_flag(state, BELL_IDLE);
}

/* The last block to end tells the stream whether its next attempt has anything to wait for. */
DEVICE void end_attempt(const launch &launch, bool finished) {
    const ipc_link &link = launch.link;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    uint64_t *ended = &scratch_of(link, link.rank)->ended_blocks[link.bell];
    uint64_t own = 1 + ((uint64_t)!finished << 32);
    fence_gpu(); /* releases this block's failure, if any, to the last block */
    uint64_t total = add_to_counter(ended, own) + own;
    if ((uint32_t)total != launch.blocks)
        return;
    fence_system();
    store_flag(ended, 0);
    bool over = total >> 32 == 0 || load_flag(&faults_of(link)->failed);
    store_flag(&bell_of(link, link.rank, link.bell)->state, over ? BELL_IDLE : BELL_PAUSED);
    if (over)
        ring(link, link.rank, link.bell);
}
