/* What the public functions on devices, streams and memory share. */
#ifndef API_DEVICE_H
#define API_DEVICE_H

#include "base/error.h"
#include "device/sync_point.h"

/* Gives `status`, and puts the public function's name before the sentence of a failure. */
static inline tutti_status api_named(const char *function, tutti_status status) {
    return status <= TUTTI_IN_PROGRESS ? status
                                       : FAIL(status, "%s: %s", function, tutti_last_error());
}

#define NAMED(status) api_named(__func__, (status))

static inline tutti_status api_require(const void *pointer, const char *role) {
    return pointer ? TUTTI_OK : FAIL(TUTTI_ERR_ARGUMENT, "%s is NULL", role);
}

/* Refuses memory that the device cannot address, and turns *pointer into its address for it. */
static inline tutti_status api_resolve(struct device *device, void **pointer, size_t bytes,
                                       const char *role) {
    struct device_scope scope;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status != TUTTI_OK)
        return status;
    status = device->ops->resolve(device, pointer, bytes, role, NULL, &(struct known_memory){0});
    device->ops->leave(device, &scope);
    return status;
}

/* device.c. Refuses NULL, and a device that is closed. */
tutti_status api_check_device(const tutti_device *device);
tutti_status api_check_stream(tutti_device *device, tutti_stream stream, struct stream_ref *ref);

#endif
