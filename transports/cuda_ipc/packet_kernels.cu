/* The kernels of the algorithms on packets, for a lone call or a small group. */
#include "lone.cuh"

template <template <class> class Algorithm, tutti_type type, int ranks>
DEVICE void run_allreduce_on(launch launch, coll_work coll) {
    launch.comm.size = ranks;
    coll = in_one_phase(as_sum<type>(coll, ranks));
    coll.flow.receivers = coll.flow.senders;
    coll.flow.same_to_all = true;
    coll.flow.send_stride = 0;
    run_alone<Algorithm<KernelTraits<type, true, ranks>>>(launch, coll);
}

template <template <class> class Algorithm, tutti_type type>
DEVICE void run_packet_allreduce(const launch &launch, coll_work coll) {
    if (launch.comm.size == 2)
        run_allreduce_on<Algorithm, type, 2>(launch, coll);
    else if (launch.comm.size == 4)
        run_allreduce_on<Algorithm, type, 4>(launch, coll);
    else
        run_allreduce_on<Algorithm, type, 8>(launch, coll);
}

#define PACKET_KERNELS_FOR_SUMS(type, name)                                                        \
    LONE_KERNEL(one_shot_##name) {                                                                 \
        run_packet_allreduce<OneShotReduce, type>(args.launch, args.coll());                       \
    }                                                                                              \
    LONE_KERNEL(pair_##name) {                                                                     \
        run_allreduce_on<PairAllreduce, type, 2>(args.launch, args.coll());                        \
    }                                                                                              \
    LONE_KERNEL(two_shot_##name) {                                                                 \
        if (args.launch.comm.size == 8 && args.coll().piece <= 2 * BLOCK_THREADS * PACK_BYTES / 8) \
            run_allreduce_on<ShortTwoShotAllreduce, type, 8>(args.launch, args.coll());            \
        else                                                                                       \
            run_packet_allreduce<TwoShotAllreduce, type>(args.launch, args.coll());                \
    }
SPECIALISED_TYPES(PACKET_KERNELS_FOR_SUMS)

LONE_KERNEL(one_shot_any) {
    run_alone<OneShotReduce<KernelTraits<>>>(args.launch, in_one_phase(args.coll()));
}

LONE_KERNEL(pair_any) {
    run_alone<PairAllreduce<KernelTraits<>>>(args.launch, args.coll());
}

LONE_KERNEL(two_shot_any) {
    run_alone<TwoShotAllreduce<KernelTraits<>>>(args.launch, args.coll());
}

LONE_KERNEL(one_shot_move) {
    run_alone<OneShotMove<KernelTraits<MOVES>>>(args.launch, in_one_phase(as_move(args.coll())));
}

IPC_KERNEL(small_group, sizeof(small_group)) {
    const small_group &group = *(const small_group *)args.work;
    const launch &launch = args.launch;
    const Grid grid = {blockIdx.x, launch.blocks, launch.colls, launch.advance};
    const unsigned index = group.call_of_block[blockIdx.x];
    const coll_work coll = in_one_phase(group.colls[index]);
    if (coll.algorithm == ALGORITHM_one_shot_move)
        run_one<OneShotMove<KernelTraits<MOVES>>>(launch, grid, index, as_move(coll));
    else
        run_one<OneShotReduce<KernelTraits<>>>(launch, grid, index, coll);
}
