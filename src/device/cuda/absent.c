/* Stubs for the CUDA device in a build without CUDA. */
#include "base/error.h"
#include "device/local.h"
#include "device/pointer_device.h"

int pointer_device(const void *pointer) {
    return TUTTI_HOST;
}

static tutti_status refuse(void) {
    return FAIL(TUTTI_ERR_NO_DEVICE, "this build of Tutti has no CUDA support; use TUTTI_HOST, or "
                                     "build it with -Dcuda=enabled");
}

tutti_status cuda_device_open(int ordinal, int local_rank, struct device **opened) {
    return refuse();
}

tutti_status cuda_device_query(int ordinal, tutti_device_info *info) {
    return refuse();
}

tutti_status cuda_device_link(int ordinal, int peer, tutti_link *kind) {
    return refuse();
}

tutti_status cuda_device_count(int *count) {
    *count = 0;
    return refuse();
}

tutti_status cuda_device_current(int *ordinal) {
    return cuda_device_count(ordinal);
}

tutti_status cuda_enable_peer_access(struct device *device, struct device *peer) {
    return refuse();
}

tutti_status cuda_local_open(struct device *device, const struct local_needs *needs,
                             struct local **opened) {
    return cuda_device_open(0, 0, &device);
}
