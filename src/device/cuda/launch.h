/* Launches kernels with programmatic dependent launch: they may start early, while the stream's
   previous kernel is still ending, which hides most of the gap between the two. Such a kernel
   begins with await_earlier_kernels. */
#ifndef DEVICE_CUDA_LAUNCH_H
#define DEVICE_CUDA_LAUNCH_H

#include "base/error.h"
#include "device/cuda/driver.h"

/* Only code for Hopper or later waits for the last kernel by itself, and only from CUDA 12.3 on
   can a graph hold such a launch. */
static inline tutti_status cuda_may_start_early(CUfunction kernel, bool *may) {
    tutti_status status;
    int architecture, driver;
    TRY(CU(FuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel));
    TRY(CU(DriverGetVersion, &driver));
    *may = architecture >= 90 && driver >= 12030;
done:
    return status;
}

static inline tutti_status cuda_launch(CUfunction kernel, unsigned blocks, unsigned threads,
                                       bool starts_early, const void *args, CUstream stream) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {.gridDimX = blocks,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .hStream = stream,
                             .attrs = &early,
                             .numAttrs = starts_early};
    return CU(LaunchKernelEx, &config, kernel, (void **)&args, NULL);
}

#endif
