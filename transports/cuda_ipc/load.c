/* Loads and launches the embedded kernels. */
#include "cuda_ipc.h"
#include "device/cuda/launch.h"

extern const unsigned char cuda_ipc_routed_fatbin[];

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

tutti_status kernels_load(struct kernels *kernels, struct gpu *gpu, int ranks) {
    tutti_status status;
    CUmodule module;
    kernels->blocks_per_sm = BLOCKS_PER_SM;
    for (int id = 0; id < ALGORITHM_COUNT; id++) {
        TRY(gpu_module(gpu, algorithms[id]->fatbin, &module));
        for (int i = 0; i < MAX_LONE_KERNELS; i++) {
            const char *name = algorithms[id]->name_kernel
                                   ? algorithms[id]->name_kernel(id, ranks, i)
                                   : algorithms[id]->kernels[i];
            if (name)
                TRY(load(kernels, module, name, &kernels->lone[id][i]));
        }
    }
    TRY(gpu_module(gpu, cuda_ipc_routed_fatbin, &module));
#define ROUTED_NAME(name) "ipc_routed_" #name,
    static const char *const routed[] = {ROUTED_VARIANTS(ROUTED_NAME)};
    for (int variant = 0; variant < VARIANT_COUNT; variant++)
        TRY(load(kernels, module, routed[variant], &kernels->routed[variant]));
    TRY(gpu_module(gpu, cuda_ipc_packet_fatbin, &module));
    TRY(load(kernels, module, "ipc_small_group", &kernels->small_group));
    TRY(gpu_module(gpu, cuda_ipc_fatbin, &module));
    struct sized_kernel *pipes = kernels->pipes, *batch = kernels->batch;
#define LOAD_SIZE(kind, bytes)                                                                     \
    kind->work_bytes = bytes;                                                                      \
    TRY(load(kernels, module, "ipc_" #kind "_" #bytes, &(kind++)->function));
#define LOAD_PIPES(bytes) LOAD_SIZE(pipes, bytes)
#define LOAD_BATCH(bytes) LOAD_SIZE(batch, bytes)
    PIPE_WORK_SIZES(LOAD_PIPES)
    BATCH_WORK_SIZES(LOAD_BATCH)

    TRY(load(kernels, module, "ipc_upload", &kernels->upload));
    TRY(load(kernels, module, "ipc_arrival", &kernels->arrival));
    TRY(load(kernels, module, "ipc_probe", &kernels->probe));
    TRY(cuda_may_start_early(kernels->probe, &kernels->start_early));
done:
    return status;
}

tutti_status kernel_launch(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                           unsigned threads, void *args, CUstream stream) {
    struct launch_options options = {.blocks = blocks,
                                     .threads = threads,
                                     .starts_early =
                                         ipc->kernels.start_early && !ipc->comm.doorbells,
                                     .writes_to_other_gpus = !ipc->comm.one_gpu};
    return cuda_launch(ipc->device, kernel, options, args, stream);
}
