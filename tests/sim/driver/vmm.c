/* Virtual memory management. Each allocation is a memfd, which is also its shareable handle. */
#include "vmm.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"
#include "multicast.h"
#include "report.h"

struct allocation {
    struct object object;
    struct physical *physical;
};

CUmemGenericAllocationHandle vmm_create_handle(int file, const struct label *label, bool imported) {
    struct allocation *allocation = object_create(sizeof *allocation, OBJECT_ALLOCATION, NULL);
    allocation->physical = allocate(sizeof *allocation->physical);
    *allocation->physical =
        (struct physical){file,
                          1,
                          imported,
                          device_of_gpu(label->gpu),
                          .label = *label,
                          .multicast = label->team_size ? multicast_open(file) : NULL};
    return (uintptr_t)allocation->object.handle;
}

static struct allocation *find_allocation(CUmemGenericAllocationHandle handle) {
    return object_find((void *)handle, OBJECT_ALLOCATION);
}

struct physical *vmm_find(CUmemGenericAllocationHandle handle) {
    const struct allocation *allocation = find_allocation(handle);
    return allocation ? allocation->physical : NULL;
}

void vmm_release(struct physical *physical) {
    if (--physical->references > 0)
        return;
    if (physical->multicast)
        multicast_close(physical->multicast);
    else if (!physical->imported)
        device_memory_return(physical->device, physical->label.size);
    close(physical->file);
    free(physical);
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
    REQUIRE(settings.vmm, NOT_SUPPORTED);
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE(device_exists(properties->location.id), INVALID_DEVICE);
    REQUIRE(properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(granularity && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE);
    TRY(check_properties(properties));
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    DRIVER_CALL(ALLOCATES);
    REQUIRE(handle && size > 0 && size % GRANULARITY == 0 && flags == 0, INVALID_VALUE);
    TRY(check_properties(properties));
    CUdevice device = properties->location.id;
    TRY(device_memory_take(device, size));
    int file = memfd_create(VMM_FILE_NAME, MFD_CLOEXEC);
    if (file < 0)
        device_memory_return(device, size);
    REQUIRE(file >= 0, OUT_OF_MEMORY);
    struct label label = {VMM_FILE_NAME, settings.gpu_of_device[device], size,
                          properties->requestedHandleTypes, 0};
    if (write(file, &label, sizeof label) != sizeof label)
        fatal("cannot label simulated memory");
    write_garbage(file, PAGE_BYTES, size);
    *handle = vmm_create_handle(file, &label, false);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
    DRIVER_CALL(NO_RULES);
    const struct physical *physical = vmm_find(handle);
    REQUIRE(properties && physical && !physical->multicast, INVALID_VALUE);
    *properties =
        (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .requestedHandleTypes = physical->label.handle_types,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, physical->device}};
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    DRIVER_CALL(RELEASES);
    struct allocation *allocation = find_allocation(handle);
    REQUIRE(allocation, INVALID_VALUE);
    vmm_release(allocation->physical);
    object_destroy(&allocation->object);
    return call.injected;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    DRIVER_CALL(NO_RULES);
    const struct allocation *allocation = find_allocation(handle);
    REQUIRE(shareable && allocation && flags == 0, INVALID_VALUE);
    REQUIRE(type != 0 && type == allocation->physical->label.handle_types, INVALID_VALUE);
    int file = fcntl(allocation->physical->file, F_DUPFD_CLOEXEC, 0);
    REQUIRE(file >= 0, OPERATING_SYSTEM);
    *(int *)shareable = file;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, INVALID_VALUE);
    int theirs = (int)(uintptr_t)shareable;
    struct label label;
    REQUIRE(pread(theirs, &label, sizeof label, 0) == sizeof label, INVALID_VALUE);
    REQUIRE(memcmp(label.magic, VMM_FILE_NAME, sizeof label.magic) == 0, INVALID_VALUE);
    REQUIRE(label.team_size || settings.map_hidden || device_exists(device_of_gpu(label.gpu)),
            INVALID_DEVICE);
    int file = fcntl(theirs, F_DUPFD_CLOEXEC, 0);
    REQUIRE(file >= 0, OPERATING_SYSTEM);
    *handle = vmm_create_handle(file, &label, true);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    DRIVER_CALL(ALLOCATES);
    REQUIRE(settings.vmm, NOT_SUPPORTED);
    REQUIRE(address && size > 0 && size % GRANULARITY == 0 && flags == 0, INVALID_VALUE);
    REQUIRE((alignment & (alignment - 1)) == 0 && hint % PAGE_BYTES == 0, INVALID_VALUE);
    uintptr_t start = arena_find_room(size, alignment > GRANULARITY ? alignment : GRANULARITY);
    REQUIRE(start, OUT_OF_MEMORY);
    *address = region_create(REGION_RESERVATION, start, size, NULL)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    DRIVER_CALL(RELEASES);
    struct region *reservation = region_starting(address, REGION_RESERVATION);
    REQUIRE(reservation && reservation->size == size, INVALID_VALUE);
    REQUIRE(!region_overlapping(address, size), INVALID_VALUE);
    region_destroy(reservation);
    return call.injected;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    DRIVER_CALL(NO_RULES);
    const struct allocation *allocation = find_allocation(handle);
    const struct region *reservation = reservation_at(address);
    REQUIRE(allocation && flags == 0, INVALID_VALUE);
    REQUIRE(size > 0 && size % GRANULARITY == 0 && address % GRANULARITY == 0, INVALID_VALUE);
    REQUIRE(reservation && size <= reservation->start + reservation->size - address, INVALID_VALUE);
    REQUIRE(!region_overlapping(address, size), INVALID_VALUE);
    struct physical *physical = allocation->physical;
    REQUIRE(offset == 0 && size == physical->label.size, NOT_SUPPORTED);
    if (physical->multicast)
        multicast_await_team(physical);
    struct region *mapping = region_create(REGION_MAPPING, address, size, NULL);
    mapping->device = physical->device;
    mapping->physical = physical;
    physical->references++;
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(uintptr_t start, size_t size) {
    size_t covered = 0;
    const struct region *mapping;
    while (covered < size && (mapping = region_starting(start + covered, REGION_MAPPING)))
        covered += mapping->size;
    return size > 0 && covered == size;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    DRIVER_CALL(RELEASES);
    REQUIRE(is_whole_mappings(address, size), INVALID_VALUE);
    struct region *mapping;
    while ((mapping = region_overlapping(address, size))) {
        vmm_release(mapping->physical);
        region_destroy(mapping);
    }
    return call.injected;
}

/* Its pages stay closed, so that every access but a multimem one faults. */
static CUresult set_multicast_access(struct region *mapping, const CUmemAccessDesc *grant) {
    CUdevice device = grant->location.id;
    REQUIRE(device_exists(device) && multicast_has_member(mapping->physical, device),
            INVALID_DEVICE);
    REQUIRE(grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, NOT_SUPPORTED);
    mapping->switch_users |= 1U << device;
    return CUDA_SUCCESS;
}

/* A GPU keeps its peers until the process ends. */
static CUresult connect_gpus(int gpu, int owner) {
    static unsigned peers[MAX_GPUS];
    const unsigned wanted = peers[gpu] | (unsigned)(owner != gpu) << owner;
    REQUIRE(settings.reaches[gpu][owner], INVALID_DEVICE);
    REQUIRE(__builtin_popcount(wanted) <= settings.peer_limit, TOO_MANY_PEERS);
    peers[gpu] = wanted;
    return CUDA_SUCCESS;
}

static CUresult set_access(struct region *mapping, const CUmemAccessDesc *grant) {
    CUdevice device = grant->location.id;
    REQUIRE(grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    if (mapping->physical->multicast)
        return set_multicast_access(mapping, grant);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    TRY(connect_gpus(settings.gpu_of_device[device], mapping->physical->label.gpu));
    bool writes = grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    bool reads = writes || grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READ;
    REQUIRE(reads || grant->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE, INVALID_VALUE);
    struct access access = mapping->access;
    if (!access.readers)
        region_map(mapping, mapping->physical->file, PAGE_BYTES,
                   mapping->physical->imported ? sharing_for(device, mapping->device)
                                               : OWN_SHARING);
    access.readers = (access.readers & ~(1 << device)) | reads << device;
    access.writers = (access.writers & ~(1 << device)) | writes << device;
    region_grant(mapping, access);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                        size_t count) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(grants && count > 0 && is_whole_mappings(address, size), INVALID_VALUE);
    for (size_t done = 0; done < size;) {
        struct region *mapping = region_starting(address + done, REGION_MAPPING);
        for (size_t i = 0; i < count; i++)
            TRY(set_access(mapping, &grants[i]));
        done += mapping->size;
    }
    return CUDA_SUCCESS;
}

CUmemAllocationHandleType vmm_handle_types(const struct region *mapping) {
    return mapping->physical->label.handle_types;
}

/* With every handle and mapping gone, any such descriptor is the caller's. */
int vmm_report_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return 0;
    int leaks = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            strstr(target, VMM_FILE_NAME)) {
            report("leaked descriptor %s from cuMemExportToShareableHandle", entry->d_name);
            leaks++;
        }
    }
    closedir(folder);
    return leaks;
}
