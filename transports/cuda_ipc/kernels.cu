/* The entry points of cuda_ipc's kernels, but for those on packets and for norms. Any of them may
   be launched early.

   `batch` can run any launch. The others compile one algorithm for one kind of call, which matters
   because a small call's latency is mostly its instruction count. */
#include "arrival.cuh"
#include "lone.cuh"
#include "pipes.cuh"

#define ZCOPY_KERNEL(name) IPC_KERNEL(name, sizeof(coll_work) + MAX_ARGS_BYTES)

#define KERNELS_FOR_SUMS(type, name)                                                               \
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

LONE_KERNEL(pipelined_move) {
    run_alone<Pipelined<KernelTraits<MOVES, true>>>(args.launch, as_move(args.coll()));
}

LONE_KERNEL(pipelined_unaligned) {
    run_alone<Pipelined<KernelTraits<MOVES>>>(args.launch, as_move(args.coll()));
}

LONE_KERNEL(pipelined_any) {
    coll_work coll = args.coll();
    coll.flow.reduces = true;
    run_alone<Pipelined<KernelTraits<>>>(args.launch, coll);
}

IPC_KERNEL(alltoallv, sizeof(coll_work) + 2 * MAX_PACKET_RANKS * sizeof(extent)) {
    coll_work coll = in_one_phase(as_move(args.coll()));
    coll.flow.senders = coll.flow.receivers = {0, args.launch.comm.size};
    coll.flow.same_to_all = false;
    run_alone<LoneAlltoallv>(args.launch, coll, nullptr, (const extent *)(args.work + sizeof coll));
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

DEVICE_COLD bool run_batch_pipes() {
    const Shared &shared = transport_shared<Shared>();
    return run_pipes(shared.launch.comm, shared.launch, shared.block - shared.launch.coll_blocks,
                     shared.work);
}

/* Not inlined, so that it is optimised once for all the sizes. */
DEVICE_COLD void run_batch() {
    const Shared &shared = transport_shared<Shared>();
    const launch &launch = shared.launch;
    if (launch.comm.doorbells)
        begin_attempt(launch.comm, shared.block);
    bool finished = shared.block < launch.coll_blocks ? run_colls() : run_batch_pipes();
    if (launch.comm.doorbells)
        end_attempt(launch.comm, launch.blocks, finished);
}

/* Finds this block's launch, and copies it to shared memory. Different warps load the launch and
   its window, so that neither waits for the other. */
DEVICE void load_launch(const launch &first, const char *work) {
    const launch *own = &first;
    unsigned block = blockIdx.x, colls = first.colls;
    if (first.spilled_work) {
        await_earlier_kernels();
        work = first.spilled_work;
    }
    for (unsigned blocks = first.blocks; block >= blocks; blocks = own->blocks) {
        block -= blocks;
        own = (const launch *)(work + own->work_bytes);
        work = (const char *)(own + 1);
        colls = own->colls;
    }
    Shared &shared = transport_shared<Shared>();
    copy_to_shared(&shared.launch, own, sizeof *own, Channel::partner());
    load_window(work, colls, 0);
    shared.work = work;
    shared.block = block;
    __syncthreads();
}

#define BATCH_KERNEL(bytes)                                                                        \
    IPC_KERNEL(batch_##bytes, bytes) {                                                             \
        load_launch(args.launch, args.work);                                                       \
        await_earlier_kernels();                                                                   \
        run_batch();                                                                               \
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
    const int own = args.comm.rank, peer = (int)threadIdx.x;
    auto probes_of = [&](int rank) {
        return (uint64_t *)(scratch_of(args.comm, rank) + args.offset);
    };
    if (peer < args.comm.size && args.value)
        store_flag(probes_of(peer) + own, args.value);
    else if (peer < args.comm.size && peer != own)
        store_flag(probes_of(own) + peer, ~load_flag(probes_of(peer) + peer));
}

KERNEL(ipc_arrival, arrival_args, BLOCK_THREADS, BLOCKS_PER_SM) {
    await_earlier_kernels();
    await_arrivals(args.comm, args.longest_ns);
}
