/* Launches calls on the kernel that suits them. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cuda_ipc.h"

/* NULL if none is large enough. */
static CUfunction smallest_for(const struct sized_kernel *kernel, size_t work_bytes) {
    while (kernel->function && kernel->work_bytes < work_bytes)
        kernel++;
    return kernel->function;
}

/* NULL if only the batch kernels can run it. */
static CUfunction kernel_for_job(const struct kernels *kernels, const char *work,
                                 size_t work_bytes) {
    struct job job;
    memcpy(&job, work, sizeof job);
    enum lone_kind kind = job.one_shot   ? LONE_ONE_SHOT
                          : job.offer_at ? LONE_OFFERING
                                         : LONE_PIPELINED;
    bool sums = job.flow.op == TUTTI_SUM || job.flow.op == TUTTI_AVG;
    CUfunction lone = job.flow.reduces ? kernels->sum[job.flow.type][kind] : kernels->move[kind];
    if (lone && sums && !job.table_at)
        return lone;
    return work_bytes <= TABLE_JOB_WORK_BYTES && !job.offer_at ? kernels->job : NULL;
}

static CUfunction choose_kernel(const struct kernels *kernels, const struct largest_launch *args,
                                size_t work_bytes) {
    const struct launch *launch = &args->launch;
    CUfunction special = NULL;
    if (!launch->link.bells && work_bytes == launch->work_bytes) {
        if (launch->jobs == 0)
            special = smallest_for(kernels->pipes, work_bytes);
        else if (launch->jobs == 1 && launch->channels == 0)
            special = kernel_for_job(kernels, args->work, work_bytes);
    }
    return special ? special : smallest_for(kernels->batch, work_bytes);
}

/* The first launch goes in its rank's arguments. Gives the blocks of all. */
static unsigned pack(const struct submission *submissions, int count, char *work) {
    struct launch *launch = &submissions[0].ipc->args.launch;
    for (unsigned blocks = 0;; submissions++) {
        batch_pack(submissions, launch, work);
        blocks += launch->blocks;
        if (--count == 0)
            return blocks;
        launch = (struct launch *)(work + launch->work_bytes);
        work = (char *)(launch + 1);
    }
}

/* A kernel for several ranks has no one bell to wait for, so it spins. */
static tutti_status run(const struct submission *submissions, int count, CUfunction kernel,
                        unsigned blocks, CUstream stream) {
    struct cuda_ipc *ipc = submissions[0].ipc;
    return ipc->link.bells && count == 1 ? turns_launch(submissions, kernel, stream)
                                         : kernel_launch(ipc, kernel, blocks, &ipc->args, stream);
}

/* By kernels and not by a copy, since a graph would read a copy's source again at each replay. */
static tutti_status upload(struct cuda_ipc *ipc, CUdeviceptr to, const char *work, size_t bytes,
                           CUstream stream) {
    tutti_status status = TUTTI_OK;
    for (size_t done = 0; done < bytes && status == TUTTI_OK; done += MOST_WORK_BYTES) {
        ipc->args.launch.spilled_work = (char *)(to + done);
        memcpy(ipc->args.work, work + done, min_size(bytes - done, MOST_WORK_BYTES));
        status = kernel_launch(ipc, ipc->kernels.upload, 1, &ipc->args, stream);
    }
    return status;
}

/* Work that no kernel's arguments hold goes to memory that lives, in stream order, for this launch.
 */
static tutti_status launch_spilled(const struct submission *submissions, int count, size_t bytes,
                                   CUstream stream) {
    tutti_status status;
    struct cuda_ipc *ipc = submissions[0].ipc;
    CUdeviceptr spilled = 0;
    if (bytes > UINT32_MAX)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "a group of %zu calls is too large to describe in 4 GiB",
                    submissions[0].count);
    char *work = malloc(bytes);
    if (!work)
        return error_from_errno("pack a group's calls");
    unsigned blocks = pack(submissions, count, work);
    TRY(CU(MemAllocAsync, &spilled, round_up(bytes, MOST_WORK_BYTES), stream));
    TRY(upload(ipc, spilled, work, bytes, stream));
    ipc->args.launch.spilled_work = (char *)spilled;
    TRY(run(submissions, count, ipc->kernels.batch[0].function, blocks, stream));
done:
    if (spilled)
        cu.MemFreeAsync(spilled, stream);
    free(work);
    return status;
}

tutti_status ipc_launch(const struct submission *submissions, int count, CUstream stream) {
    struct cuda_ipc *ipc = submissions[0].ipc;
    size_t bytes = (size_t)(count - 1) * sizeof(struct launch);
    for (int i = 0; i < count; i++)
        bytes += batch_bytes(&submissions[i]);
    if (bytes > MOST_WORK_BYTES)
        return launch_spilled(submissions, count, bytes, stream);
    unsigned blocks = pack(submissions, count, ipc->args.work);
    return run(submissions, count, choose_kernel(&ipc->kernels, &ipc->args, bytes), blocks, stream);
}
