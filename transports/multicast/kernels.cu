/* The multicast transport's kernels.

   A call's first step goes by ordinary addresses alone, and its last use of the switch comes before
   its last flags. So the switch touches a rank's memory only while that rank is in the call. */
#include "device/cuda/counter.cuh"
#include "device/cuda/hold.cuh"
#include "shares.cuh"

DEVICE bool has_spots(const job &job) {
    return job.note.send.region || job.note.recv.region;
}

/* The first lane also stages the heads and tails, whose inputs it has copied already. */
DEVICE bool run_in_place(const job &job, Lane &lane) {
    bool has_edges = blockIdx.x == 0;
    for (int edge = HEAD; has_edges && edge >= TAIL; edge--)
        relay_part(job, edge, lane.step);
    if (!lane.open_access())
        return false;
    relay_body(job);
    lane.close_access();
    if (!lane.exchange())
        return false;
    for (int edge = HEAD; has_edges && job.spreads && edge >= TAIL; edge--)
        copy_part<RESULTS>(job, edge, lane.step - 1);
    return true;
}

/* A step copies one turn in, relays the one before, and copies the one before that out. Warps start
   at different ones of the three, which keeps the link busy during the copies. */
DEVICE bool run_staged(const job &job, Lane &lane, bool first_is_in) {
#pragma unroll 1
    for (int turn = job.reduces && !first_is_in ? -1 : 0; turn < job.turns; turn++) {
#pragma unroll 1
        for (unsigned i = 0; i < 3; i++) {
            unsigned task = (i + threadIdx.x / WARP) % 3;
            if (task == 0 && job.reduces && turn + 1 < job.turns)
                copy_part<INPUTS>(job, turn + 1, lane.step);
            if (task == 1 && turn >= 0)
                relay_part(job, turn, lane.step);
            if (task == 2 && job.spreads && turn > 0)
                copy_part<RESULTS>(job, turn - 1, lane.step - 1);
        }
        if (!lane.exchange())
            return false;
    }
    if (job.spreads && job.turns > 0)
        copy_part<RESULTS>(job, job.turns - 1, lane.step - 1);
    return true;
}

/* Each rank first copies in what it will need if all ranks' notes are like its own. */
DEVICE bool run_job(const job &job, Lane &lane) {
    if (job.reduces && !has_spots(job))
        copy_part<INPUTS>(job, 0, lane.step);
    for (int edge = HEAD; job.reduces && has_spots(job) && blockIdx.x == 0 && edge >= TAIL; edge--)
        copy_part<INPUTS>(job, edge, lane.step);
    lane.post_note(job.note);
    if (!lane.exchange())
        return false;
    bool agreed = lane.notes_agree(job.note);
    return agreed && has_spots(job) ? run_in_place(job, lane) : run_staged(job, lane, agreed);
}

/* A peer that gave up waiting has left its first flag behind, and may have unbound its memory
   since. So unlike other kernels, this one looks at the abort page before any wait is slow. */
DEVICE bool has_failed(const multicast_link &link) {
    if (load_flag(&link.abort_page->aborted))
        store_flag(&link.faults->failed, 1);
    return load_flag(&link.faults->failed);
}

DEVICE void run_call(const job &job) {
    uint64_t &calls = block_shared<uint64_t>();
    if (threadIdx.x == 0)
        calls = JointCounter(&job.link.faults->calls).raise(1, gridDim.x);
    bool failed = __syncthreads_or(threadIdx.x == WARP && has_failed(job.link));
    Lane lane(job.link, {calls + 1, job.hash});
    if (!failed && run_job(job, lane)) {
        lane.save();
        return;
    }
    if (has_spots(job))
        lane.revoke_access();
    if (threadIdx.x == 0)
        hold_stream(job.link.abort_page);
}

/* Without multimem the trial says so, and this is never launched. */
KERNEL(multicast_call, job, BLOCK_THREADS, BLOCKS_PER_SM) {
    if constexpr (HAS_MULTIMEM)
        run_call(args);
}

/* Runs each instruction once, and waits for nothing. */
KERNEL(multicast_trial, trial_args, BLOCK_THREADS, BLOCKS_PER_SM) {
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
