/* The driver's functions for multicast objects. */
#include "multicast.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "call.h"
#include "cusim.h"
#include "report.h"

enum { RECOMMENDED_GRANULARITY = 512 << 20, TEAM_POLL_US = 500 };

static long bindings_on[MAX_GPUS];

struct multicast *multicast_open(int file) {
    struct multicast *multicast = allocate(sizeof *multicast);
    multicast->team =
        mmap(NULL, sizeof(struct team), PROT_READ | PROT_WRITE, MAP_SHARED, file, PAGE_BYTES);
    if (multicast->team == MAP_FAILED)
        fatal("cannot map a multicast object");
    return multicast;
}

void multicast_close(struct multicast *multicast) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        for (int index = 0; index < MAX_BOUND_RANGES; index++)
            if (multicast->views[gpu][index].memory)
                munmap(multicast->views[gpu][index].memory, multicast->views[gpu][index].size);
    munmap(multicast->team, sizeof(struct team));
    free(multicast);
}

static bool is_complete(const struct physical *object, unsigned members) {
    return (unsigned)__builtin_popcount(members) == object->label.team_size;
}

static void pause_unlocked(void) {
    pthread_mutex_unlock(&driver_lock);
    usleep(TEAM_POLL_US);
    pthread_mutex_lock(&driver_lock);
}

static void hang_if_asked(void) {
    while (settings.hang_prefix &&
           strncmp(call_name(), settings.hang_prefix, strlen(settings.hang_prefix)) == 0)
        pause_unlocked();
}

void cusim_hang_multicast(const char *prefix) {
    pthread_mutex_lock(&driver_lock);
    settings.hang_prefix = prefix;
    pthread_mutex_unlock(&driver_lock);
}

void multicast_await_team(const struct physical *object) {
    hang_if_asked();
    while (!is_complete(object, object->multicast->team->members))
        pause_unlocked();
}

bool multicast_has_member(const struct physical *object, CUdevice device) {
    return object->multicast->team->members >> settings.gpu_of_device[device] & 1;
}

static CUresult check_properties(const CUmulticastObjectProp *properties) {
    REQUIRE(settings.multicast >= MULTICAST_ON, NOT_SUPPORTED);
    REQUIRE(properties && properties->flags == 0, INVALID_VALUE);
    REQUIRE(properties->numDevices >= 1 && properties->numDevices <= settings.gpus, INVALID_VALUE);
    REQUIRE(properties->handleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags option) {
    DRIVER_CALL(NO_RULES);
    TRY(check_properties(properties));
    REQUIRE(granularity && option <= CU_MULTICAST_GRANULARITY_RECOMMENDED, INVALID_VALUE);
    *granularity =
        option == CU_MULTICAST_GRANULARITY_MINIMUM ? GRANULARITY : RECOMMENDED_GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle,
                           const CUmulticastObjectProp *properties) {
    DRIVER_CALL(ALLOCATES);
    TRY(check_properties(properties));
    REQUIRE(handle && properties->size > 0 && properties->size % GRANULARITY == 0, INVALID_VALUE);
    hang_if_asked();
    int file = memfd_create(VMM_FILE_NAME, MFD_CLOEXEC);
    REQUIRE(file >= 0, OUT_OF_MEMORY);
    struct label label = {VMM_FILE_NAME, -1, properties->size,
                          (CUmemAllocationHandleType)properties->handleTypes,
                          properties->numDevices};
    if (write(file, &label, sizeof label) != sizeof label ||
        ftruncate(file, PAGE_BYTES + sizeof(struct team)) != 0)
        fatal("cannot label a multicast object");
    *handle = vmm_create_handle(file, &label, false);
    return CUDA_SUCCESS;
}

static CUresult find_object(CUmemGenericAllocationHandle handle, struct physical **object) {
    REQUIRE(settings.multicast >= MULTICAST_ON, NOT_SUPPORTED);
    *object = vmm_find(handle);
    REQUIRE(*object && (*object)->multicast, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice device) {
    DRIVER_CALL(ALLOCATES);
    struct physical *object;
    TRY(find_object(handle, &object));
    REQUIRE(device_exists(device), INVALID_DEVICE);
    hang_if_asked();
    atomic_uint *members = &object->multicast->team->members;
    unsigned seen = *members, joining = 1U << settings.gpu_of_device[device];
    do
        REQUIRE(!(seen & joining) && !is_complete(object, seen), INVALID_VALUE);
    while (!atomic_compare_exchange_weak(members, &seen, seen | joining));
    return CUDA_SUCCESS;
}

static struct bound_range *bound_ranges_of(const struct physical *object, CUdevice device) {
    return object->multicast->team->bound_ranges[settings.gpu_of_device[device]];
}

static struct bound_range *bound_range_overlapping(struct bound_range *bound_ranges, size_t offset,
                                                   size_t size) {
    for (struct bound_range *bound_range = bound_ranges;
         bound_range < bound_ranges + MAX_BOUND_RANGES; bound_range++)
        if (bound_range->serial && bound_range->offset < offset + size &&
            offset < bound_range->offset + bound_range->size)
            return bound_range;
    return NULL;
}

static bool is_range_of(const struct physical *physical, size_t offset, size_t size) {
    return size > 0 && (offset | size) % GRANULARITY == 0 && offset <= physical->label.size &&
           size <= physical->label.size - offset;
}

static CUresult add_bound_range(struct physical *object, size_t offset, struct physical *memory,
                                size_t memory_offset, size_t size) {
    REQUIRE(multicast_has_member(object, memory->device), INVALID_DEVICE);
    REQUIRE(settings.multicast != MULTICAST_NO_MANAGER, SYSTEM_NOT_READY);
    REQUIRE(bindings_on[memory->device] < settings.multicast_slots, OUT_OF_MEMORY);
    struct bound_range *bound_ranges = bound_ranges_of(object, memory->device),
                       *bound_range = bound_ranges;
    REQUIRE(!bound_range_overlapping(bound_ranges, offset, size), INVALID_VALUE);
    while (bound_range->serial)
        REQUIRE(++bound_range < bound_ranges + MAX_BOUND_RANGES, OUT_OF_MEMORY);

    bound_range->binding = object_create(sizeof *bound_range->binding, OBJECT_BINDING, NULL);
    bound_range->binding->multicast = object;
    bound_range->binding->memory = memory;
    object->references++;
    memory->references++;
    bindings_on[memory->device]++;
    bound_range->offset = offset;
    bound_range->size = size;
    bound_range->memory_offset = memory_offset;
    bound_range->binder = getpid();
    snprintf(bound_range->path, sizeof bound_range->path, "/proc/%d/fd/%d",
             (int)bound_range->binder, memory->file);
    bound_range->serial = ++object->multicast->team->serials;
    return CUDA_SUCCESS;
}

/* The memory may be freed during the wait. */
static CUresult bind_memory(struct physical *object, size_t offset, struct physical *memory,
                            size_t memory_offset, size_t size) {
    REQUIRE(memory && !memory->multicast, INVALID_VALUE);
    REQUIRE(is_range_of(object, offset, size) && is_range_of(memory, memory_offset, size),
            INVALID_VALUE);
    REQUIRE(memory->label.handle_types || !object->label.handle_types, INVALID_VALUE);
    memory->references++;
    multicast_await_team(object);
    CUresult result = add_bound_range(object, offset, memory, memory_offset, size);
    vmm_release(memory);
    return result;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, size_t offset,
                            CUmemGenericAllocationHandle memory, size_t memory_offset, size_t size,
                            unsigned long long flags) {
    DRIVER_CALL(ALLOCATES);
    struct physical *object;
    TRY(find_object(handle, &object));
    REQUIRE(flags == 0, INVALID_VALUE);
    return bind_memory(object, offset, vmm_find(memory), memory_offset, size);
}

CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle handle, size_t offset,
                             CUdeviceptr address, size_t size, unsigned long long flags) {
    DRIVER_CALL(ALLOCATES);
    struct physical *object;
    TRY(find_object(handle, &object));
    const struct region *mapping = region_overlapping(address, 1);
    REQUIRE(flags == 0 && mapping && mapping->kind == REGION_MAPPING, INVALID_VALUE);
    return bind_memory(object, offset, mapping->physical, address - mapping->start, size);
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice device, size_t offset,
                           size_t size) {
    DRIVER_CALL(RELEASES);
    struct physical *object;
    TRY(find_object(handle, &object));
    REQUIRE(device_exists(device) && is_range_of(object, offset, size), INVALID_VALUE);
    hang_if_asked();
    struct bound_range *bound_range =
        bound_range_overlapping(bound_ranges_of(object, device), offset, size);
    if (!bound_range || bound_range->offset != offset || bound_range->size != size ||
        bound_range->binder != getpid())
        fatal("cuMulticastUnbind was not given the offset and size of one of this process's binds");
    struct binding *binding = bound_range->binding;
    bound_range->serial = 0;
    bindings_on[device]--;
    vmm_release(binding->memory);
    vmm_release(binding->multicast);
    object_destroy(&binding->object);
    return call.injected;
}
