/* The entry points of cuda_ipc's kernels.

   `batch` can run anything. The others are the same code for a launch of one kind, with what is
   known of that kind written into the job as constants. The compiler then drops the rest: a small
   call's time in the kernel is mostly the length of its path. */
#include "jobs.cuh"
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

using lone_launch = sized_launch<sizeof(job)>;
using offering_launch = sized_launch<OFFER_JOB_WORK_BYTES>;

DEVICE launch without_bells(launch launch) {
    launch.link.bells = nullptr;
    launch.link.may_pause = launch.link.resumes = false;
    return launch;
}

template <lone_kind kind> DEVICE job uniform_job(const char *work) {
    job job = *(const struct job *)work;
    job.after_earlier = false;
    job.one_shot = kind == LONE_ONE_SHOT;
    job.table_at = 0;
    job.offer_at = kind == LONE_OFFERING ? sizeof job : 0;
    job.flow.own_lengths = false;
    if (job.one_shot)
        job.flow.collectors.count = 0;
    return job;
}

template <lone_kind kind> DEVICE void run_lone_move(const launch &launch, const char *work) {
    job job = uniform_job<kind>(work);
    job.flow.reduces = false;
    job.flow.op = TUTTI_SUM;
    run_jobs<Shape<kind, MOVES>>(without_bells(launch), blockIdx.x, &job, 1, work);
}

template <lone_kind kind, tutti_type type>
DEVICE void run_lone_sum(const launch &launch, const char *work) {
    job job = uniform_job<kind>(work);
    job.flow.reduces = true;
    job.flow.type = type;
    job.flow.op = job.flow.op == TUTTI_AVG ? TUTTI_AVG : TUTTI_SUM;
    job.flow.senders = {0, launch.link.size};
    job.flow.recv_stride = 0;
    if (kind == LONE_OFFERING) {
        job.flow.receivers = job.flow.senders;
        job.flow.same_to_all = false;
    }
    run_jobs<Shape<kind, type>>(without_bells(launch), blockIdx.x, &job, 1, work);
}

#define LONE_KERNELS(name, run, ...)                                                               \
    IPC_KERNEL(one_shot_##name, lone_launch) {                                                     \
        run<LONE_ONE_SHOT, ##__VA_ARGS__>(args.launch, args.work);                                 \
    }                                                                                              \
    IPC_KERNEL(pipelined_##name, lone_launch) {                                                    \
        run<LONE_PIPELINED, ##__VA_ARGS__>(args.launch, args.work);                                \
    }                                                                                              \
    IPC_KERNEL(offering_##name, offering_launch) {                                                 \
        run<LONE_OFFERING, ##__VA_ARGS__>(args.launch, args.work);                                 \
    }
#define SUM_KERNELS(type, name) LONE_KERNELS(sum_##name, run_lone_sum, type)
TRAINING_TYPES(SUM_KERNELS)
LONE_KERNELS(move, run_lone_move)

struct WithoutOffers : Shape<> {
    static constexpr bool offering = false;
};

IPC_KERNEL(job, sized_launch<TABLE_JOB_WORK_BYTES>) {
    run_jobs<WithoutOffers>(without_bells(args.launch), blockIdx.x, (const job *)args.work, 1,
                            args.work);
}

#define PIPES_KERNEL(bytes)                                                                        \
    IPC_KERNEL(pipes_##bytes, sized_launch<bytes>) {                                               \
        run_pipes(without_bells(args.launch), blockIdx.x, args.work);                              \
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
    if (own->link.bells)
        begin_attempt(*own, block);
    bool finished = block < own->job_blocks
                        ? run_jobs<Shape<>>(*own, block, (const job *)work, own->jobs, work)
                        : run_pipes(*own, block - own->job_blocks, work);
    if (own->link.bells)
        end_attempt(*own, finished);
}

#define BATCH_KERNEL(bytes)                                                                        \
    IPC_KERNEL(batch_##bytes, sized_launch<bytes>) {                                               \
        run_batch(&args.launch, args.launch.spilled_work ? args.launch.spilled_work : args.work);  \
    }
BATCH_WORK_SIZES(BATCH_KERNEL)

/* Copies its work to the place for spilled work. */
IPC_KERNEL(upload, largest_launch) {
    for (size_t i = threadIdx.x; i < MOST_WORK_BYTES / sizeof(uint64_t); i += blockDim.x)
        ((uint64_t *)args.launch.spilled_work)[i] = ((const uint64_t *)args.work)[i];
}

/* Writes a value into every rank's scratch, by the path that the flags will take. */
IPC_KERNEL(probe, probe_args) {
    if ((int)threadIdx.x < args.link.size)
        store_flag(&scratch_of(args.link, (int)threadIdx.x)->probes[args.link.rank], args.value);
}
