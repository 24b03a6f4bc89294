/* Launches a batch of calls on the kernel that suits it. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cuda_ipc.h"

_Static_assert(offsetof(struct lone_launch, job) == offsetof(struct largest_launch, work),
               "one buffer serves all sizes of launch");

/* The peers fix the jobs' blocks, so the pipes get the rest: at least one, whatever the cap. */
static unsigned count_blocks(const struct cuda_ipc *ipc, const struct launch *launch) {
    size_t lanes = launch->link.lanes, cap = ipc->tuning.most_blocks;
    size_t spare =
        min_size(max_size(lanes - launch->job_blocks, lanes / 4), cap - launch->job_blocks);
    return launch->job_blocks +
           (unsigned)min_size((size_t)launch->channels * launch->pipes, max_size(spare, 1));
}

/* NULL if none is large enough. */
static CUfunction smallest_for(const struct sized_kernel *kernel, size_t work_bytes) {
    while (kernel->function && kernel->work_bytes < work_bytes)
        kernel++;
    return kernel->function;
}

static CUfunction choose_kernel(const struct kernels *kernels, const struct largest_launch *args,
                                size_t work_bytes) {
    CUfunction pipes = args->launch.jobs == 0 ? smallest_for(kernels->pipes, work_bytes) : NULL;
    if (pipes)
        return pipes;
    if (args->launch.jobs != 1 || args->launch.channels > 0 || work_bytes > TABLE_JOB_WORK_BYTES)
        return smallest_for(kernels->batch, work_bytes);
    struct job job;
    memcpy(&job, args->work, sizeof job);
    if (job.table_at)
        return kernels->job;
    if (!job.flow.reduces)
        return kernels->move[job.one_shot];
    CUfunction sum = kernels->sum[job.flow.type][job.one_shot];
    return sum && (job.flow.op == TUTTI_SUM || job.flow.op == TUTTI_AVG) ? sum : kernels->job;
}

/* By kernels and not by a copy, since a graph would read a copy's source again at each replay. */
static tutti_status upload(struct cuda_ipc *ipc, CUdeviceptr to, const char *work, size_t bytes,
                           CUstream stream) {
    tutti_status status = TUTTI_OK;
    for (size_t done = 0; done < bytes && status == TUTTI_OK; done += MOST_WORK_BYTES) {
        ipc->args.launch.spilled_work = (char *)(to + done);
        memcpy(ipc->args.work, work + done, min_size(bytes - done, MOST_WORK_BYTES));
        status = kernel_launch(ipc->kernels.upload, 1, &ipc->args, stream);
    }
    return status;
}

/* Work that no kernel's arguments hold goes to memory that lives, in stream order, for this launch.
 */
static tutti_status submit_spilled(struct cuda_ipc *ipc, const struct call *calls, size_t count,
                                   size_t bytes, CUstream stream) {
    tutti_status status;
    CUdeviceptr spilled = 0;
    if (bytes > UINT32_MAX)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "a group of %zu calls is too large to describe in 4 GiB",
                    count);
    char *work = malloc(bytes);
    if (!work)
        return error_from_errno("pack a group's calls");
    batch_pack(ipc, calls, count, &ipc->args.launch, work);
    TRY(CU(MemAllocAsync, &spilled, round_up(bytes, MOST_WORK_BYTES), stream));
    TRY(upload(ipc, spilled, work, bytes, stream));
    ipc->args.launch.spilled_work = (char *)spilled;
    TRY(kernel_launch(ipc->kernels.batch[0].function, count_blocks(ipc, &ipc->args.launch),
                      &ipc->args, stream));
done:
    if (spilled)
        cu.MemFreeAsync(spilled, stream);
    free(work);
    return status;
}

tutti_status ipc_submit(void *state, const struct call *calls, size_t count, tutti_stream stream) {
    struct cuda_ipc *ipc = state;
    size_t bytes = batch_bytes(&ipc->link, calls, count);
    if (bytes > MOST_WORK_BYTES)
        return submit_spilled(ipc, calls, count, bytes, stream);
    batch_pack(ipc, calls, count, &ipc->args.launch, ipc->args.work);
    return kernel_launch(choose_kernel(&ipc->kernels, &ipc->args, bytes),
                         count_blocks(ipc, &ipc->args.launch), &ipc->args, stream);
}
