/* The start and the end of a launch that may pause, or resume: see device/doorbell.h. */
#pragma once

#include "args.h"
#include "dev_comm.cuh"

DEVICE void begin_attempt(const launch &launch, unsigned block) {
    uint64_t *state = &doorbell_of(launch.comm, launch.comm.rank, launch.comm.doorbell)->state;
    if (block == 0 && threadIdx.x == 0 && load_flag(state) != DOORBELL_LATE)
        store_flag(state, DOORBELL_IDLE);
}

/* The last block to end tells the stream whether its next attempt has anything to wait for. */
DEVICE void end_attempt(const launch &launch, bool finished) {
    const ipc_dev_comm &comm = launch.comm;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    uint64_t *ended = &scratch_of(comm, comm.rank)->ended_blocks[comm.doorbell];
    uint64_t own = 1 + ((uint64_t)!finished << 32);
    fence_gpu(); /* releases this block's failure, if any, to the last block */
    uint64_t total = add_to_counter(ended, own) + own;
    if ((uint32_t)total != launch.blocks)
        return;
    fence_system();
    store_flag(ended, 0);
    bool over = total >> 32 == 0 || load_flag(&faults_of(comm)->failed);
    store_flag(&doorbell_of(comm, comm.rank, comm.doorbell)->state,
               over ? DOORBELL_IDLE : DOORBELL_PAUSED);
    if (over)
        ring(comm, comm.rank, comm.doorbell);
}
