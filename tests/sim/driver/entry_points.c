/* cuGetProcAddress: which function a name means at which version. */
#include <stdbool.h>
#include <string.h>

#include <cuda.h>
#include <cudaTypedefs.h>

#include "later_versions.h"
#include "report.h"
#include "settings.h"

/* A row compiles only if the function has the type that the toolkit gives to that version. */
#define ROW(name, since, Type, function)                                                           \
    { name, since, (void (*)(void)) _Generic(&function, Type : function) }
#define VERSION(name, since, function) ROW(#name, since, PFN_##name##_v##since, function)
#define ENTRY(name, since) ROW(#name, since, PFN_##name##_v##since, name)

/* A name's rows go from old to new. A row without a function is a version that is not simulated. */
static const struct entry {
    const char *name;
    int since;
    void (*function)(void);
} entries[] = {
    ENTRY(cuInit, 2000),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuGetProcAddress, 12000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGetName, 2000),
    VERSION(cuDeviceGetUuid, 11040, cuDeviceGetUuid_v2),
    ENTRY(cuDeviceGetPCIBusId, 4010),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDeviceGetP2PAttribute, 8000),
    ENTRY(cuDeviceTotalMem, 3020),
    ENTRY(cuDeviceCanAccessPeer, 4000),
    ENTRY(cuDeviceGetDefaultMemPool, 11020),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDevicePrimaryCtxRelease, 11000),
    ENTRY(cuDevicePrimaryCtxGetState, 7000),
    ENTRY(cuCtxGetCurrent, 4000),
    ENTRY(cuCtxSetCurrent, 4000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxEnablePeerAccess, 4000),
    ENTRY(cuCtxGetDevice, 2000),
    ENTRY(cuCtxSynchronize, 2000),
    ENTRY(cuModuleLoadData, 2000),
    ENTRY(cuModuleUnload, 2000),
    ENTRY(cuModuleGetFunction, 2000),
    ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050),
    ENTRY(cuFuncGetAttribute, 2020),
    ENTRY(cuLaunchKernel, 4000),
    ENTRY(cuLaunchKernelEx, 11060),
    ENTRY(cuLaunchHostFunc, 10000),
    ENTRY(cuMemGetInfo, 3020),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemAllocManaged, 6000),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemAllocHost, 3020),
    ENTRY(cuMemHostAlloc, 2020),
    ENTRY(cuMemFreeHost, 2000),
    ENTRY(cuMemHostRegister, 6050),
    ENTRY(cuMemHostUnregister, 4000),
    ENTRY(cuMemHostGetDevicePointer, 3020),
    ENTRY(cuMemGetAddressRange, 3020),
    ENTRY(cuPointerGetAttribute, 4000),
    ENTRY(cuPointerGetAttributes, 7000),
    ENTRY(cuMemPoolCreate, 11020),
    ENTRY(cuMemPoolDestroy, 11020),
    ENTRY(cuMemAllocAsync, 11020),
    ENTRY(cuMemAllocFromPoolAsync, 11020),
    ENTRY(cuMemFreeAsync, 11020),
    ENTRY(cuMemGetAllocationGranularity, 10020),
    ENTRY(cuMemCreate, 10020),
    ENTRY(cuMemRelease, 10020),
    ENTRY(cuMemAddressReserve, 10020),
    ENTRY(cuMemAddressFree, 10020),
    ENTRY(cuMemMap, 10020),
    ENTRY(cuMemUnmap, 10020),
    ENTRY(cuMemSetAccess, 10020),
    ENTRY(cuMemExportToShareableHandle, 10020),
    ENTRY(cuMemImportFromShareableHandle, 10020),
    ENTRY(cuMemGetAllocationPropertiesFromHandle, 10020),
    ENTRY(cuMulticastGetGranularity, 12010),
    ENTRY(cuMulticastCreate, 12010),
    ENTRY(cuMulticastAddDevice, 12010),
    ENTRY(cuMulticastBindMem, 12010),
    ENTRY(cuMulticastBindAddr, 12010),
    ENTRY(cuMulticastUnbind, 12010),
    ENTRY(cuIpcGetMemHandle, 4010),
    ENTRY(cuIpcOpenMemHandle, 11000),
    ENTRY(cuIpcCloseMemHandle, 4010),
    ENTRY(cuMemcpy, 4000),
    ENTRY(cuMemcpyAsync, 4000),
    ENTRY(cuMemcpyPeerAsync, 4000),
    ENTRY(cuMemcpyHtoD, 3020),
    ENTRY(cuMemcpyHtoDAsync, 3020),
    ENTRY(cuMemcpyDtoH, 3020),
    ENTRY(cuMemcpyDtoHAsync, 3020),
    ENTRY(cuMemcpyDtoD, 3020),
    ENTRY(cuMemcpyDtoDAsync, 3020),
    ENTRY(cuMemsetD8, 3020),
    ENTRY(cuMemsetD8Async, 3020),
    ENTRY(cuMemsetD16, 3020),
    ENTRY(cuMemsetD16Async, 3020),
    ENTRY(cuMemsetD32, 3020),
    ENTRY(cuMemsetD32Async, 3020),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamCreateWithPriority, 5050),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamSynchronize, 2000),
    ENTRY(cuStreamQuery, 2000),
    ENTRY(cuStreamGetId, 12000),
    ENTRY(cuStreamGetCtx, 9020),
    ENTRY(cuStreamWaitEvent, 3020),
    ENTRY(cuStreamWaitValue32, 11070),
    ENTRY(cuStreamWaitValue64, 11070),
    ENTRY(cuStreamWriteValue32, 11070),
    ENTRY(cuStreamWriteValue64, 11070),
    ENTRY(cuStreamBeginCapture, 10010),
    ENTRY(cuStreamEndCapture, 10000),
    ENTRY(cuStreamIsCapturing, 10000),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventQuery, 2000),
    ENTRY(cuEventSynchronize, 2000),
    ENTRY(cuEventElapsedTime, 2000),
    ENTRY(cuGraphAddEventRecordNode, 11010),
    ENTRY(cuGraphAddDependencies, 10000),
    ENTRY(cuGraphRemoveDependencies, 10000),
    ENTRY(cuGraphInstantiateWithFlags, 11040),
    ENTRY(cuGraphUpload, 11010),
    ENTRY(cuGraphLaunch, 10000),
    ENTRY(cuGraphDestroy, 10000),
    ENTRY(cuGraphExecDestroy, 10000),
    VERSION(cuStreamGetCaptureInfo, 11030, cuStreamGetCaptureInfo_v2),
#if CUDA_VERSION >= 12030
    VERSION(cuStreamGetCaptureInfo, 12030, cuStreamGetCaptureInfo_v3),
#endif
    {"cuGraphAddDependencies", 12030, NULL},
    {"cuGraphRemoveDependencies", 12030, NULL},
    {"cuStreamGetCtx", 12050, NULL},
#if CUDA_VERSION >= 12050
    ENTRY(cuStreamGetGreenCtx, 12040),
    ENTRY(cuGreenCtxGetDevResource, 12040),
#endif
#if CUDA_VERSION >= 12080
    VERSION(cuEventElapsedTime, 12080, cuEventElapsedTime_v2),
#endif
#if CUDA_VERSION >= 13000
    VERSION(cuCtxGetDevice, 13000, cuCtxGetDevice_v2),
    VERSION(cuCtxSynchronize, 13000, cuCtxSynchronize_v2),
#endif
};

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    if (!name || !address || version > CUDA_VERSION ||
        flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        fatal("the per-thread versions of functions are not simulated: use CU_STREAM_PER_THREAD");
    bool known = false;
    *address = NULL;
    /* As a driver that is older than the version asked for. */
    if (settings.multicast == MULTICAST_ABSENT && strstr(name, "Multicast"))
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        if (strcmp(entries[i].name, name) != 0)
            continue;
        known = true;
        if (entries[i].since <= version)
            memcpy(address, &entries[i].function, sizeof *address);
    }
    if (!*address)
        report("the simulation has no %s at version %d", name, version);
    if (status)
        *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known  ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                           : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
