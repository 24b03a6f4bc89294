/* Loads and launches the embedded kernels. */
#include "cuda_ipc.h"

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

tutti_status kernels_load(struct kernels *kernels, struct gpu *gpu) {
    tutti_status status;
    CUmodule module;
    kernels->blocks_per_sm = BLOCKS_PER_SM;
    TRY(gpu_module(gpu, cuda_ipc_fatbin, &module));
    TRY(load(kernels, module, "ipc_job", &kernels->job));
    TRY(load(kernels, module, "ipc_pipes", &kernels->pipes));
    TRY(load(kernels, module, "ipc_batch", &kernels->batch));
    TRY(load(kernels, module, "ipc_probe", &kernels->probe));
done:
    return status;
}

tutti_status kernel_launch(CUfunction kernel, unsigned blocks, void *args, CUstream stream) {
    return CU(LaunchKernel, kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, &args, NULL);
}
