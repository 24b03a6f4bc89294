/* A launch's attributes, and the stream that has room for it. */
#include "device/cuda/launch.h"

#include "device/cuda/green.h"

/* Asking for the occupancy makes a lazy driver load the kernel now, while none of ours is
   waiting. */
tutti_status cuda_load_kernel(CUmodule module, const char *name, CUfunction *kernel) {
    int blocks;
    tutti_status status = CU(ModuleGetFunction, kernel, module, name);
    return status == TUTTI_OK
               ? CU(OccupancyMaxActiveBlocksPerMultiprocessor, &blocks, *kernel, 1, 0)
               : status;
}

/* Only code for Hopper or later waits for the last kernel by itself, and only from CUDA 12.3 on
   can a graph hold such a launch. */
tutti_status cuda_may_start_early(CUfunction kernel, bool *may) {
    tutti_status status;
    int architecture, driver;
    TRY(CU(FuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel));
    TRY(CU(DriverGetVersion, &driver));
    *may = architecture >= 90 && driver >= 12030;
done:
    return status;
}

static tutti_status launch_on(const struct gpu *gpu, CUfunction kernel,
                              const struct launch_options *options, const void *args,
                              CUstream stream) {
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {.gridDimX = options->blocks,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = options->threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .hStream = stream,
                             .attrs = attributes};
    if (options->starts_early)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (options->writes_to_other_gpus && gpu->sync_domains > 1)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                                .value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE};
    return CU(LaunchKernelEx, &config, kernel, (void **)&args, NULL);
}

/* The stream is a new one, since one that was kept could tie together unrelated calls, or a call
   and a capture. */
static tutti_status launch_on_whole_gpu(struct device *device, CUfunction kernel,
                                        struct launch_options options, const void *args,
                                        CUstream stream) {
    tutti_status status;
    CUstream whole = NULL;
    options.starts_early = false;
    TRY(cuda_stream_create(device, &whole));
    TRY(cuda_stream_join(device, whole, stream));
    TRY(launch_on(cuda_device_of(device)->gpu, kernel, &options, args, whole));
    if (cuda_stream_join(device, stream, whole) != TUTTI_OK)
        status = TUTTI_ERR_BACKEND; /* the kernel is queued, so this is no mere refusal */
done:
    if (whole)
        cu.StreamDestroy(whole);
    return status;
}

tutti_status cuda_launch(struct device *device, CUfunction kernel, struct launch_options options,
                         const void *args, CUstream stream) {
    const struct gpu *gpu = cuda_device_of(device)->gpu;
    unsigned multiprocessors = 0;
    tutti_status status =
        gpu->has_green_streams ? green_multiprocessors(stream, &multiprocessors) : TUTTI_OK;
    if (status != TUTTI_OK)
        return status;
    /* Ranks that divide a GPU alike get the same multiprocessors. */
    return multiprocessors && options.blocks * (unsigned)device->sharers > multiprocessors
               ? launch_on_whole_gpu(device, kernel, options, args, stream)
               : launch_on(gpu, kernel, &options, args, stream);
}
