/* Runs each case in a process of its own, on whichever libcuda.so.1 the loader finds. A check
   prints what it expected and what it got, and the case goes on. */
#ifndef DRIVER_HARNESS_H
#define DRIVER_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include <cuda.h>

#include "kernels.h"

/* clang-format off */
#define HARNESS_FUNCTIONS(X)                                                                           \
    X(cuInit) X(cuGetErrorName) X(cuGetProcAddress) X(cuDriverGetVersion) X(cuDeviceGet)           \
    X(cuDeviceGetCount) X(cuDeviceGetAttribute) X(cuDeviceGetUuid_v2) X(cuDeviceCanAccessPeer)     \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxGetCurrent) X(cuCtxSetCurrent) \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize) X(cuModuleLoadData)                 \
    X(cuModuleUnload) X(cuModuleGetFunction) X(cuOccupancyMaxActiveBlocksPerMultiprocessor)        \
    X(cuLaunchKernel) X(cuLaunchHostFunc) X(cuMemAlloc) X(cuMemFree) X(cuMemAllocManaged)          \
    X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemHostRegister)   \
    X(cuMemHostUnregister) X(cuPointerGetAttributes) X(cuMemGetAllocationGranularity)              \
    X(cuMemCreate) X(cuMemRelease) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap)          \
    X(cuMemUnmap) X(cuMemSetAccess) X(cuMemExportToShareableHandle)                                \
    X(cuMemImportFromShareableHandle) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle)                   \
    X(cuIpcCloseMemHandle) X(cuMemcpy) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamCreate)       \
    X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamGetId)                    \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamWaitEvent) X(cuStreamWaitValue32) X(cuStreamWaitValue64) X(cuStreamWriteValue64)     \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamIsCapturing)                           \
    X(cuThreadExchangeStreamCaptureMode) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord)       \
    X(cuEventQuery) X(cuEventSynchronize) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)          \
    X(cuMulticastCreate) X(cuMulticastAddDevice) X(cuMulticastBindMem) X(cuMulticastBindAddr)      \
    X(cuMulticastUnbind)                                                                           \
    X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuMemGetAddressRange)
/* clang-format on */

/* cuda.h renames some of these to a versioned symbol, both here and where they are called. */
extern struct driver {
#define HARNESS_MEMBER(name) __typeof__(name) *name;
    HARNESS_FUNCTIONS(HARNESS_MEMBER)
    void *library;
} cu;

struct test_case {
    const char *name;
    void (*run)(void);
    const char *settings;  /* NAME=VALUE, separated by spaces */
    const char *dies_with; /* if set, the simulation must end the process with these words */
};

#define CASE(function, ...)                                                                        \
    { .name = #function, .run = function, __VA_ARGS__ }

enum { HARNESS_SKIPPED = 77 };

/* Each list ends with an empty case, and NULL ends the lists. Returns the program's exit status. */
int harness_main(const struct test_case *const *lists);

#define OK(call) check_result(__LINE__, #call, CUDA_SUCCESS, cu.call)
#define REFUSED(error, call) check_result(__LINE__, #call, CUDA_ERROR_##error, cu.call)
/* For where cuda.h promises an error, but does not say which. */
#define FAILS(call) check_failure(__LINE__, #call, cu.call)
#define EQUAL(expected, actual)                                                                    \
    check_value(__LINE__, #actual, (long long)(expected), (long long)(actual))

void check_result(int line, const char *what, CUresult expected, CUresult actual);
void check_failure(int line, const char *what, CUresult actual);
void check_value(int line, const char *what, long long expected, long long actual);

/* Before cuInit: runs `body` in another process, whose checks count once it is joined. */
pid_t peer_start(void (*body)(void));
void peer_join(pid_t peer);

#endif
