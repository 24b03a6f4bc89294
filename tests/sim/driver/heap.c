/* Plain, managed and pinned allocations. They share one memfd, so none costs a descriptor. */
#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"
#include "engine.h"
#include "report.h"
#include "support/random.h"

int heap_file;
static off_t heap_end; /* offsets are never used twice, so a stale IPC handle finds no new data */
static size_t device_bytes_used[MAX_GPUS];
static uint64_t garbage[1 << 13];

void heap_start(void) {
    heap_file = memfd_create("cusim-heap", MFD_CLOEXEC);
    if (heap_file < 0)
        fatal("memfd_create: %s", strerror(errno));
    uint64_t state = (uint64_t)settings.seed;
    for (size_t i = 0; i < sizeof garbage / sizeof *garbage; i++)
        garbage[i] = random_next(&state);
}

void write_garbage(int file, off_t offset, size_t size) {
    while (size > 0) {
        ssize_t done = pwrite(file, garbage, size < sizeof garbage ? size : sizeof garbage, offset);
        if (done <= 0)
            fatal("cannot fill simulated memory: %s", strerror(errno));
        offset += done;
        size -= (size_t)done;
    }
}

static size_t device_bytes_free(CUdevice device) {
    return ((size_t)settings.memory_mb << 20) - device_bytes_used[device];
}

CUresult device_memory_take(CUdevice device, size_t size) {
    REQUIRE(size <= device_bytes_free(device), OUT_OF_MEMORY);
    device_bytes_used[device] += size;
    return CUDA_SUCCESS;
}

void device_memory_return(CUdevice device, size_t size) {
    device_bytes_used[device] -= size;
}

CUresult heap_allocate(enum region_kind kind, size_t size, struct context *context, CUdevice device,
                       struct region **result) {
    uintptr_t start = arena_place(size);
    REQUIRE(start, OUT_OF_MEMORY);
    if (kind != REGION_PINNED)
        TRY(device_memory_take(device, size));
    struct region *region = region_create(kind, start, size, context);
    region->device = device;
    region->heap_offset = heap_end;
    heap_end += (off_t)round_up(size, PAGE_BYTES);
    write_garbage(heap_file, region->heap_offset, round_up(size, PAGE_BYTES));
    region_map(region, heap_file, region->heap_offset, OWN_SHARING);
    if (kind == REGION_PINNED || kind == REGION_MANAGED)
        region->access = (struct access){ALL_DEVICES, ALL_DEVICES};
    else
        region_grant(region, (struct access){1 << device, 1 << device});
    if (kind == REGION_DEVICE && context->peers)
        region_admit_peers(context);
    *result = region;
    return CUDA_SUCCESS;
}

void heap_free(struct region *region) {
    if (region->kind != REGION_PINNED)
        device_memory_return(region->device, region->size);
    fallocate(heap_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region->heap_offset,
              (off_t)round_up(region->size, PAGE_BYTES));
    region_destroy(region);
}

static CUresult allocate_here(enum region_kind kind, size_t size, CUdeviceptr *address) {
    REQUIRE(address && size > 0, INVALID_VALUE);
    struct region *region;
    TRY(heap_allocate(kind, size, context_current(), context_current()->device, &region));
    *address = region->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | ALLOCATES);
    return allocate_here(REGION_DEVICE, size, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | ALLOCATES);
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE);
    return allocate_here(REGION_MANAGED, size, address);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | ALLOCATES);
    REQUIRE(pointer && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, INVALID_VALUE);
    CUdeviceptr address = 0;
    if (size > 0)
        TRY(allocate_here(REGION_PINNED, size, &address));
    *pointer = (void *)address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
    return cuMemHostAlloc(pointer, size, 0);
}

static CUresult free_at(uintptr_t start, bool pinned) {
    struct region *region = region_overlapping(start, 1);
    REQUIRE(region && region->start == start, INVALID_VALUE);
    enum region_kind kind = region->kind;
    REQUIRE(pinned ? kind == REGION_PINNED
                   : kind == REGION_DEVICE || kind == REGION_MANAGED || kind == REGION_POOL,
            INVALID_VALUE);
    if (kind != REGION_POOL)
        engine_wait_for_context(region->object.context);
    heap_free(region);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | RELEASES);
    if (address)
        TRY(free_at(address, false));
    return call.injected;
}

CUresult cuMemFreeHost(void *pointer) {
    DRIVER_CALL(UNSAFE_IN_CAPTURE | RELEASES);
    if (pointer)
        TRY(free_at((uintptr_t)pointer, true));
    return call.injected;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    DRIVER_CALL(NEEDS_CONTEXT);
    REQUIRE(available && total, INVALID_VALUE);
    *available = device_bytes_free(context_current()->device);
    *total = (size_t)settings.memory_mb << 20;
    return CUDA_SUCCESS;
}
