/* Launches the library's kernels. */
#ifndef DEVICE_CUDA_LAUNCH_H
#define DEVICE_CUDA_LAUNCH_H

#include "base/error.h"
#include "device/cuda/device.h"

struct launch_options {
    unsigned blocks, threads;
    /* Programmatic dependent launch: it may start while the stream's previous kernel is still
       ending, which hides most of the gap between the two. It begins with await_earlier_kernels. */
    bool starts_early;
    /* It runs in the remote memory sync domain, so that the fences of other kernels need not wait
       for its writes to cross the link. */
    bool writes_to_other_gpus;
};

/* Whether this kernel can have `starts_early`. */
tutti_status cuda_may_start_early(CUfunction kernel, bool *may);

/* The blocks may wait for each other, and for those of the GPU's other ranks. If the stream's green
   context has too few multiprocessors for them all, the kernel runs on the whole GPU instead, in
   the stream's order. */
tutti_status cuda_launch(struct device *device, CUfunction kernel, struct launch_options options,
                         const void *args, CUstream stream);

tutti_status cuda_load_kernel(CUmodule module, const char *name, CUfunction *kernel);

#endif
