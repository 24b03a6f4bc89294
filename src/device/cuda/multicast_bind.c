/* Multicast objects: binding memory, and mapping. */
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/multicast.h"

static const char MEMORY_RULE[] =
    "the memory must be on an added GPU, shareable by file descriptor and long enough, and its "
    "range of the object must be free";

/* `start` is the memory's offset or address. */
static tutti_status check_range(const tutti_multicast *object, size_t offset, uintptr_t start,
                                size_t bytes) {
    if (offset % object->minimum != 0 || start % object->minimum != 0)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "a bind's offsets and address must be multiples of %zu, but one is %#zx",
                    object->minimum, offset % object->minimum != 0 ? offset : (size_t)start);
    if (bytes == 0 || bytes % object->minimum != 0)
        return FAIL(TUTTI_ERR_LENGTH,
                    "a bind cannot have %zu bytes: it takes a positive multiple of %zu", bytes,
                    object->minimum);
    if (offset > object->bytes || bytes > object->bytes - offset)
        return FAIL(TUTTI_ERR_LENGTH,
                    "a bind of %zu bytes at offset %zu passes the end of an object of %zu", bytes,
                    offset, object->bytes);
    return TUTTI_OK;
}

/* The record comes first, so that nothing can fail after the bind. */
static tutti_status bind_range(tutti_multicast *object, const struct multicast_request *request) {
    tutti_status status;
    struct multicast_binding *binding = malloc(sizeof *binding);
    if (!binding)
        return error_from_errno("record a bind");
    *binding = (struct multicast_binding){request->device, .offset = request->offset,
                                          .bytes = request->bytes};
    TRY(CU(DeviceGet, &binding->handle, request->device));
    if (request->memory)
        TRY(MULTICAST_CU(MEMORY_RULE, MulticastBindMem, object->handle, request->offset,
                         request->memory, request->start, request->bytes, 0));
    else
        TRY(MULTICAST_CU(MEMORY_RULE, MulticastBindAddr, object->handle, request->offset,
                         request->start, request->bytes, 0));
    pthread_mutex_lock(&object->bindings_lock);
    binding->next = object->bindings;
    object->bindings = binding;
    pthread_mutex_unlock(&object->bindings_lock);
    return TUTTI_OK;
done:
    free(binding);
    return status;
}

static const char BIND[] = "bind memory to a multicast object";

tutti_status tutti_multicast_bind_memory(tutti_multicast *object, size_t offset, uint64_t memory,
                                         size_t memory_offset, size_t bytes) {
    tutti_status status;
    CUmemAllocationProp properties;
    TRY(multicast_check_object(object, __func__));
    TRY(check_range(object, offset, memory_offset, bytes));
    if (!memory)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: memory is 0", __func__);
    TRY(MULTICAST_CU("the handle must come from cuMemCreate", MemGetAllocationPropertiesFromHandle,
                     &properties, memory));
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "%s: the memory is not on a GPU", __func__);
    TRY(multicast_run(object, (struct multicast_request){bind_range, BIND, properties.location.id,
                                                         offset, bytes, memory, memory_offset}));
done:
    return status;
}

static tutti_status find_owner(void *address, int *device) {
    unsigned type = 0;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&type, device};
    tutti_status status =
        CU(PointerGetAttributes, COUNT_OF(names), names, values, (CUdeviceptr)address);
    if (status == TUTTI_OK && type != CU_MEMORYTYPE_DEVICE)
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "%p is not GPU memory, so it cannot be bound",
                    address);
    return status;
}

tutti_status tutti_multicast_bind_address(tutti_multicast *object, size_t offset, void *address,
                                          size_t bytes) {
    tutti_status status;
    int device;
    TRY(multicast_check_object(object, __func__));
    if (!address)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: address is NULL", __func__);
    TRY(find_owner(address, &device));
    TRY(check_range(object, offset, (uintptr_t)address, bytes));
    TRY(multicast_run(object, (struct multicast_request){bind_range, BIND, device, offset, bytes,
                                                         .start = (uintptr_t)address}));
done:
    return status;
}

static tutti_status unbind_range(tutti_multicast *object, const struct multicast_request *request) {
    tutti_status status;
    int device = request->device;
    size_t offset = request->offset, bytes = request->bytes;
    pthread_mutex_lock(&object->bindings_lock);
    struct multicast_binding **link = &object->bindings;
    while (*link &&
           ((*link)->device != device || (*link)->offset != offset || (*link)->bytes != bytes))
        link = &(*link)->next;
    struct multicast_binding *binding = *link;
    /* The driver does not check this. */
    TRY(binding ? TUTTI_OK
                : FAIL(TUTTI_ERR_ARGUMENT,
                       "GPU %d has no bind of exactly %zu bytes at offset %zu to undo", device,
                       bytes, offset));
    TRY(CU(MulticastUnbind, object->handle, binding->handle, offset, bytes));
    *link = binding->next;
    free(binding);
done:
    pthread_mutex_unlock(&object->bindings_lock);
    return status;
}

tutti_status tutti_multicast_unbind(tutti_multicast *object, int device, size_t offset,
                                    size_t bytes) {
    const struct multicast_request request = {unbind_range, "unbind memory from a multicast object",
                                              device, offset, .bytes = bytes};
    tutti_status status = multicast_check_object(object, __func__);
    return status == TUTTI_OK ? multicast_run(object, request) : status;
}

static tutti_status map_whole(tutti_multicast *object) {
    CUdeviceptr address;
    tutti_status status = CU(MemAddressReserve, &address, object->bytes, object->recommended, 0, 0);
    if (status != TUTTI_OK)
        return status;
    status = MULTICAST_CU("an import must give the size that the object was created with", MemMap,
                          address, object->bytes, 0, object->handle, 0);
    if (status == TUTTI_OK)
        object->address = address;
    else
        cu.MemAddressFree(address, object->bytes);
    return status;
}

static tutti_status map_for_device(tutti_multicast *object,
                                   const struct multicast_request *request) {
    tutti_status status;
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = request->device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    pthread_mutex_lock(&object->mapping_lock);
    if (!object->address)
        TRY(map_whole(object));
    TRY(MULTICAST_CU("the GPU must have been added", MemSetAccess, object->address, object->bytes,
                     &access, 1));
done:
    pthread_mutex_unlock(&object->mapping_lock);
    return status;
}

tutti_status tutti_multicast_map(tutti_multicast *object, int device, void **address) {
    tutti_status status;
    if (address)
        *address = NULL;
    TRY(multicast_check_object(object, __func__));
    if (!address)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: address is NULL", __func__);
    TRY(tutti_multicast_query(device));
    TRY(multicast_run(object, (struct multicast_request){map_for_device, "map a multicast object",
                                                         .device = device}));
    *address = (void *)object->address;
done:
    return status;
}
