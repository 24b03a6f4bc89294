/* IPC handles: the importer opens the exporter's heap through /proc. */
#include "memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "call.h"

enum { IPC_MAGIC = 0x51a0c1bc };

struct ipc_handle {
    int magic, gpu, heap_file;
    pid_t exporter;
    off_t heap_offset;
    size_t size;
};

/* Where each open handle is mapped, since a second open must give the same address. */
enum { MAX_OPEN = 1024 };
static struct region *open_regions[MAX_OPEN];

static struct region **find_slot(const struct region *region) {
    for (int i = 0; i < MAX_OPEN; i++)
        if (open_regions[i] == region)
            return &open_regions[i];
    return NULL;
}

static struct region *find_open(const struct ipc_handle *handle) {
    for (int i = 0; i < MAX_OPEN; i++) {
        struct region *region = open_regions[i];
        if (region && region->exporter == handle->exporter &&
            region->heap_offset == handle->heap_offset &&
            region->object.context == context_current())
            return region;
    }
    return NULL;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *opaque, CUdeviceptr address) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const struct region *region = region_overlapping(address, 1);
    REQUIRE(opaque && region && region->kind == REGION_DEVICE, INVALID_VALUE);
    struct ipc_handle handle = {IPC_MAGIC,           settings.gpu_of_device[region->device],
                                heap_file,           getpid(),
                                region->heap_offset, region->size};
    *opaque = (CUipcMemHandle){0};
    memcpy(opaque, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

static CUresult map_handle(const struct ipc_handle *handle, CUdevice owner,
                           struct region **result) {
    struct region **slot = find_slot(NULL);
    uintptr_t start = arena_place(handle->size);
    REQUIRE(slot && start, OUT_OF_MEMORY);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)handle->exporter, handle->heap_file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    REQUIRE(file >= 0, INVALID_HANDLE);
    CUdevice user = context_current()->device;
    struct region *region = region_create(REGION_IPC, start, handle->size, context_current());
    region->device = owner;
    region->exporter = handle->exporter;
    region->heap_offset = handle->heap_offset;
    region_map(region, file, handle->heap_offset, sharing_for(user, owner));
    region_grant(region, (struct access){1 << user, 1 << user});
    close(file);
    *result = *slot = region;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle opaque, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    struct ipc_handle handle;
    memcpy(&handle, &opaque, sizeof handle);
    REQUIRE(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(handle.magic == IPC_MAGIC, INVALID_VALUE);
    REQUIRE(handle.exporter != getpid(), INVALID_CONTEXT);
    CUdevice owner = device_of_gpu(handle.gpu);
    REQUIRE(device_exists(owner), INVALID_DEVICE);
    REQUIRE(device_reaches(context_current()->device, owner), PEER_ACCESS_UNSUPPORTED);
    struct region *region = find_open(&handle);
    if (!region)
        TRY(map_handle(&handle, owner, &region));
    region->opens++;
    *address = region->start;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | RELEASES);
    struct region *region = region_starting(address, REGION_IPC);
    REQUIRE(region, INVALID_VALUE);
    if (--region->opens == 0) {
        *find_slot(region) = NULL;
        region_destroy(region);
    }
    return call.injected;
}
