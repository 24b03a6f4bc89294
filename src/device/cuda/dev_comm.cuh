/* What every block that works with peers needs: shared memory, fences, waits and doorbells. */
#pragma once

#include "device/cuda/hold.cuh"
#include "device/cuda/wait.cuh"
#include "device/dev_comm.h"

/* Every kernel has the same amount. An SM keeps its split of L1 and shared memory while any block
   is on it, so a kernel with less could keep out one with more, and two communicators could wait
   for each other's room. */
struct BlockShared {
    alignas(PACK_BYTES) channel_positions positions;
    uint64_t calls, grid_barriers; /* before its launch, and before the one that it is in */
    channel_progress progress;
    bool failed, is_refused;
    alignas(PACK_BYTES) char rest[14 << 10];
};

/* A transport's own part of it. */
template <class Shared> DEVICE Shared &transport_shared() {
    static_assert(sizeof(Shared) <= sizeof(BlockShared::rest));
    return *(Shared *)block_shared<BlockShared>().rest;
}

/* For a kernel that never pauses: the compiler then drops that code. */
DEVICE dev_comm without_doorbells(dev_comm comm) {
    comm.doorbells = nullptr;
    comm.is_aliased = comm.may_pause = comm.resumes = false;
    return comm;
}

DEVICE char *scratch_of(const dev_comm &comm, int rank) {
    return comm.scratch + (size_t)(uint32_t)rank * comm.stride;
}

/* Orders this thread's accesses to scratch, as the peers see them. */
DEVICE void fence_for_peers(const dev_comm &comm) {
    if (comm.is_aliased)
        fence_alias();
    comm.one_gpu ? fence_gpu() : fence_system();
}

DEVICE void fence_sequential_for_peers(const dev_comm &comm) {
    comm.one_gpu ? fence_sequential_gpu() : fence_sequential();
}

DEVICE doorbell *doorbell_of(const dev_comm &comm, int rank, uint32_t index) {
    return comm.doorbells + rank * DOORBELLS_PER_RANK(comm.size) + index;
}

DEVICE void ring(const dev_comm &comm, int rank, uint32_t index) {
    store_flag(&doorbell_of(comm, rank, index)->rung, 1);
}

/* False if the communicator has failed, or the launch must pause. */
template <class Arrived>
DEVICE bool wait_until(const dev_comm &comm, CallId call, int peer, Arrived arrived,
                       bool skip_abort_check = false) {
    return spin_until(comm, call, peer, arrived,
                      comm.doorbells ? doorbell_of(comm, comm.rank, comm.doorbell) : nullptr,
                      comm.may_pause, skip_abort_check);
}

/* For a block that has stopped. If the launch may pause, this is left to a later attempt, which can
   tell a failure from a pause. */
DEVICE void hold_if_failed(const dev_comm &comm) {
    if (threadIdx.x == 0 && !comm.may_pause)
        hold_stream(comm.abort_page);
}

/* These two enclose each block of a launch that has doorbells: see device/doorbell.h. */
DEVICE void begin_attempt(const dev_comm &comm, unsigned block) {
    uint64_t *state = &doorbell_of(comm, comm.rank, comm.doorbell)->state;
    if (block == 0 && threadIdx.x == 0 && load_flag(state) != DOORBELL_LATE)
        store_flag(state, DOORBELL_IDLE);
}

/* The last block to end tells the stream whether its next attempt has anything to wait for. */
DEVICE void end_attempt(const dev_comm &comm, unsigned blocks, bool finished) {
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    uint64_t *ended = &comm.counters->ended_blocks[comm.doorbell];
    uint64_t own = 1 + ((uint64_t)!finished << 32);
    fence_gpu(); /* releases this block's failure, if any, to the last block */
    uint64_t total = add_to_counter(ended, own) + own;
    if ((uint32_t)total != blocks)
        return;
    fence_system();
    store_flag(ended, 0);
    /* Even a short pause has left marks, which the control thread would take for a wait that is
       still going on. */
    if (total >> 32 == 0 && comm.doorbell == COLLECTIVES_DOORBELL)
        store_flag(&comm.abort_page->slow[0].call[0], 0);
    bool over = total >> 32 == 0 || load_flag(&comm.faults->failed);
    store_flag(&doorbell_of(comm, comm.rank, comm.doorbell)->state,
               over ? DOORBELL_IDLE : DOORBELL_PAUSED);
    if (over)
        ring(comm, comm.rank, comm.doorbell);
}
