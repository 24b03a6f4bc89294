/* What the modules of kernels share: their arguments, and what a lone kernel knows of its call. */
#pragma once

#include "collectives.cuh"

template <size_t bytes> struct sized_launch {
    struct launch launch;
    alignas(coll_work) char work[bytes];

    DEVICE coll_work coll() const {
        return *(const coll_work *)work;
    }
};

#define IPC_KERNEL(name, work_bytes)                                                               \
    KERNEL(ipc_##name, sized_launch<work_bytes>, BLOCK_THREADS, BLOCKS_PER_SM)
#define LONE_KERNEL(name) IPC_KERNEL(name, sizeof(coll_work))

/* These return the collective with constants for what the kernel knows of it. */

DEVICE coll_work in_one_phase(coll_work coll) {
    coll.flow.collectors.count = 0;
    return coll;
}

DEVICE coll_work as_move(coll_work coll) {
    coll.flow.reduces = false;
    return coll;
}

template <tutti_type type> DEVICE coll_work as_sum(coll_work coll, int ranks) {
    coll.flow.reduces = true;
    coll.flow.type = type;
    coll.flow.op = KernelTraits<type>::op(coll.flow.op);
    coll.flow.senders = {0, ranks};
    coll.flow.recv_stride = 0;
    return coll;
}
