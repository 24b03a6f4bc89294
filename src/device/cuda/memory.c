/* GPU memory that ranks share. The library's own is shared by file descriptor: unlike memory behind
   an IPC handle, that outlives a dead exporter, so a peer's death cannot fault our kernels.

   On a GPU that cannot share memory so, reserving allocates plain memory, which no peer maps. */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "device/cuda/device.h"

enum { PAGE_BYTES = 4096, PLAIN_GRANULARITY = 2 << 20 };

static bool is_plain(struct device *device) {
    return !cuda_device_of(device)->gpu->shares_memory;
}

static tutti_status zero(struct device *device, void *at, size_t bytes) {
    CUstream stream = cuda_device_of(device)->stream;
    tutti_status status = CU(MemsetD8Async, (CUdeviceptr)at, 0, bytes, stream);
    return status == TUTTI_OK ? CU(StreamSynchronize, stream) : status;
}

tutti_status cuda_block_alloc(struct device *device, enum block_kind kind, void **block) {
    size_t bytes = kind == BLOCK_PRIVATE ? PRIVATE_BYTES : PAGE_BYTES;
    tutti_status status = gpu_block_alloc(cuda_device_of(device)->gpu, kind, bytes, block);
    if (status != TUTTI_OK)
        return status;
    if (kind == BLOCK_HOST_PAGE)
        memset(*block, 0, bytes);
    else if ((status = zero(device, *block, bytes)) != TUTTI_OK)
        cuda_block_free(device, kind, *block);
    return status;
}

void cuda_block_free(struct device *device, enum block_kind kind, void *block) {
    gpu_block_free(cuda_device_of(device)->gpu, block);
}

static CUmemLocation location_of(struct device *device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal};
}

static CUmemAllocationProp shareable_on(struct device *device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = location_of(device)};
}

tutti_status cuda_granularity(struct device *device, size_t *bytes) {
    CUmemAllocationProp properties = shareable_on(device);
    *bytes = PLAIN_GRANULARITY;
    return is_plain(device) ? TUTTI_OK
                            : CU(MemGetAllocationGranularity, bytes, &properties,
                                 CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

tutti_status cuda_reserve(struct device *device, size_t bytes, void **base) {
    CUdeviceptr address = 0;
    tutti_status status = is_plain(device)
                              ? CU(MemAlloc, &address, bytes)
                              : CU(MemAddressReserve, &address, bytes, device->granularity, 0, 0);
    if (status == TUTTI_OK)
        *base = (void *)address;
    return status;
}

void cuda_unreserve(struct device *device, void *base, size_t bytes) {
    if (is_plain(device))
        cu.MemFree((CUdeviceptr)base);
    else
        cu.MemAddressFree((CUdeviceptr)base, bytes);
}

void cuda_detach(struct device *device, void *at, size_t bytes) {
    if (!is_plain(device))
        cu.MemUnmap((CUdeviceptr)at, bytes);
}

/* The mapping keeps the memory alive, so callers release the handle straight afterwards. */
static tutti_status map(struct device *device, void *at, size_t bytes,
                        CUmemGenericAllocationHandle memory) {
    CUmemAccessDesc access = {location_of(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    tutti_status status = CU(MemMap, (CUdeviceptr)at, bytes, 0, memory, 0);
    if (status == TUTTI_OK &&
        (status = CU(MemSetAccess, (CUdeviceptr)at, bytes, &access, 1)) != TUTTI_OK)
        cuda_detach(device, at, bytes);
    return status;
}

static tutti_status zero_and_export(struct device *device, void *at, size_t bytes,
                                    CUmemGenericAllocationHandle memory, int *descriptor) {
    tutti_status status;
    TRY(zero(device, at, bytes));
    TRY(CU(MemExportToShareableHandle, descriptor, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
           0));
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
done:
    if (status != TUTTI_OK)
        cuda_detach(device, at, bytes);
    return status;
}

tutti_status cuda_create(struct device *device, void *at, size_t bytes, int *descriptor) {
    CUmemAllocationProp properties = shareable_on(device);
    CUmemGenericAllocationHandle memory;
    if (is_plain(device)) {
        *descriptor = -1;
        return zero(device, at, bytes);
    }
    tutti_status status = CU(MemCreate, &memory, bytes, &properties, 0);
    if (status != TUTTI_OK)
        return status;
    TRY(map(device, at, bytes, memory));
    TRY(zero_and_export(device, at, bytes, memory, descriptor));
done:
    cu.MemRelease(memory);
    return status;
}

tutti_status cuda_attach(struct device *device, void *at, size_t bytes, int descriptor) {
    CUmemGenericAllocationHandle memory;
    tutti_status status = CU(MemImportFromShareableHandle, &memory, (void *)(intptr_t)descriptor,
                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (status == TUTTI_OK) {
        status = map(device, at, bytes, memory);
        cu.MemRelease(memory);
    }
    if (status == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(TUTTI_ERR_UNSUPPORTED, "its GPU cannot map a peer's memory: %s%s",
                tutti_last_error(),
                device->links.has_hidden_gpu ? "; the ranks' GPUs are hidden from each other, so "
                                               "make all of them visible (CUDA_VISIBLE_DEVICES)"
                                             : "");
}

void cuda_grant(struct device *device, void *at, size_t bytes, int ordinal) {
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cu.MemSetAccess((CUdeviceptr)at, bytes, &access, 1);
}

_Static_assert(sizeof(CUipcMemHandle) == sizeof((struct ipc_handle *)0)->bytes, "wrong size");

/* Only cuMemAlloc's memory has an IPC handle. */
bool cuda_memory_export(struct device *device, void *address, struct ipc_handle *handle) {
    CUdeviceptr start;
    CUipcMemHandle exported;
    if (cu.MemGetAddressRange(&start, NULL, (CUdeviceptr)address) != CUDA_SUCCESS ||
        cu.IpcGetMemHandle(&exported, start) != CUDA_SUCCESS)
        return false;
    memcpy(handle->bytes, &exported, sizeof exported);
    handle->offset = (CUdeviceptr)address - start;
    return true;
}

tutti_status cuda_memory_open(struct device *device, const struct ipc_handle *handle,
                              void **start) {
    CUdeviceptr opened;
    CUipcMemHandle exported;
    memcpy(&exported, handle->bytes, sizeof exported);
    tutti_status status =
        CU(IpcOpenMemHandle, &opened, exported, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (status == TUTTI_OK)
        *start = (void *)opened;
    return status;
}

void cuda_memory_close(struct device *device, void *start) {
    cu.IpcCloseMemHandle((CUdeviceptr)start);
}
