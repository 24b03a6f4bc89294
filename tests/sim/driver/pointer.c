/* What a pointer is, and the registration of host memory. */
#include "memory.h"

#include "call.h"
#include "engine.h"
#include "report.h"

static CUmemorytype memory_type(const struct region *region) {
    return region_is_host(region) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* Memory that the driver does not know has no region, and gets the null values. */
static void get_attribute(void *value, CUpointer_attribute attribute, uintptr_t address) {
    static const struct region unknown = {.kind = REGION_DYING, .device = CU_DEVICE_INVALID};
    const struct region *found = region_overlapping(address, 1);
    if (found && found->kind == REGION_GRAPH)
        found = NULL;
    const struct region *region = found ? found : &unknown;
    bool is_mapping = region->kind == REGION_MAPPING, is_managed = region->kind == REGION_MANAGED;
    const struct region *range = is_mapping ? reservation_at(address) : region;
    unsigned askers = context_current() ? 1U << context_current()->device : ALL_DEVICES;
#define ANSWER(name, type, answer)                                                                 \
    case CU_POINTER_ATTRIBUTE_##name: *(type *)value = (type)(answer); break
    switch (attribute) {
        ANSWER(CONTEXT, CUcontext, region->object.context);
        ANSWER(MEMORY_TYPE, unsigned, found ? memory_type(region) : 0);
        ANSWER(DEVICE_POINTER, CUdeviceptr, region->access.readers & askers ? address : 0);
        ANSWER(HOST_POINTER, void *, region_is_host(region) || is_managed ? address : 0);
        ANSWER(BUFFER_ID, unsigned long long, (uintptr_t)region->object.handle);
        ANSWER(IS_MANAGED, unsigned, is_managed);
        ANSWER(DEVICE_ORDINAL, int, region->device);
        ANSWER(IS_LEGACY_CUDA_IPC_CAPABLE, unsigned, region->kind == REGION_DEVICE);
        ANSWER(RANGE_START_ADDR, CUdeviceptr, range->start);
        ANSWER(RANGE_SIZE, size_t, range->size);
        ANSWER(MAPPED, unsigned, found != NULL);
        ANSWER(ALLOWED_HANDLE_TYPES, unsigned, is_mapping ? vmm_handle_types(region) : 0);
        ANSWER(MEMPOOL_HANDLE, CUmemoryPool, region->pool);
    default: fatal("pointer attribute %d is not simulated", attribute);
    }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(count > 0 && attributes && values, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(values[i], INVALID_VALUE);
        get_attribute(values[i], attributes[i], address);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(value && region_overlapping(address, 1), INVALID_VALUE);
    get_attribute(value, attribute, address);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const struct region *region = region_overlapping(address, 1);
    REQUIRE(region, NOT_FOUND);
    if (start)
        *start = region->start;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | ALLOCATES);
    uintptr_t start = (uintptr_t)pointer;
    REQUIRE(pointer && size > 0 && !arena_contains(start), INVALID_VALUE);
    REQUIRE(flags < 2 * CU_MEMHOSTREGISTER_DEVICEMAP, NOT_SUPPORTED);
    REQUIRE(!region_overlapping(start, size), HOST_MEMORY_ALREADY_REGISTERED);
    struct region *region = region_create(REGION_REGISTERED, start, size, context_current());
    region->access = (struct access){ALL_DEVICES, ALL_DEVICES};
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer) {
    DRIVER_CALL(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | RELEASES);
    struct region *region = region_starting((uintptr_t)pointer, REGION_REGISTERED);
    REQUIRE(region, HOST_MEMORY_NOT_REGISTERED);
    engine_wait_for_context(region->object.context);
    region_destroy(region);
    return call.injected;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const struct region *region = region_overlapping((uintptr_t)pointer, 1);
    REQUIRE(address && flags == 0 && region && region_is_host(region), INVALID_VALUE);
    *address = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}
