/* The multicast transport's kernels.

   A call's first step goes by ordinary addresses alone, and its last use of the switch comes before
   its last flags. So the switch touches a rank's memory only while that rank is in the call. */
#include "device/cuda/counter.cuh"
#include "device/cuda/hold.cuh"
#include "shares.cuh"

DEVICE bool is_zcopy(const coll_work &coll) {
    return coll.preamble.send.region || coll.preamble.recv.region;
}

/* The first channel also stages the unaligned heads and tails, whose inputs it has already
   copied. */
DEVICE bool run_zcopy(const coll_work &coll, Channel &channel) {
    bool has_edges = blockIdx.x == 0;
    for (int edge = HEAD; has_edges && edge >= TAIL; edge--)
        multimem_part(coll, edge, channel.step);
    if (!channel.open_access())
        return false;
    multimem_body(coll);
    channel.close_access();
    if (!channel.step_barrier())
        return false;
    for (int edge = HEAD; has_edges && coll.broadcasts && edge >= TAIL; edge--)
        copy_part<RESULTS>(coll, edge, channel.step - 1);
    return true;
}

/* Step i copies piece i + 1 in, moves piece i through the switch, and copies piece i - 1 out. Warps
   start with different ones of the three, which keeps the link busy during the copies. */
DEVICE bool run_staged(const coll_work &coll, Channel &channel, bool first_is_in) {
#pragma unroll 1
    for (int iteration = coll.reduces && !first_is_in ? -1 : 0; iteration < coll.iterations;
         iteration++) {
#pragma unroll 1
        for (unsigned i = 0; i < 3; i++) {
            unsigned which = (i + threadIdx.x / WARP) % 3;
            if (which == 0 && coll.reduces && iteration + 1 < coll.iterations)
                copy_part<INPUTS>(coll, iteration + 1, channel.step);
            if (which == 1 && iteration >= 0)
                multimem_part(coll, iteration, channel.step);
            if (which == 2 && coll.broadcasts && iteration > 0)
                copy_part<RESULTS>(coll, iteration - 1, channel.step - 1);
        }
        if (!channel.step_barrier())
            return false;
    }
    if (coll.broadcasts && coll.iterations > 0)
        copy_part<RESULTS>(coll, coll.iterations - 1, channel.step - 1);
    return true;
}

/* Each rank first stages what it will need if every rank's preamble matches its own. */
DEVICE bool run_coll(const coll_work &coll, Channel &channel) {
    if (coll.reduces && !is_zcopy(coll))
        copy_part<INPUTS>(coll, 0, channel.step);
    for (int edge = HEAD; coll.reduces && is_zcopy(coll) && blockIdx.x == 0 && edge >= TAIL; edge--)
        copy_part<INPUTS>(coll, edge, channel.step);
    channel.post_preamble(coll.preamble);
    if (!channel.step_barrier())
        return false;
    bool agreed = channel.preambles_agree(coll.preamble);
    return agreed && is_zcopy(coll) ? run_zcopy(coll, channel) : run_staged(coll, channel, agreed);
}

/* A peer that gave up waiting has left its first flag behind, and may have unbound its memory
   since. So unlike other kernels, this one looks at the abort page before any wait is slow. */
DEVICE bool has_failed(const multicast_dev_comm &comm) {
    if (load_flag(&comm.abort_page->aborted))
        store_flag(&comm.faults->failed, 1);
    return load_flag(&comm.faults->failed);
}

DEVICE void run_call(const coll_work &coll) {
    uint64_t &calls = block_shared<uint64_t>();
    if (threadIdx.x == 0)
        calls = JointCounter(&coll.comm.faults->calls).raise(1, gridDim.x);
    bool failed = __syncthreads_or(threadIdx.x == WARP && has_failed(coll.comm));
    Channel channel(coll.comm, {calls + 1, coll.hash});
    if (!failed && run_coll(coll, channel)) {
        channel.save();
        return;
    }
    if (is_zcopy(coll))
        channel.revoke_access();
    if (threadIdx.x == 0)
        hold_stream(coll.comm.abort_page);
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
