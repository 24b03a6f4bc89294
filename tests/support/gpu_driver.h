/* The CUDA driver API for tests. It is opened at run time, so that one program runs with the real
   driver, the simulated one, or none. */
#ifndef SUPPORT_GPU_DRIVER_H
#define SUPPORT_GPU_DRIVER_H

#include <cuda.h>

#include "support/gpu.h"

/* cuda.h renames many of these to a versioned symbol, here and wherever they are called. */
#define GPU_FUNCTIONS(X)                                                                           \
    X(cuInit)                                                                                      \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxSetCurrent)                                                                             \
    X(cuCtxSynchronize)                                                                            \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemAllocAsync)                                                                             \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemAllocManaged)                                                                           \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)

struct gpu_driver {
#define GPU_MEMBER(name) __typeof__(name) *name;
    GPU_FUNCTIONS(GPU_MEMBER)
    CUdevice device;
    CUcontext context;
    CUstream copies;
};

/* Filled by gpu_open, for its thread. */
extern _Thread_local struct gpu_driver gpu;

/* GPU(cuInit(0)) calls the driver, and checks that it succeeded. */
#define GPU(call) gpu_check(__FILE__, __LINE__, #call, gpu.call)
void gpu_check(const char *file, int line, const char *call, CUresult result);

#endif
