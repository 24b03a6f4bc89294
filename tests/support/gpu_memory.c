/* The kinds of memory that the CUDA driver offers. */
#include "support/gpu_driver.h"

static void *plain_allocate(size_t bytes) {
    CUdeviceptr address = 0;
    GPU(cuMemAlloc(&address, bytes));
    return (void *)address;
}

static void *managed_allocate(size_t bytes) {
    CUdeviceptr address = 0;
    GPU(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    return (void *)address;
}

static void plain_release(void *address, size_t bytes) {
    GPU(cuMemFree((CUdeviceptr)address));
}

static void *pool_allocate(size_t bytes) {
    CUdeviceptr address = 0;
    GPU(cuMemAllocAsync(&address, bytes, gpu.copies));
    GPU(cuStreamSynchronize(gpu.copies));
    return (void *)address;
}

static void pool_release(void *address, size_t bytes) {
    GPU(cuMemFreeAsync((CUdeviceptr)address, gpu.copies));
    GPU(cuStreamSynchronize(gpu.copies));
}

static void *pinned_allocate(size_t bytes) {
    void *address = NULL;
    GPU(cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    return address;
}

static void pinned_release(void *address, size_t bytes) {
    GPU(cuMemFreeHost(address));
}

static CUmemAllocationProp on_this_gpu(void) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
}

static size_t granule_bytes(void) {
    const CUmemAllocationProp properties = on_this_gpu();
    size_t bytes = 1;
    GPU(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return bytes;
}

/* Each granule is a mapping of its own, as in an allocator that grows in place: a large buffer
   then spans several. One more granule is reserved, and left unmapped. */
static void *mapped_allocate(size_t bytes) {
    const CUmemAllocationProp properties = on_this_gpu();
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const size_t granule = granule_bytes(), usable = round_up(bytes, granule);
    CUdeviceptr start = 0;
    GPU(cuMemAddressReserve(&start, usable + granule, 0, 0, 0));
    for (size_t offset = 0; offset < usable; offset += granule) {
        CUmemGenericAllocationHandle handle = 0;
        GPU(cuMemCreate(&handle, granule, &properties, 0));
        GPU(cuMemMap(start + offset, granule, 0, handle, 0));
        GPU(cuMemRelease(handle));
        GPU(cuMemSetAccess(start + offset, granule, &access, 1));
    }
    return (void *)(start + usable - bytes);
}

static void mapped_release(void *address, size_t bytes) {
    const size_t granule = granule_bytes(), usable = round_up(bytes, granule);
    const CUdeviceptr start = (CUdeviceptr)address + bytes - usable;
    for (size_t offset = 0; offset < usable; offset += granule)
        GPU(cuMemUnmap(start + offset, granule));
    GPU(cuMemAddressFree(start, usable + granule));
}

const struct memory_kind gpu_plain_memory = {"cuMemAlloc", plain_allocate, plain_release, true,
                                             false};
const struct memory_kind gpu_mapped_memory = {"cuMemMap", mapped_allocate, mapped_release, true,
                                              true};
const struct memory_kind gpu_pool_memory = {"pool", pool_allocate, pool_release, true, false};
const struct memory_kind gpu_managed_memory = {"managed", managed_allocate, plain_release, true,
                                               false};
const struct memory_kind gpu_pinned_memory = {"pinned", pinned_allocate, pinned_release, true,
                                              false};
