/* The entry points of cuda_ipc's kernels.

   `batch` can run any launch. The others compile the same code for one kind of launch, with the
   fields that are known for that kind set to constants. The compiler then drops the unused code,
   which matters because a small call's latency is mostly its instruction count. */
#include "collectives.cuh"
#include "pause.cuh"
#include "pipes.cuh"

/* Any of them may be launched early. */
#define IPC_KERNEL(name, Args)                                                                     \
    DEVICE void ipc_##name##_body(const Args &args);                                               \
    KERNEL(ipc_##name, Args, BLOCK_THREADS, BLOCKS_PER_SM) {                                       \
        await_earlier_kernels();                                                                   \
        ipc_##name##_body(args);                                                                   \
    }                                                                                              \
    DEVICE void ipc_##name##_body(const Args &args)

template <size_t bytes> struct sized_launch {
    struct launch launch;
    char work[bytes];
};

using single_launch = sized_launch<sizeof(coll_work)>;
using zcopy_launch = sized_launch<ZCOPY_COLL_WORK_BYTES>;

DEVICE launch without_doorbells(launch launch) {
    launch.comm.doorbells = nullptr;
    launch.comm.may_pause = launch.comm.resumes = false;
    return launch;
}

template <single_kind kind> DEVICE coll_work uniform_coll(const char *work) {
    coll_work coll = *(const struct coll_work *)work;
    coll.after_earlier = false;
    coll.one_shot = kind == SINGLE_ONE_SHOT;
    coll.table_at = 0;
    coll.zcopy_at = kind == SINGLE_ZCOPY ? sizeof coll : 0;
    coll.flow.own_lengths = false;
    if (coll.one_shot)
        coll.flow.collectors.count = 0;
    return coll;
}

template <single_kind kind> DEVICE void run_single_move(const launch &launch, const char *work) {
    coll_work coll = uniform_coll<kind>(work);
    coll.flow.reduces = false;
    coll.flow.op = TUTTI_SUM;
    run_colls<KernelTraits<kind, MOVES>>(without_doorbells(launch), blockIdx.x, &coll, 1, work);
}

template <single_kind kind, tutti_type type>
DEVICE void run_single_sum(const launch &launch, const char *work) {
    coll_work coll = uniform_coll<kind>(work);
    coll.flow.reduces = true;
    coll.flow.type = type;
    coll.flow.op = coll.flow.op == TUTTI_AVG ? TUTTI_AVG : TUTTI_SUM;
    coll.flow.senders = {0, launch.comm.size};
    coll.flow.recv_stride = 0;
    if (kind == SINGLE_ZCOPY) {
        coll.flow.receivers = coll.flow.senders;
        coll.flow.same_to_all = false;
    }
    run_colls<KernelTraits<kind, type>>(without_doorbells(launch), blockIdx.x, &coll, 1, work);
}

#define SINGLE_KERNELS(name, run, ...)                                                             \
    IPC_KERNEL(one_shot_##name, single_launch) {                                                   \
        run<SINGLE_ONE_SHOT, ##__VA_ARGS__>(args.launch, args.work);                               \
    }                                                                                              \
    IPC_KERNEL(pipelined_##name, single_launch) {                                                  \
        run<SINGLE_PIPELINED, ##__VA_ARGS__>(args.launch, args.work);                              \
    }                                                                                              \
    IPC_KERNEL(zcopy_##name, zcopy_launch) {                                                       \
        run<SINGLE_ZCOPY, ##__VA_ARGS__>(args.launch, args.work);                                  \
    }
#define SUM_KERNELS(type, name) SINGLE_KERNELS(sum_##name, run_single_sum, type)
SPECIALISED_TYPES(SUM_KERNELS)
SINGLE_KERNELS(move, run_single_move)

struct WithoutZeroCopy : KernelTraits<> {
    static constexpr bool zcopy = false;
};

IPC_KERNEL(coll, sized_launch<TABLE_COLL_WORK_BYTES>) {
    run_colls<WithoutZeroCopy>(without_doorbells(args.launch), blockIdx.x,
                               (const coll_work *)args.work, 1, args.work);
}

#define PIPES_KERNEL(bytes)                                                                        \
    IPC_KERNEL(pipes_##bytes, sized_launch<bytes>) {                                               \
        run_pipes(without_doorbells(args.launch), blockIdx.x, args.work);                          \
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
    if (own->comm.doorbells)
        begin_attempt(*own, block);
    bool finished =
        block < own->coll_blocks
            ? run_colls<KernelTraits<>>(*own, block, (const coll_work *)work, own->colls, work)
            : run_pipes(*own, block - own->coll_blocks, work);
    if (own->comm.doorbells)
        end_attempt(*own, finished);
}

#define BATCH_KERNEL(bytes)                                                                        \
    IPC_KERNEL(batch_##bytes, sized_launch<bytes>) {                                               \
        run_batch(&args.launch, args.launch.spilled_work ? args.launch.spilled_work : args.work);  \
    }
BATCH_WORK_SIZES(BATCH_KERNEL)

/* Copies the work buffer in its arguments to `spilled_work`. */
IPC_KERNEL(upload, largest_launch) {
    for (size_t i = threadIdx.x; i < MAX_WORK_BYTES / sizeof(uint64_t); i += blockDim.x)
        ((uint64_t *)args.launch.spilled_work)[i] = ((const uint64_t *)args.work)[i];
}

/* Writes a value into every rank's scratch, by the path that the flags will take. */
IPC_KERNEL(probe, probe_args) {
    if ((int)threadIdx.x < args.comm.size)
        store_flag(&scratch_of(args.comm, (int)threadIdx.x)->probes[args.comm.rank], args.value);
}
