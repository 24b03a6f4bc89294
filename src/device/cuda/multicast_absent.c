/* Stubs for multicast objects in a build without CUDA. */
#include <tutti/multicast.h>

#include "base/error.h"

static tutti_status refuse(void) {
    return FAIL(TUTTI_ERR_UNSUPPORTED, "multicast needs GPUs, but this build of Tutti has no CUDA "
                                       "support; build it with -Dcuda=enabled");
}

tutti_status tutti_multicast_query(int device) {
    return refuse();
}

tutti_status tutti_multicast_granularity(int devices, size_t bytes, size_t *minimum,
                                         size_t *recommended) {
    return refuse();
}

tutti_status tutti_multicast_create(int devices, size_t bytes, tutti_multicast **object) {
    if (object)
        *object = NULL;
    return refuse();
}

tutti_status tutti_multicast_export(tutti_multicast *object, int *descriptor) {
    if (descriptor)
        *descriptor = -1;
    return refuse();
}

tutti_status tutti_multicast_import(int descriptor, int devices, size_t bytes,
                                    tutti_multicast **object) {
    return tutti_multicast_create(devices, bytes, object);
}

tutti_status tutti_multicast_add_device(tutti_multicast *object, int device) {
    return refuse();
}

tutti_status tutti_multicast_bind_memory(tutti_multicast *object, size_t offset, uint64_t memory,
                                         size_t memory_offset, size_t bytes) {
    return refuse();
}

tutti_status tutti_multicast_bind_address(tutti_multicast *object, size_t offset, void *address,
                                          size_t bytes) {
    return refuse();
}

tutti_status tutti_multicast_map(tutti_multicast *object, int device, void **address) {
    if (address)
        *address = NULL;
    return refuse();
}

tutti_status tutti_multicast_unbind(tutti_multicast *object, int device, size_t offset,
                                    size_t bytes) {
    return refuse();
}

tutti_multicast *tutti_multicast_retain(tutti_multicast *object) {
    return object;
}

void tutti_multicast_release(tutti_multicast *object) {}
