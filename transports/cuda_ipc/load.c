/* Loads and launches the embedded kernels. */
#include <stdio.h>

#include "cuda_ipc.h"
#include "device/cuda/launch.h"

extern const unsigned char cuda_ipc_fatbin[];

/* Asking for the occupancy also makes a lazy driver load the kernel now. At its first launch that
   could wait for a running kernel, which may itself be waiting for that launch. */
static tutti_status load(struct kernels *kernels, CUmodule module, const char *name,
                         CUfunction *kernel) {
    tutti_status status;
    int blocks;
    TRY(CU(ModuleGetFunction, kernel, module, name));
    TRY(CU(OccupancyMaxActiveBlocksPerMultiprocessor, &blocks, *kernel, BLOCK_THREADS, 0));
    if (blocks < kernels->blocks_per_sm)
        kernels->blocks_per_sm = blocks;
done:
    return status;
}

static tutti_status load_single(struct kernels *kernels, CUmodule module, const char *work,
                                CUfunction single[SINGLE_KINDS]) {
    static const char *const kinds[SINGLE_KINDS] = {"one_shot", "pipelined", "zcopy"};
    tutti_status status = TUTTI_OK;
    for (int kind = 0; kind < SINGLE_KINDS && status == TUTTI_OK; kind++) {
        char name[64];
        snprintf(name, sizeof name, "ipc_%s_%s", kinds[kind], work);
        status = load(kernels, module, name, &single[kind]);
    }
    return status;
}

tutti_status kernels_load(struct kernels *kernels, struct gpu *gpu) {
    tutti_status status;
    CUmodule module;
    kernels->blocks_per_sm = BLOCKS_PER_SM;
    TRY(gpu_module(gpu, cuda_ipc_fatbin, &module));
#define LOAD_SUMS(type, name) TRY(load_single(kernels, module, "sum_" #name, kernels->sum[type]));
    SPECIALISED_TYPES(LOAD_SUMS)
    TRY(load_single(kernels, module, "move", kernels->move));
    TRY(load(kernels, module, "ipc_coll", &kernels->coll));
    struct sized_kernel *pipes = kernels->pipes, *batch = kernels->batch;
#define LOAD_SIZE(kind, bytes)                                                                     \
    kind->work_bytes = bytes;                                                                      \
    TRY(load(kernels, module, "ipc_" #kind "_" #bytes, &(kind++)->function));
#define LOAD_PIPES(bytes) LOAD_SIZE(pipes, bytes)
#define LOAD_BATCH(bytes) LOAD_SIZE(batch, bytes)
    PIPE_WORK_SIZES(LOAD_PIPES)
    BATCH_WORK_SIZES(LOAD_BATCH)
    TRY(load(kernels, module, "ipc_upload", &kernels->upload));
    TRY(load(kernels, module, "ipc_probe", &kernels->probe));
    TRY(cuda_may_start_early(kernels->probe, &kernels->start_early));
done:
    return status;
}

/* No kernel of ours lets its successor start before it has ended: blocks that were only waiting to
   begin could keep a peer's off a shared GPU. */
tutti_status kernel_launch(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                           void *args, CUstream stream) {
    struct launch_options options = {.blocks = blocks,
                                     .threads = BLOCK_THREADS,
                                     .starts_early =
                                         ipc->kernels.start_early && !ipc->comm.doorbells,
                                     .writes_to_other_gpus = !ipc->comm.one_gpu};
    return cuda_launch(ipc->device, kernel, options, args, stream);
}
