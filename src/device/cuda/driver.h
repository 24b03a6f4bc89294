/* The CUDA driver, opened at run time. */
#ifndef DEVICE_CUDA_DRIVER_H
#define DEVICE_CUDA_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>

#include <tutti/status.h>

/* X(name without "cu", version). A name's parameters change between versions, so each is fetched
   at the one whose type we use. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(Init, 2000)                                                                                  \
    X(DriverGetVersion, 2020)                                                                      \
    X(GetErrorName, 6000)                                                                          \
    X(GetErrorString, 6000)                                                                        \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceTotalMem, 3020)                                                                        \
    X(DeviceGetUuid, 11040)                                                                        \
    X(DeviceGetPCIBusId, 4010)                                                                     \
    X(DeviceGetP2PAttribute, 8000)                                                                 \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceCanAccessPeer, 4000)                                                                   \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(CtxGetCurrent, 4000)                                                                         \
    X(CtxGetDevice, 2000)                                                                          \
    X(CtxEnablePeerAccess, 4000)                                                                   \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxSynchronize, 2000)                                                                        \
    X(ModuleLoadData, 2000)                                                                        \
    X(ModuleUnload, 2000)                                                                          \
    X(ModuleGetFunction, 2000)                                                                     \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050)                                             \
    X(FuncGetAttribute, 2020)                                                                      \
    X(LaunchKernelEx, 11060)                                                                       \
    X(LaunchHostFunc, 10000)                                                                       \
    X(MemGetInfo, 3020)                                                                            \
    X(MemGetAllocationGranularity, 10020)                                                          \
    X(MemCreate, 10020)                                                                            \
    X(MemGetAllocationPropertiesFromHandle, 10020)                                                 \
    X(MemRelease, 10020)                                                                           \
    X(MemAddressReserve, 10020)                                                                    \
    X(MemAddressFree, 10020)                                                                       \
    X(MemMap, 10020)                                                                               \
    X(MemUnmap, 10020)                                                                             \
    X(MemSetAccess, 10020)                                                                         \
    X(MemExportToShareableHandle, 10020)                                                           \
    X(MemImportFromShareableHandle, 10020)                                                         \
    X(MemGetAddressRange, 3020)                                                                    \
    X(IpcGetMemHandle, 4010)                                                                       \
    X(IpcOpenMemHandle, 11000)                                                                     \
    X(IpcCloseMemHandle, 4010)                                                                     \
    X(MemHostRegister, 6050)                                                                       \
    X(MemHostUnregister, 4000)                                                                     \
    X(MemHostGetDevicePointer, 3020)                                                               \
    X(StreamWaitValue32, 11070)                                                                    \
    X(StreamWriteValue32, 11070)                                                                   \
    X(MemAlloc, 3020)                                                                              \
    X(MemFree, 3020)                                                                               \
    X(MemAllocAsync, 11020)                                                                        \
    X(MemFreeAsync, 11020)                                                                         \
    X(MemHostAlloc, 2020)                                                                          \
    X(MemFreeHost, 2000)                                                                           \
    X(MemsetD8Async, 3020)                                                                         \
    X(MemcpyAsync, 4000)                                                                           \
    X(MemcpyPeerAsync, 4000)                                                                       \
    X(PointerGetAttributes, 7000)                                                                  \
    X(StreamCreate, 2000)                                                                          \
    X(StreamCreateWithPriority, 5050)                                                              \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamSynchronize, 2000)                                                                     \
    X(StreamQuery, 2000)                                                                           \
    X(StreamWaitEvent, 3020)                                                                       \
    X(StreamGetCtx, 9020)                                                                          \
    X(StreamGetId, 12000)                                                                          \
    X(StreamGetCaptureInfo, 11030)                                                                 \
    X(GraphAddEventRecordNode, 11010)                                                              \
    X(GraphAddDependencies, 10000)                                                                 \
    X(GraphRemoveDependencies, 10000)                                                              \
    X(ThreadExchangeStreamCaptureMode, 10010)                                                      \
    X(EventCreate, 2000)                                                                           \
    X(EventDestroy, 4000)                                                                          \
    X(EventRecord, 2000)                                                                           \
    X(EventSynchronize, 2000)                                                                      \
    X(EventElapsedTime, 2000)                                                                      \
    X(EventQuery, 2000)

/* A driver may lack these. */
#define MULTICAST_FUNCTIONS(X)                                                                     \
    X(MulticastGetGranularity, 12010)                                                              \
    X(MulticastCreate, 12010)                                                                      \
    X(MulticastAddDevice, 12010)                                                                   \
    X(MulticastBindMem, 12010)                                                                     \
    X(MulticastBindAddr, 12010)                                                                    \
    X(MulticastUnbind, 12010)

#if CUDA_VERSION >= 12050
#define GREEN_FUNCTIONS(X) X(StreamGetGreenCtx, 12040) X(GreenCtxGetDevResource, 12040)
#else
#define GREEN_FUNCTIONS(X)
#endif

struct driver {
#define DRIVER_MEMBER(name, version) PFN_cu##name##_v##version name;
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
    MULTICAST_FUNCTIONS(DRIVER_MEMBER)
    GREEN_FUNCTIONS(DRIVER_MEMBER)
    bool has_multicast, has_green_contexts;
};

/* Filled once driver_load has succeeded. */
extern struct driver cu;

/* Opens and initialises the driver. TUTTI_ERR_NO_DEVICE if there is none that works. */
tutti_status driver_load(void);

/* errors.c. Turns a failure of the named driver function into a status and a sentence. */
tutti_status driver_error(CUresult result, const char *function);

static inline tutti_status driver_check(CUresult result, const char *function) {
    return result == CUDA_SUCCESS ? TUTTI_OK : driver_error(result, function);
}

#define CU(name, ...) driver_check(cu.name(__VA_ARGS__), "cu" #name)

#endif
