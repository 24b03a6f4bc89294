/* Loads and launches the embedded kernels. */
#include <stdlib.h>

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
    static const struct {
        const char *one_shot, *pipelined;
    } names[TYPE_COUNT] = {
#define NAMES(type, name, bytes)                                                                   \
    [type] = {"ipc_reduce_one_shot_" #name, "ipc_reduce_pipelined_" #name},
        ALL_TYPES(NAMES)};
    tutti_status status;
    CUmodule module;
    kernels->blocks_per_sm = BLOCKS_PER_SM;
    TRY(gpu_module(gpu, cuda_ipc_fatbin, &module));
    for (int type = 0; type < TYPE_COUNT; type++) {
        TRY(load(kernels, module, names[type].one_shot, &kernels->reduce_one_shot[type]));
        TRY(load(kernels, module, names[type].pipelined, &kernels->reduce_pipelined[type]));
    }
    TRY(load(kernels, module, "ipc_move_one_shot", &kernels->move_one_shot));
    TRY(load(kernels, module, "ipc_move_direct", &kernels->move_direct));
    TRY(load(kernels, module, "ipc_move_relayed", &kernels->move_relayed));
    TRY(load(kernels, module, "ipc_probe", &kernels->probe));
done:
    return status;
}

tutti_status kernel_launch(CUfunction kernel, unsigned blocks, void *args, CUstream stream) {
    static unsigned threads;
    if (!threads)
        threads = getenv("X_THREADS") ? (unsigned)atoi(getenv("X_THREADS")) : BLOCK_THREADS; // TUNE
    return CU(LaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &args, NULL);
}
