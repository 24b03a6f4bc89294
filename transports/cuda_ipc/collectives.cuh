/* The blocks that run a launch's collectives. */
#pragma once

#include "device/cuda/counter.cuh"
#include "one_shot.cuh"
#include "pipelined.cuh"
#include "zcopy.cuh"

/* A barrier over the blocks that run collectives. It returns early if the channel stops. */
DEVICE void grid_barrier(const launch &launch, unsigned block, Channel &channel) {
    const ipc_dev_comm &comm = launch.comm;
    bool ok = true;
    __syncthreads();
    if (threadIdx.x == 0) {
        JointCounter grid_barriers(&scratch_of(comm, comm.rank)->grid_barriers);
        uint64_t &before = channel.at.grid_barriers;
        if (!channel.resumed) {
            /* Releases the block's results. Pairs with the other blocks' acquire load in
               `value`. */
            fence_gpu();
            before = grid_barriers.raise(1, launch.coll_blocks, block);
        }
        ok = wait_until(comm, channel.call, OWN_BLOCKS,
                        [&] { return grid_barriers.value() != before; });
        if (comm.doorbells && ok && !channel.resumed)
            ring(comm, comm.rank, comm.doorbell);
    }
    channel.stopped = __syncthreads_or(!ok);
    channel.resumed = false;
}

DEVICE void exchange_scalars(const CollTask &task) {
    const scalar &own = task.coll.scalar;
    auto write = [&](int) {
        uint2 read = own.address
                         ? load_pair((const char *)own.address, element_bytes(task.flow.type))
                         : uint2{};
        return preamble{own.bits | bit_cast<uint64_t>(read), 0};
    };
    task.channel.exchange_preambles(block_shared<Shared>().preambles, write,
                                    [&](int rank, preamble theirs) {
                                        if (task.comm.may_pause)
                                            task.channel.kept_scalars()[rank] = theirs.value;
                                        return true;
                                    });
}

DEVICE void recall_scalars(const CollTask &task) {
    if ((int)threadIdx.x < task.comm.size)
        block_shared<Shared>().preambles[threadIdx.x].value =
            task.channel.kept_scalars()[threadIdx.x];
    __syncthreads();
}

/* Checks each pair's length, and returns the longest of all. */
DEVICE size_t exchange_lengths(const CollTask &task) {
    preamble *preambles = block_shared<Shared>().preambles;
    auto write = [&](int rank) { return preamble{task.outgoing(rank).bytes, task.flow.bytes}; };
    task.channel.exchange_preambles(preambles, write, [&](int rank, preamble theirs) {
        size_t expected = task.incoming(rank).bytes;
        if (theirs.value != expected)
            report_fault(task.comm, task.channel.call, FAULT_LENGTH, rank, theirs.value, expected);
        return theirs.value == expected;
    });
    size_t longest = 0;
    for (int rank = 0; rank < task.comm.size; rank++)
        longest = preambles[rank].longest > longest ? preambles[rank].longest : longest;
    return longest;
}

/* Exchanges the lengths or scalars that some calls need before their data, unless an earlier
   attempt has. */
DEVICE void exchange_preamble(const CollTask &task) {
    progress &at = task.channel.at;
    bool scaled = task.flow.op == OP_SCALED_SUM;
    if (at.phase > PHASE_PREAMBLE) {
        if (scaled)
            recall_scalars(task);
        return;
    }
    at.longest = task.flow.own_lengths ? exchange_lengths(task) : task.flow.bytes;
    if (scaled)
        exchange_scalars(task);
    if (!task.channel.stopped)
        at.phase = PHASE_OPENING;
}

template <class Traits> DEVICE void try_zcopy(const CollTask &task, const zcopy_desc &own) {
    Channel &channel = task.channel;
    size_t longest = channel.at.longest, piece = task.coll.piece, channels = task.coll.channels;
    bool agreed = ZeroCopy(task).agree(own);
    if (channel.stopped)
        return;
    if (task.flow.own_lengths && channels * piece > longest)
        channels = (longest + piece - 1) / piece;
    if (agreed)
        ZeroCopy(task).run_ops<Traits>(channels);
    channel.at.phase = agreed ? PHASE_CLOSING : PHASE_STAGING;
}

template <class Traits>
DEVICE void run_large_task(const CollTask &task, const zcopy_desc *own_desc) {
    Channel &channel = task.channel;
    if ((size_t)task.part * task.coll.piece >= channel.at.longest)
        return;
    if constexpr (Traits::zcopy)
        if (own_desc && channel.at.phase == PHASE_OPENING)
            try_zcopy<Traits>(task, *own_desc);
    if (channel.stopped)
        return;
    if (channel.at.phase == PHASE_CLOSING)
        channel.close_access();
    else
        Pipelined(task).run<Traits>();
}

template <class Traits>
DEVICE void run_task(const CollTask &task, const zcopy_desc *own_desc, bool channel_is_used) {
    if (channel_is_used)
        __syncthreads(); /* the last collective's final reads come before this one's first flag */
    exchange_preamble(task);
    if (task.channel.stopped)
        return;
    if constexpr (Traits::one_shot)
        if (task.coll.one_shot)
            OneShot(task).run<Traits>(channel_is_used || task.flow.op == OP_SCALED_SUM);
    if constexpr (Traits::large)
        if (!task.coll.one_shot)
            run_large_task<Traits>(task, own_desc);
}

/* Block b keeps one channel for the whole launch: the b-th after the one where the first collective
   starts. */
DEVICE Channel take_channel(const launch &launch, unsigned block, unsigned coll_count) {
    const ipc_dev_comm &comm = launch.comm;
    Shared &shared = block_shared<Shared>();
    progress at = comm.resumes ? Channel::header_of(comm, comm.rank, block)->paused_at : progress{};
    /* The block's channel depends on the call count. Loading every channel's step count at the same
       time saves a round trip to memory. */
    if (threadIdx.x < comm.channels)
        shared.steps[threadIdx.x] = Channel::header_of(comm, comm.rank, threadIdx.x)->steps;
    if (threadIdx.x == blockDim.x - 1) {
        uint64_t failed = load_flag(&faults_of(comm)->failed);
        /* The count has 48 bits, which last for years of back-to-back calls. */
        shared.calls = comm.resumes ? at.calls
                                    : JointCounter(&faults_of(comm)->calls)
                                          .raise(coll_count, launch.coll_blocks, block);
        shared.channel = (uint32_t)((shared.calls + block) % comm.channels);
        shared.failed = failed;
    }
    __syncthreads();
    Channel channel(comm, shared.channel, shared.steps[shared.channel]);
    channel.stopped = shared.failed;
    channel.resumed = comm.resumes;
    channel.at = at;
    channel.at.calls = shared.calls;
    return channel;
}

/* False if it stopped before the end. */
template <class Traits>
DEVICE bool run_colls(const launch &launch, unsigned block, const coll_work *colls,
                      unsigned coll_count, const char *work) {
    const ipc_dev_comm &comm = launch.comm;
    Channel channel = take_channel(launch, block, coll_count);
    progress &at = channel.at;
    uint32_t part =
        comm.resumes ? (block + comm.channels - at.coll % comm.channels) % comm.channels : block;
    bool channel_is_used = false;
#pragma unroll 1
    while (at.coll < coll_count && !channel.stopped) {
        const coll_work &next = colls[at.coll];
        channel.call = {at.calls + at.coll + 1, next.hash};
        if (at.phase == PHASE_GRID_BARRIER) {
            if (next.after_earlier)
                grid_barrier(launch, block, channel);
            if (channel.stopped)
                break;
            at.phase = PHASE_PREAMBLE;
        }
        if (part < next.channels) {
            channel.is_first = part == 0;
            const extent *table = next.table_at ? (const extent *)(work + next.table_at) : nullptr;
            run_task<Traits>({comm, next, next.flow, table, channel, part},
                             next.zcopy_at ? (const zcopy_desc *)(work + next.zcopy_at) : nullptr,
                             channel_is_used);
            channel_is_used = true;
        }
        if (channel.stopped)
            break;
        at = {at.calls, 0, 0, at.coll + 1, PHASE_GRID_BARRIER, 0};
        part = (part == 0 ? comm.channels : part) - 1;
    }
    channel.save(block);
    if (!channel.stopped)
        return true;
    if constexpr (Traits::zcopy)
        if (!comm.may_pause && at.phase >= PHASE_OPENING && colls[at.coll].zcopy_at)
            channel.revoke_access();
    hold_if_failed(comm);
    return false;
}
