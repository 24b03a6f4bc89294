/* The multicast transport's kernels.

   A call's first step goes by ordinary addresses alone, and its last use of the switch comes before
   its last flags. So the switch touches a rank's memory only while that rank is in the call. */
#include "shares.cuh"

DEVICE bool is_zcopy(const coll_work &coll) {
    return coll.locations.send.region || coll.locations.recv.region;
}

/* False unless all ranks have the same locations. The first channel also stages the unaligned heads
   and tails. */
DEVICE bool run_zcopy(const coll_work &coll, Channel &channel) {
    bool has_edges = blockIdx.x == 0;
    for (int edge = HEAD; has_edges && coll.reduces && edge >= TAIL; edge--)
        copy_part<INPUTS>(coll, edge, {coll, channel});
    const preamble own = bit_cast<preamble>(coll.locations);
    auto is_same = [&](int, preamble theirs) {
        bool same = true;
        for (int i = 0; i < 4; i++)
            same &= theirs.words[i] == own.words[i];
        return same;
    };
    if (!channel.begin_zcopy([&](int) { return own; }, is_same))
        return false;
    for (int edge = HEAD; has_edges && edge >= TAIL; edge--)
        multimem_part(coll, edge, {coll, channel});
    multimem_body(coll);
    bool has_results = channel.end_zcopy() && has_edges && coll.broadcasts;
    for (int edge = HEAD; has_results && edge >= TAIL; edge--)
        copy_part<RESULTS>(coll, edge, {coll, channel});
    return true;
}

/* Step i copies piece i + 1 in, moves piece i through the switch, and copies piece i - 1 out. Warps
   start with different ones of the three, which keeps the link busy during the copies. */
DEVICE void run_staged(const coll_work &coll, Channel &channel, bool first_is_in) {
#pragma unroll 1
    for (int iteration = coll.reduces && !first_is_in ? -1 : 0; iteration < coll.iterations;
         iteration++) {
#pragma unroll 1
        for (unsigned i = 0; i < 3; i++) {
            unsigned which = (i + threadIdx.x / WARP) % 3;
            if (which == 0 && coll.reduces && iteration + 1 < coll.iterations)
                copy_part<INPUTS>(coll, iteration + 1, {coll, channel});
            if (which == 1 && iteration >= 0)
                multimem_part(coll, iteration, {coll, channel});
            if (which == 2 && coll.broadcasts && iteration > 0)
                copy_part<RESULTS>(coll, iteration - 1, {coll, channel});
        }
        if (!channel.barrier())
            return;
    }
    if (coll.broadcasts && coll.iterations > 0)
        copy_part<RESULTS>(coll, coll.iterations - 1, {coll, channel});
}

DEVICE void run_coll(const coll_work &coll, Channel &channel) {
    bool first_is_in = false;
    if (!is_zcopy(coll)) {
        if (coll.reduces)
            copy_part<INPUTS>(coll, 0, {coll, channel});
        first_is_in = channel.barrier() && !channel.peer_offered_zcopy();
    } else if (run_zcopy(coll, channel)) {
        return;
    }
    if (!channel.stopped)
        run_staged(coll, channel, first_is_in);
}

DEVICE void run_call(const coll_work &coll) {
    dev_comm comm = without_doorbells(coll.comm);
    comm.is_aliased = true;
    /* A peer that gave up waiting has left its first flag behind, and may have unbound its memory
       since. So unlike other kernels, this one looks at the abort page before any wait is slow. */
    if (Channel::partner() == 0 && load_flag(&comm.abort_page->aborted))
        store_flag(&comm.faults->failed, 1);
    __syncthreads();
    channel_progress progress;
    Channel channel(comm, progress);
    channel.open({blockIdx.x, gridDim.x, 1, 0});
    channel.begin_call(0, coll.hash, blockIdx.x == 0);
    if (!channel.stopped)
        run_coll(coll, channel);
    channel.close(blockIdx.x);
}

/* Without multimem the self-test fails, and this is never launched. */
KERNEL(multicast_call, coll_work, BLOCK_THREADS, BLOCKS_PER_SM) {
    if constexpr (HAS_MULTIMEM)
        run_call(args);
}

/* Runs each instruction once, and waits for nothing. */
KERNEL(multicast_self_test, self_test_args, BLOCK_THREADS, BLOCKS_PER_SM) {
    unsigned which = threadIdx.x;
    if (which == 0)
        args.own->has_multimem = HAS_MULTIMEM;
    if constexpr (HAS_MULTIMEM) {
        if (which >= REDUCTION_COUNT)
            return;
        fence_alias();
        with_reduction((reduction)which, [&](auto type, auto op) {
            using Pack = PackOf<decltype(type)::value>;
            const Pack *inputs = (const Pack *)args.multicast->inputs[which];
            Pack *results = (Pack *)args.multicast->results[args.rank][which];
            for (unsigned i = 0; i < PACK_BYTES / sizeof(Pack); i++)
                multimem_store(
                    results + i,
                    multimem_reduce<decltype(type)::value, decltype(op)::value>(inputs + i));
        });
        fence_alias();
        fence_system();
    }
}
