/* The entry points of cuda_ipc's kernels.

   `batch` can run anything. The others are the same code for a launch of one kind, with what is
   known of that kind written into the job as constants. The compiler then drops the rest: a small
   call's time in the kernel is mostly the length of its path. */
#include "jobs.cuh"
#include "pipes.cuh"

#define IPC_KERNEL(name, Args) KERNEL(ipc_##name, Args, BLOCK_THREADS, BLOCKS_PER_SM)

template <bool one_shot> DEVICE job uniform_job(const lone_launch &args) {
    job job = args.job;
    job.after_earlier = false;
    job.one_shot = one_shot;
    job.table_at = 0;
    job.flow.own_lengths = false;
    if (one_shot)
        job.flow.collectors.count = 0;
    return job;
}

template <bool one_shot> DEVICE void run_lone_move(const lone_launch &args) {
    job job = uniform_job<one_shot>(args);
    job.flow.reduces = false;
    job.flow.op = TUTTI_SUM;
    run_jobs(args.launch, &job, 1, nullptr);
}

template <bool one_shot, tutti_type type> DEVICE void run_lone_sum(const lone_launch &args) {
    job job = uniform_job<one_shot>(args);
    job.flow.reduces = true;
    job.flow.type = type;
    job.flow.op = job.flow.op == TUTTI_AVG ? TUTTI_AVG : TUTTI_SUM;
    job.flow.senders = {0, args.launch.link.size};
    job.flow.recv_stride = 0;
    if (!one_shot) {
        job.flow.receivers = job.flow.senders;
        job.flow.same_to_all = false;
    }
    run_jobs(args.launch, &job, 1, nullptr);
}

#define SUM_KERNELS(type, name)                                                                    \
    IPC_KERNEL(one_shot_sum_##name, lone_launch) {                                                 \
        run_lone_sum<true, type>(args);                                                            \
    }                                                                                              \
    IPC_KERNEL(pipelined_sum_##name, lone_launch) {                                                \
        run_lone_sum<false, type>(args);                                                           \
    }
TRAINING_TYPES(SUM_KERNELS)

IPC_KERNEL(one_shot_move, lone_launch) {
    run_lone_move<true>(args);
}

IPC_KERNEL(pipelined_move, lone_launch) {
    run_lone_move<false>(args);
}

template <size_t bytes> struct sized_launch {
    struct launch launch;
    char work[bytes];
};

IPC_KERNEL(job, sized_launch<TABLE_JOB_WORK_BYTES>) {
    run_jobs(args.launch, (const job *)args.work, 1, args.work);
}

#define PIPES_KERNEL(bytes)                                                                        \
    IPC_KERNEL(pipes_##bytes, sized_launch<bytes>) {                                               \
        run_pipes(args.launch, args.work);                                                         \
    }
PIPE_WORK_SIZES(PIPES_KERNEL)

/* Not inlined, so that it is optimised once for all the sizes. */
DEVICE_COLD void run_batch(const launch &launch, const char *work) {
    if (blockIdx.x < launch.job_blocks)
        run_jobs(launch, (const job *)work, launch.jobs, work);
    else
        run_pipes(launch, work);
}

#define BATCH_KERNEL(bytes)                                                                        \
    IPC_KERNEL(batch_##bytes, sized_launch<bytes>) {                                               \
        run_batch(args.launch, args.launch.spilled_work ? args.launch.spilled_work : args.work);   \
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
