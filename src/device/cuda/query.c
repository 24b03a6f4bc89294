/* What the driver says of the GPUs, without a context. */
#include <string.h>

#include "base/error.h"
#include "device/cuda/device.h"

tutti_status cuda_device_count(int *count) {
    tutti_status status;
    TRY(driver_load());
    TRY(CU(DeviceGetCount, count));
    if (*count == 0)
        return FAIL(TUTTI_ERR_NO_DEVICE, "no GPU is visible; check CUDA_VISIBLE_DEVICES");
done:
    return status;
}

tutti_status cuda_choose_ordinal(int *ordinal, int local_rank) {
    tutti_status status;
    int visible;
    TRY(cuda_device_count(&visible));
    if (*ordinal == TUTTI_ANY_GPU)
        *ordinal = local_rank % visible;
    if (*ordinal >= visible)
        return FAIL(TUTTI_ERR_NO_DEVICE,
                    "device %d does not exist: %d %s visible; check CUDA_VISIBLE_DEVICES", *ordinal,
                    visible, visible == 1 ? "GPU is" : "GPUs are");
done:
    return status;
}

tutti_status cuda_device_query(int ordinal, tutti_device_info *info) {
    tutti_status status;
    CUdevice gpu;
    CUuuid uuid;
    TRY(cuda_choose_ordinal(&ordinal, 0));
    TRY(CU(DeviceGet, &gpu, ordinal));
    TRY(CU(DeviceGetName, info->name, sizeof info->name, gpu));
    TRY(CU(DeviceGetUuid, &uuid, gpu));
    memcpy(info->uuid, uuid.bytes, sizeof info->uuid);
    TRY(CU(DeviceGetAttribute, &info->compute_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
           gpu));
    TRY(CU(DeviceGetAttribute, &info->compute_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
           gpu));
    TRY(CU(DeviceTotalMem, &info->total_bytes, gpu));
done:
    return status;
}
