/* A kernel's way to the ranks' scratch. */
#pragma once

#include "device/cuda/hold.cuh"
#include "device/cuda/wait.cuh"
#include "scratch.h"

DEVICE scratch_header *scratch_of(const ipc_link &link, int rank) {
    return (scratch_header *)(link.scratch + (size_t)rank * link.stride);
}

DEVICE kernel_faults *faults_of(const ipc_link &link) {
    return &scratch_of(link, link.rank)->faults;
}

DEVICE bell *bell_of(const ipc_link &link, int rank, uint32_t index) {
    return link.bells + rank * BELLS_PER_RANK(link.size) + index;
}

DEVICE void ring(const ipc_link &link, int rank, uint32_t index) {
    store_flag(&bell_of(link, rank, index)->rung, 1);
}

/* Orders this thread's accesses to scratch, as the peers see them. */
DEVICE void fence_for_peers(const ipc_link &link) {
    link.one_gpu ? fence_gpu() : fence_system();
}

DEVICE void fence_sequential_for_peers(const ipc_link &link) {
    link.one_gpu ? fence_sequential_gpu() : fence_sequential();
}

/* False if the communicator has failed, or the launch must pause. */
template <class Arrived>
DEVICE bool wait_until(const ipc_link &link, CallId call, int peer, Arrived arrived,
                       bool hasty = false) {
    return spin_until(link, call, peer, arrived,
                      link.bells ? bell_of(link, link.rank, link.bell) : nullptr, link.may_pause,
                      hasty);
}

/* For a block that has stopped. Where it may pause, another attempt follows, which knows whether
   this was a failure. */
DEVICE void hold_if_failed(const ipc_link &link) {
    if (threadIdx.x == 0 && !link.may_pause)
        hold_stream(link.abort_page);
}
