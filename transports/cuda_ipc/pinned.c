/* Shares, places and pins host memory. */
#include "pinned.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/numbers.h"
#include "device/cuda/device.h"
#include "device/host/memfd.h"

/* The policy stays with the memory, whichever rank first touches it. Where it is refused, as in
   many containers, the memory only lies further away. */
static void place_near(const struct gpu *gpu, char *start, size_t bytes) {
    /* CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, which CUDA has from 12.2 on. */
    const CUdevice_attribute host_numa_id = (CUdevice_attribute)134;
    int node;
    if (cu.DeviceGetAttribute(&node, host_numa_id, gpu->handle) == CUDA_SUCCESS && node >= 0 &&
        node < 64)
        syscall(SYS_mbind, start, bytes, MPOL_PREFERRED, &(uint64_t){UINT64_C(1) << node}, 65UL,
                0U);
}

/* Systems that limit or forbid pinning give all kinds of errors, and another route may work. */
static tutti_status pin(struct pinned *pinned, void *mapped) {
    tutti_status status;
    CUdeviceptr on_gpu;
    TRY(CU(MemHostRegister, mapped, pinned->bytes, CU_MEMHOSTREGISTER_DEVICEMAP));
    pinned->on_host = mapped;
    TRY(CU(MemHostGetDevicePointer, &on_gpu, mapped, 0));
    pinned->on_gpu = (char *)on_gpu;
done:
    return status == TUTTI_OK ? TUTTI_OK
                              : FAIL(TUTTI_ERR_UNSUPPORTED, "its GPU cannot map host memory: %s",
                                     tutti_last_error());
}

tutti_status pinned_open(struct pinned *pinned, struct oob *oob, struct device *device,
                         size_t part_bytes) {
    tutti_status status;
    int descriptor = -1;
    void *mapped = NULL;
    size_t stride = round_up(part_bytes, (size_t)sysconf(_SC_PAGESIZE));
    *pinned = (struct pinned){.stride = stride, .bytes = stride * (size_t)oob->local_size};
    TRY(oob_node_vote(oob,
                      oob->local_rank == 0 ? memfd_open(pinned->bytes, &descriptor) : TUTTI_OK));
    TRY(oob_node_share_fd(oob, 0, &descriptor));
    if ((status = memfd_map(descriptor, pinned->bytes, &mapped)) == TUTTI_OK)
        place_near(cuda_device_of(device)->gpu, (char *)mapped + (size_t)oob->local_rank * stride,
                   stride);
    /* Pinning touches every part, so all must have been placed. */
    TRY(oob_node_vote(oob, status));
    TRY(oob_node_vote(oob, pin(pinned, mapped)));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (mapped && !pinned->on_host)
        munmap(mapped, pinned->bytes);
    if (status != TUTTI_OK)
        pinned_close(pinned, device);
    return status;
}

void pinned_close(struct pinned *pinned, struct device *device) {
    if (pinned->on_host)
        gpu_retire_mapping(cuda_device_of(device)->gpu, pinned->on_host, pinned->bytes);
    *pinned = (struct pinned){0};
}
