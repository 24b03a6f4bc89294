/* The entry points of cuda_ipc's kernels. Any of them may be launched early.

   `batch` can run any launch. The others compile one algorithm for one kind of call, which matters
   because a small call's latency is mostly its instruction count. */
#include "arrival.cuh"
#include "collectives.cuh"
#include "pipes.cuh"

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
#define ZCOPY_KERNEL(name) IPC_KERNEL(name, sizeof(coll_work) + MAX_ARGS_BYTES)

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

#define KERNELS_FOR_SUMS(type, name)                                                               \
    LONE_KERNEL(one_shot_##name) {                                                                 \
        run_packet_allreduce<OneShotReduce, type>(args.launch, args.coll());                       \
    }                                                                                              \
    LONE_KERNEL(two_shot_##name) {                                                                 \
        run_packet_allreduce<TwoShotAllreduce, type>(args.launch, args.coll());                    \
    }                                                                                              \
    LONE_KERNEL(pipelined_##name) {                                                                \
        run_alone<Pipelined<KernelTraits<type, true>>>(                                            \
            args.launch, as_sum<type>(args.coll(), args.launch.comm.size));                        \
    }                                                                                              \
    ZCOPY_KERNEL(zcopy_##name) {                                                                   \
        coll_work coll = as_sum<type>(args.coll(), args.launch.comm.size);                         \
        coll.flow.receivers = coll.flow.senders;                                                   \
        coll.flow.same_to_all = false;                                                             \
        run_alone<ZeroCopy<KernelTraits<type, true>>>(args.launch, coll, args.work + sizeof coll); \
    }
SPECIALISED_TYPES(KERNELS_FOR_SUMS)

LONE_KERNEL(one_shot_any) {
    run_alone<OneShotReduce<KernelTraits<>>>(args.launch, in_one_phase(args.coll()));
}

LONE_KERNEL(two_shot_any) {
    run_alone<TwoShotAllreduce<KernelTraits<>>>(args.launch, args.coll());
}

LONE_KERNEL(one_shot_move) {
    run_alone<OneShotMove<KernelTraits<MOVES>>>(args.launch, in_one_phase(as_move(args.coll())));
}

LONE_KERNEL(pipelined_move) {
    run_alone<Pipelined<KernelTraits<MOVES, true>>>(args.launch, as_move(args.coll()));
}

ZCOPY_KERNEL(zcopy_move) {
    run_alone<ZeroCopy<KernelTraits<MOVES, true>>>(args.launch, as_move(args.coll()),
                                                   args.work + sizeof(coll_work));
}

#define PIPES_KERNEL(bytes)                                                                        \
    IPC_KERNEL(pipes_##bytes, bytes) {                                                             \
        await_earlier_kernels();                                                                   \
        run_pipes(without_doorbells(args.launch.comm), args.launch, blockIdx.x, args.work);        \
    }
PIPE_WORK_SIZES(PIPES_KERNEL)

/* Not inlined, so that it is optimised once for all the sizes. */
DEVICE_COLD void run_batch(const launch *own, const char *work) {
    unsigned block = blockIdx.x;
    while (block >= own->blocks) {
        block -= own->blocks;
        own = (const launch *)(work + own->work_bytes);
        work = (const char *)(own + 1);
    }
    Shared &shared = transport_shared<Shared>();
    const launch &launch = shared.launch;
    copy_to_shared(&shared.launch, own, sizeof launch);
    load_window(*own, work, 0);
    shared.work = work;
    shared.block = block;
    __syncthreads();
    await_earlier_kernels();
    if (launch.comm.doorbells)
        begin_attempt(launch.comm, block);
    bool finished = block < launch.coll_blocks
                        ? run_colls()
                        : run_pipes(launch.comm, launch, block - launch.coll_blocks, work);
    if (launch.comm.doorbells)
        end_attempt(launch.comm, launch.blocks, finished);
}

#define BATCH_KERNEL(bytes)                                                                        \
    IPC_KERNEL(batch_##bytes, bytes) {                                                             \
        if (args.launch.spilled_work)                                                              \
            await_earlier_kernels();                                                               \
        run_batch(&args.launch, args.launch.spilled_work ? args.launch.spilled_work : args.work);  \
    }
BATCH_WORK_SIZES(BATCH_KERNEL)

/* Copies the work buffer in its arguments to `spilled_work`. */
IPC_KERNEL(upload, MAX_WORK_BYTES) {
    await_earlier_kernels();
    for (size_t i = threadIdx.x; i < MAX_WORK_BYTES / sizeof(uint64_t); i += blockDim.x)
        ((uint64_t *)args.launch.spilled_work)[i] = ((const uint64_t *)args.work)[i];
}

/* Writes a value into every rank's scratch, by the path that the flags will take. */
KERNEL(ipc_probe, probe_args, BLOCK_THREADS, BLOCKS_PER_SM) {
    await_earlier_kernels();
    if ((int)threadIdx.x < args.comm.size)
        store_flag((uint64_t *)(scratch_of(args.comm, (int)threadIdx.x) + args.offset), args.value);
}

KERNEL(ipc_arrival, arrival_args, BLOCK_THREADS, BLOCKS_PER_SM) {
    await_earlier_kernels();
    await_arrivals(args.comm, args.longest_ns);
}
