/* The wait for late peers that arrival.c describes. It orders no data, and may end early. Unlike
   the other kernels it has no shared memory, which can keep a block off its SM only that long. */
#pragma once

#include "device/cuda/dev_comm.cuh"

/* A thread for each rank. This rank's earlier collectives have ended, so a count above its own
   belongs to the next one. */
DEVICE void await_arrivals(const dev_comm &comm, uint64_t longest_ns) {
    size_t offset = (char *)comm.faults - scratch_of(comm, comm.rank);
    kernel_faults *own = comm.faults,
                  *peer = (kernel_faults *)(scratch_of(comm, (int)threadIdx.x) + offset);
    uint64_t calls = load_flag(&own->calls), start = clock_ns();
    if (peer == own)
        store_flag(&own->reached, calls + 1);
    while (load_flag(&peer->reached) <= calls && load_flag(&peer->calls) <= calls &&
           !load_flag(&own->failed) && clock_ns() - start < longest_ns)
        spin_pause();
}
