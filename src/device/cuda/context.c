/* The current GPU, and peer access between GPUs. */
#include "base/error.h"
#include "device/cuda/work.h"

tutti_status cuda_device_current(int *ordinal) {
    tutti_status status;
    int visible;
    CUcontext context;
    CUdevice current, candidate;
    *ordinal = 0;
    TRY(cuda_device_count(&visible));
    TRY(CU(CtxGetCurrent, &context));
    if (!context)
        return TUTTI_OK;
    TRY(CU(CtxGetDevice, &current));
    for (; *ordinal < visible; ++*ordinal) {
        TRY(CU(DeviceGet, &candidate, *ordinal));
        if (candidate == current)
            return TUTTI_OK;
    }
    status = FAIL(TUTTI_ERR_NO_DEVICE, "the current context's GPU has no ordinal");
done:
    return status;
}

tutti_status cuda_enable_peer_access(struct device *device, struct device *peer) {
    const struct gpu *other = cuda_device_of(peer)->gpu;
    int is_possible;
    IN_CONTEXT(device);
    tutti_status status =
        CU(DeviceCanAccessPeer, &is_possible, cuda_device_of(device)->gpu->handle, other->handle);
    if (status != TUTTI_OK)
        return status;
    if (!is_possible)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s cannot access %s", device->name, peer->name);
    CUresult result = cu.CtxEnablePeerAccess(other->context, 0);
    if (result == CUDA_ERROR_TOO_MANY_PEERS)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s has too many peers already", device->name);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? TUTTI_OK
               : driver_check(result, "cuCtxEnablePeerAccess");
}
