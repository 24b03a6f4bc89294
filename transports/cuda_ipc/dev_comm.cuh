/* Helpers on the device-side communicator: addresses, fences and waits. */
#pragma once

#include "device/cuda/hold.cuh"
#include "device/cuda/wait.cuh"
#include "scratch.h"

DEVICE scratch_header *scratch_of(const ipc_dev_comm &comm, int rank) {
    return (scratch_header *)(comm.scratch + (size_t)rank * comm.stride);
}

DEVICE kernel_faults *faults_of(const ipc_dev_comm &comm) {
    return &scratch_of(comm, comm.rank)->faults;
}

DEVICE doorbell *doorbell_of(const ipc_dev_comm &comm, int rank, uint32_t index) {
    return comm.doorbells + rank * DOORBELLS_PER_RANK(comm.size) + index;
}

DEVICE void ring(const ipc_dev_comm &comm, int rank, uint32_t index) {
    store_flag(&doorbell_of(comm, rank, index)->rung, 1);
}

/* Orders this thread's accesses to scratch, as the peers see them. */
DEVICE void fence_for_peers(const ipc_dev_comm &comm) {
    comm.one_gpu ? fence_gpu() : fence_system();
}

DEVICE void fence_sequential_for_peers(const ipc_dev_comm &comm) {
    comm.one_gpu ? fence_sequential_gpu() : fence_sequential();
}

/* False if the communicator has failed, or the launch must pause. */
template <class Arrived>
DEVICE bool wait_until(const ipc_dev_comm &comm, CallId call, int peer, Arrived arrived,
                       bool skip_abort_check = false) {
    return spin_until(comm, call, peer, arrived,
                      comm.doorbells ? doorbell_of(comm, comm.rank, comm.doorbell) : nullptr,
                      comm.may_pause, skip_abort_check);
}

/* For a block that has stopped. If the launch may pause, this is left to a later attempt, which can
   tell a failure from a pause. */
DEVICE void hold_if_failed(const ipc_dev_comm &comm) {
    if (threadIdx.x == 0 && !comm.may_pause)
        hold_stream(comm.abort_page);
}
