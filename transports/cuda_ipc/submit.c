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

struct choice {
    CUfunction kernel;
    unsigned threads;
};

/* These two give no kernel if only the batch kernels can run the work. */
static struct choice choose_lone_kernel(const struct kernels *kernels, const char *work) {
    struct coll_work coll;
    memcpy(&coll, work, sizeof coll);
    int index = algorithms[coll.algorithm]->choose_kernel(&coll);
    return (struct choice){index == NO_LONE_KERNEL ? NULL : kernels->lone[coll.algorithm][index],
                           coll.threads};
}

/* Makes a small_group of the work, if it can be one. */
static struct choice choose_group_kernel(const struct kernels *kernels,
                                         struct largest_launch *args) {
    uint8_t call_of_block[MAX_CHANNELS];
    struct choice choice = {kernels->small_group, 0};
    for (uint32_t index = 0, blocks = 0; index < args->launch.colls; index++) {
        struct coll_work coll;
        memcpy(&coll, args->work + index * sizeof coll, sizeof coll);
        bool is_one_shot = coll.algorithm == ALGORITHM_one_shot_move ||
                           coll.algorithm == ALGORITHM_one_shot_reduce;
        if (!is_one_shot || coll.table_at || coll.after_earlier ||
            blocks + coll.channels > args->launch.blocks)
            return (struct choice){0};
        memset(call_of_block + blocks, (int)index, coll.channels);
        blocks += coll.channels;
        choice.threads = (unsigned)max_size(choice.threads, coll.threads);
    }
    memcpy(args->work + offsetof(struct small_group, call_of_block), call_of_block,
           args->launch.blocks);
    return choice;
}

static struct choice choose_kernel(const struct kernels *kernels, struct largest_launch *args,
                                   size_t work_bytes) {
    const struct launch *launch = &args->launch;
    struct choice special = {NULL, BLOCK_THREADS};
    if (!launch->comm.doorbells && work_bytes == launch->work_bytes) {
        if (launch->colls == 0)
            special.kernel = smallest_for(kernels->pipes, work_bytes);
        else if (launch->colls == 1 && launch->peer_queues == 0)
            special = choose_lone_kernel(kernels, args->work);
        else if (launch->colls <= SMALL_GROUP_CALLS && launch->peer_queues == 0)
            special = choose_group_kernel(kernels, args);
    }
    return special.kernel
               ? special
               : (struct choice){smallest_for(kernels->batch, work_bytes), BLOCK_THREADS};
}

struct packed {
    unsigned blocks;
    size_t bytes;
};

/* The first launch goes in its rank's arguments. */
static struct packed pack(const struct submission *submissions, int count, char *work) {
    struct launch *launch = &submissions[0].ipc->args.launch;
    for (struct packed packed = {0};; submissions++) {
        batch_pack(submissions, launch, work + packed.bytes);
        packed.blocks += launch->blocks;
        packed.bytes += launch->work_bytes;
        if (--count == 0)
            return packed;
        launch = (struct launch *)(work + packed.bytes);
        packed.bytes += sizeof *launch;
    }
}

/* A kernel for several ranks has no single doorbell to wait for, so it spins. */
static tutti_status run(const struct submission *submissions, int count, struct choice choice,
                        unsigned blocks, CUstream stream) {
    struct cuda_ipc *ipc = submissions[0].ipc;
    return ipc->comm.doorbells && count == 1
               ? time_slice_launch(submissions, choice.kernel, stream)
               : kernel_launch(ipc, choice.kernel, blocks, choice.threads, &ipc->args, stream);
}

/* By kernels and not by a copy, since a graph would read a copy's source again at each replay. */
static tutti_status upload(struct cuda_ipc *ipc, CUdeviceptr to, const char *work, size_t bytes,
                           CUstream stream) {
    tutti_status status = TUTTI_OK;
    for (size_t done = 0; done < bytes && status == TUTTI_OK; done += MAX_WORK_BYTES) {
        ipc->args.launch.spilled_work = (char *)(to + done);
        memcpy(ipc->args.work, work + done, min_size(bytes - done, MAX_WORK_BYTES));
        status = kernel_launch(ipc, ipc->kernels.upload, 1, BLOCK_THREADS, &ipc->args, stream);
    }
    return status;
}

/* A work buffer that is too large for any kernel's arguments goes to a stream-ordered
   allocation. */
static tutti_status launch_spilled(const struct submission *submissions, int count,
                                   const char *work, struct packed packed, CUstream stream) {
    tutti_status status;
    struct cuda_ipc *ipc = submissions[0].ipc;
    CUdeviceptr spilled = 0;
    TRY(CU(MemAllocAsync, &spilled, round_up(packed.bytes, MAX_WORK_BYTES), stream));
    TRY(upload(ipc, spilled, work, packed.bytes, stream));
    ipc->args.launch.spilled_work = (char *)spilled;
    TRY(run(submissions, count, (struct choice){ipc->kernels.batch[0].function, BLOCK_THREADS},
            packed.blocks, stream));
done:
    if (spilled)
        cu.MemFreeAsync(spilled, stream);
    return status;
}

tutti_status ipc_launch(const struct submission *submissions, int count, CUstream stream) {
    tutti_status status;
    struct cuda_ipc *ipc = submissions[0].ipc;
    size_t most = (size_t)(count - 1) * sizeof(struct launch);
    for (int i = 0; i < count; i++)
        most += batch_most_bytes(&submissions[i]);
    if (most > UINT32_MAX)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "a group of %zu calls is too large to describe in 4 GiB",
                    submissions[0].count);
    char *allocated = most > MAX_WORK_BYTES ? malloc(most) : NULL;
    if (most > MAX_WORK_BYTES && !allocated)
        return error_from_errno("pack a group's calls");
    char *work = allocated ? allocated : ipc->args.work;
    struct packed packed = pack(submissions, count, work);
    if (packed.bytes > MAX_WORK_BYTES) {
        status = launch_spilled(submissions, count, work, packed, stream);
    } else {
        if (allocated)
            memcpy(ipc->args.work, allocated, packed.bytes);
        status = run(submissions, count, choose_kernel(&ipc->kernels, &ipc->args, packed.bytes),
                     packed.blocks, stream);
    }
    free(allocated);
    return status;
}
