/* The blocks that run a launch's collectives. */
#pragma once

#include "algorithms/norm_one_shot.cuh"
#include "algorithms/norm_pipelined.cuh"
#include "algorithms/norm_two_shot.cuh"
#include "algorithms/one_shot_move.cuh"
#include "algorithms/one_shot_reduce.cuh"
#include "algorithms/pair_allreduce.cuh"
#include "algorithms/two_shot_allreduce.cuh"
#include "algorithms/zcopy.cuh"

/* Every rank learns the others' scalars. */
DEVICE void exchange_scalars(const CollTask &task) {
    const scalar &own = task.coll.scalar;
    auto write = [&](int) {
        return own.address ? load_pack((const char *)own.address, element_bytes(task.flow.type))
                           : bit_cast<uint4>(ulonglong2{own.bits, 0});
    };
    uint4 theirs;
    if (!task.channel.exchange(write, theirs))
        return;
    if (Channel::partner() < task.comm.size)
        transport_shared<Shared>().values[Channel::partner()] = bit_cast<ulonglong2>(theirs).x;
    __syncthreads();
}

/* Checks each pair's length. Returns the longest of all, or 0 if the channel has stopped. */
DEVICE size_t exchange_lengths(const CollTask &task) {
    Shared &shared = transport_shared<Shared>();
    auto write = [&](int rank) {
        return bit_cast<uint4>(ulonglong2{task.outgoing(rank).bytes, task.flow.bytes});
    };
    uint4 theirs;
    if (!task.channel.exchange(write, theirs))
        return 0;
    bool ok = true;
    if (int rank = Channel::partner(); rank < task.comm.size) {
        size_t sent = bit_cast<ulonglong2>(theirs).x, expected = task.incoming(rank).bytes;
        shared.values[rank] = bit_cast<ulonglong2>(theirs).y;
        if (!(ok = sent == expected))
            report_fault(task.comm, task.channel.call(), FAULT_LENGTH, rank, sent, expected);
    }
    if (!task.channel.holds_for_all(ok))
        return 0;
    size_t longest = 0;
#pragma unroll 1
    for (int rank = 0; rank < task.comm.size; rank++)
        longest = shared.values[rank] > longest ? shared.values[rank] : longest;
    return longest;
}

/* Finishes an alltoallv's plan. */
DEVICE void plan_for_longest(coll_work &coll, size_t longest) {
    if (longest <= (size_t)coll.channels * coll.packet_piece) {
        coll.algorithm = ALGORITHM_one_shot_move;
        coll.piece = coll.packet_piece;
    }
}

/* After that, an alltoallv may need fewer channels than it has. */
DEVICE bool has_no_piece(const CollTask &task) {
    return (size_t)task.part * task.coll.piece >= task.longest;
}

DEVICE CollTask current_task(Channel &channel) {
    const Shared &shared = transport_shared<Shared>();
    const auto &[coll, table, args, part, longest] = shared.current;
    return {shared.launch.comm, coll, coll.flow, table, args, channel, part, longest};
}

/* Not inlined, so that no algorithm's need of registers makes another spill. */
template <template <class> class Algorithm>
DEVICE_COLD ChannelState run_current(ChannelState state) {
    Channel channel(transport_shared<Shared>().launch.comm, state);
    Algorithm<KernelTraits<>>(current_task(channel)).run();
    return channel.state();
}

DEVICE void run_task(const CollTask &task) {
    ChannelState &state = task.channel.state();
    if (task.flow.own_lengths) {
        auto &current = transport_shared<Shared>().current;
        if (size_t longest = exchange_lengths(task); threadIdx.x == 0)
            plan_for_longest(current.coll, current.longest = longest);
        __syncthreads();
    } else if (flow_has_scalars(&task.flow)) {
        exchange_scalars(task);
    }
    if (task.channel.stopped || (task.flow.own_lengths && has_no_piece(task)))
        return;
    switch (task.coll.algorithm) {
#define ALGORITHM_CASE(name, Class)                                                                \
    case ALGORITHM_##name: state = run_current<Class>(state); return;
        ALGORITHMS(ALGORITHM_CASE)
    }
}

/* Both are aligned to 8 bytes. A barrier must follow. */
DEVICE void copy_to_shared(void *to, const void *from, size_t bytes,
                           unsigned thread = threadIdx.x) {
#pragma unroll 1
    for (unsigned i = thread; i < bytes / sizeof(uint64_t); i += BLOCK_THREADS)
        ((uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

constexpr unsigned WINDOW = sizeof(Shared::window) / sizeof(coll_work);

/* Copies the launch's collectives from `first` on, as far as they fit. */
DEVICE void load_window(const char *work, unsigned colls, unsigned first) {
    unsigned count = colls - first < WINDOW ? colls - first : WINDOW;
    copy_to_shared(transport_shared<Shared>().window, (const coll_work *)work + first,
                   count * sizeof(coll_work));
}

DEVICE void make_current(const coll_work &coll, uint32_t part) {
    Shared &shared = transport_shared<Shared>();
    copy_to_shared(&shared.current.coll, &coll, sizeof coll);
    if (coll.table_at)
        copy_to_shared(shared.table, shared.work + coll.table_at,
                       2 * shared.launch.comm.size * sizeof(extent));
    if (Channel::partner() > 0)
        return;
    shared.current.table = coll.table_at ? shared.table : nullptr;
    shared.current.args = coll.args_at ? shared.work + coll.args_at : nullptr;
    shared.current.part = part;
    shared.current.longest = coll.flow.bytes;
}

/* The collectives of the launch in shared memory, whose first window is loaded. False if it stopped
   before the end. */
DEVICE bool run_colls() {
    Shared &shared = transport_shared<Shared>();
    const launch &launch = shared.launch;
    Channel channel(launch.comm);
    channel.open({shared.block, launch.coll_blocks, launch.colls, launch.advance});
    unsigned index = channel.first_call();
    const char *colls = shared.work;
    bool offers = launch.group_plan_at != 0;
#pragma unroll 1
    for (unsigned window = 0; index < launch.colls && !channel.stopped; index++) {
        if (index - index % WINDOW != window) {
            __syncthreads();
            load_window(colls, launch.colls, window = index - index % WINDOW);
            __syncthreads();
        }
        const coll_work &next = shared.window[index % WINDOW];
        uint32_t part = shared.block - next.first_block;
        part += shared.block < next.first_block ? launch.comm.channels : 0;
        if (part >= next.channels && !next.after_earlier)
            continue;
        __syncthreads(); /* the last collective's final reads come before this one's writes */
        make_current(next, part);
        channel.begin_call(index, next.hash, part == 0);
        __syncthreads();
        /* Offered at the block's first call, which a late peer is then reported for. */
        if (offers) {
            offers = false;
            if (channel.agree(((const uint64_t *)(colls + launch.group_plan_at))[-1])) {
                colls += launch.group_plan_at;
                window = index = UINT32_MAX; /* starts over */
                continue;
            }
        }
        const CollTask task = current_task(channel);
        if (!channel.stopped &&
            (!task.coll.after_earlier || channel.grid_barrier(shared.block, launch.coll_blocks)) &&
            task.part < task.coll.channels)
            run_task(task);
    }
    return channel.close(shared.block);
}

/* A block that runs only the launch's collective numbered `index`. The caller sets the fields of
   `coll` that it knows to constants, and the compiler drops the code that they rule out. */
template <class Algorithm>
DEVICE void run_one(const launch &launch, Grid grid, unsigned index, coll_work coll,
                    const char *args = nullptr, const extent *table = nullptr) {
    const dev_comm comm = without_doorbells(launch.comm);
    coll.flow.own_lengths = table != nullptr;
    const uint32_t part = grid.block - coll.first_block;
    channel_progress progress;
    Channel channel(comm, progress);
    const CollTask task = {comm, coll, coll.flow, table, args, channel, part, coll.flow.bytes};
    await_earlier_kernels();
    Algorithm algorithm(task);
    channel.open(grid);
    channel.begin_call(index, coll.hash, part == 0);
    if (flow_has_scalars(&coll.flow) && !channel.stopped)
        exchange_scalars(task);
    if (!channel.stopped)
        algorithm.run();
    channel.close(grid.block);
}

/* The same, if it is the launch's only one. */
template <class Algorithm>
DEVICE void run_alone(const launch &launch, coll_work coll, const char *args = nullptr,
                      const extent *table = nullptr) {
    coll.first_block = 0;
    run_one<Algorithm>(launch, {blockIdx.x, coll.channels, 1, coll.channels}, 0, coll, args, table);
}

/* An alltoallv in a kernel of its own. */
struct LoneAlltoallv : CollTask {
    DEVICE explicit LoneAlltoallv(const CollTask &task) : CollTask(task) {}

    DEVICE void run() const {
        const size_t longest_of_all = exchange_lengths(*this);
        coll_work planned = coll;
        plan_for_longest(planned, longest_of_all);
        const CollTask task = {comm, planned, flow, table, args, channel, part, longest_of_all};
        if (has_no_piece(task))
            return;
        if (planned.algorithm == ALGORITHM_one_shot_move)
            OneShotMove<KernelTraits<MOVES>>(task).run();
        else
            Pipelined<KernelTraits<MOVES>>(task).run();
    }
};
