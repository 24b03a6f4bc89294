/* The blocks that run a launch's collectives. */
#pragma once

#include "algorithms/one_shot_move.cuh"
#include "algorithms/one_shot_reduce.cuh"
#include "algorithms/two_shot_allreduce.cuh"
#include "algorithms/zcopy.cuh"

/* Every rank learns the others' scalars. */
DEVICE void exchange_scalars(const CollTask &task) {
    const scalar &own = task.coll.scalar;
    auto write = [&](int) {
        uint4 read = own.address
                         ? load_pack((const char *)own.address, element_bytes(task.flow.type))
                         : uint4{};
        return preamble{{own.bits | bit_cast<ulonglong2>(read).x}};
    };
    preamble theirs;
    if (!task.channel.exchange(PREAMBLE_VALUES, write, theirs))
        return;
    if (Channel::partner() < task.comm.size)
        transport_shared<Shared>().scalars[Channel::partner()] = theirs.words[0];
    __syncthreads();
}

/* Checks each pair's length, and finds the longest of all. */
DEVICE void exchange_lengths(CollTask &task) {
    uint64_t *longest = transport_shared<Shared>().scalars;
    auto write = [&](int rank) { return preamble{{task.outgoing(rank).bytes, task.flow.bytes}}; };
    preamble theirs;
    if (!task.channel.exchange(PREAMBLE_VALUES, write, theirs))
        return;
    bool ok = true;
    if (int rank = Channel::partner(); rank < task.comm.size) {
        size_t sent = theirs.words[0], expected = task.incoming(rank).bytes;
        longest[rank] = theirs.words[1];
        if (!(ok = sent == expected))
            report_fault(task.comm, task.channel.call(), FAULT_LENGTH, rank, sent, expected);
    }
    task.channel.holds_for_all(ok);
    for (int rank = 0; rank < task.comm.size; rank++)
        task.longest = longest[rank] > task.longest ? longest[rank] : task.longest;
}

DEVICE void run_task(CollTask task) {
    if (task.flow.own_lengths)
        exchange_lengths(task);
    else if (task.flow.op == OP_SCALED_SUM)
        exchange_scalars(task);
    if (task.channel.stopped)
        return;
    switch (task.coll.algorithm) {
#define ALGORITHM_CASE(name, Class)                                                                \
    case ALGORITHM_##name: return Class<KernelTraits<>>(task).run();
        ALGORITHMS(ALGORITHM_CASE)
    }
}

/* Both are aligned to 8 bytes. A barrier must follow. */
DEVICE void copy_to_shared(void *to, const void *from, size_t bytes) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < bytes / sizeof(uint64_t); i += BLOCK_THREADS)
        ((uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

constexpr unsigned WINDOW = sizeof(Shared::window) / sizeof(coll_work);

/* Copies the launch's collectives from `first` on, as far as they fit. */
DEVICE void load_window(const launch &launch, const char *work, unsigned first) {
    unsigned count = launch.colls - first < WINDOW ? launch.colls - first : WINDOW;
    copy_to_shared(transport_shared<Shared>().window, (const coll_work *)work + first,
                   count * sizeof(coll_work));
}

/* Any collectives, of which the first window is loaded. False if it stopped before the end. */
DEVICE bool run_colls(const launch &launch, unsigned block, const char *work) {
    const dev_comm &comm = launch.comm;
    Channel channel(comm, false);
    channel.open({block, launch.coll_blocks, launch.colls, launch.advance});
#pragma unroll 1
    for (unsigned first = 0, index;
         (index = channel.next_call()) < launch.colls && !channel.stopped;) {
        if (index - first >= WINDOW) {
            __syncthreads();
            load_window(launch, work, first = index);
            __syncthreads();
        }
        const coll_work &coll = transport_shared<Shared>().window[index - first];
        uint32_t part = block - coll.first_block + (block < coll.first_block ? comm.channels : 0);
        channel.begin_call(coll.hash, part == 0);
        if ((!coll.after_earlier || channel.grid_barrier(block, launch.coll_blocks)) &&
            part < coll.channels) {
            run_task({comm, coll, coll.flow,
                      coll.table_at ? (const extent *)(work + coll.table_at) : nullptr,
                      coll.args_at ? work + coll.args_at : nullptr, channel, part,
                      coll.flow.bytes});
            __syncthreads(); /* its last reads come before the next collective's writes */
        }
        if (!channel.stopped)
            channel.end_call();
    }
    return channel.close(block);
}

/* A launch of one collective that has no table and no preamble. The caller sets the fields of
   `coll` that it knows to constants, and the compiler drops the code that they rule out. */
template <class Algorithm>
DEVICE void run_alone(const launch &launch, coll_work coll, const char *args = nullptr) {
    const dev_comm comm = without_doorbells(launch.comm);
    coll.flow.own_lengths = false;
    Channel channel(comm, true);
    await_earlier_kernels();
    Algorithm algorithm(
        {comm, coll, coll.flow, nullptr, args, channel, blockIdx.x, coll.flow.bytes});
    channel.open({blockIdx.x, coll.channels, 1, coll.channels});
    channel.begin_call(coll.hash, blockIdx.x == 0);
    if (!channel.stopped)
        algorithm.run();
    channel.close(blockIdx.x);
}
