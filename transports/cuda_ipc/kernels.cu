/* The entry points of cuda_ipc's kernels. */
#include "jobs.cuh"
#include "pipes.cuh"

#define IPC_KERNEL(name, Args) KERNEL(ipc_##name, Args, BLOCK_THREADS, BLOCKS_PER_SM)

/* One collective. With nothing else in it, the compiler reads the job straight from the arguments.
 */
IPC_KERNEL(job, small_launch) {
    run_jobs(args.launch, args.work, 1);
}

IPC_KERNEL(pipes, small_launch) {
    run_pipes(args.launch, args.work);
}

/* Anything else. */
IPC_KERNEL(batch, large_launch) {
    if (blockIdx.x < args.launch.job_blocks)
        run_jobs(args.launch, args.work, args.launch.jobs);
    else
        run_pipes(args.launch, args.work);
}

/* Writes a value into every rank's scratch, by the path that the flags will take. */
IPC_KERNEL(probe, probe_args) {
    if ((int)threadIdx.x < args.link.size)
        store_flag(&scratch_of(args.link, (int)threadIdx.x)->probes[args.link.rank], args.value);
}
