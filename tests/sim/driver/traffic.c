/* The counts behind cusim_traffic_start and _stop. This runs on a kernel thread's small stack. */
#include "traffic.h"

#include "call.h"
#include "memory.h"
#include "sim/cusim.h"

_Static_assert((int)CUSIM_MOST_GPUS == MAX_GPUS, "a count for each GPU");

static _Atomic bool is_counting;
static struct cusim_traffic traffic; /* only the thread that runs kernels adds to it */

void cusim_traffic_start(void) {
    traffic = (struct cusim_traffic){0};
    is_counting = true;
}

struct cusim_traffic cusim_traffic_stop(void) {
    is_counting = false;
    return traffic;
}

/* CU_DEVICE_INVALID for host memory, and for a multicast address. */
static CUdevice owner_of(const void *address) {
    pthread_mutex_lock(&driver_lock);
    const struct region *region = region_overlapping((uintptr_t)address, 1);
    bool is_on_gpu = region && !region_is_host(region) && !region->switch_users;
    CUdevice owner = is_on_gpu ? region->device : CU_DEVICE_INVALID;
    pthread_mutex_unlock(&driver_lock);
    return owner;
}

void traffic_note_access(int device, const void *address, size_t size, enum kernel_access access,
                         unsigned *phase) {
    CUdevice owner = is_counting ? owner_of(address) : CU_DEVICE_INVALID;
    if (owner == CU_DEVICE_INVALID)
        return;
    if (access == KERNEL_LOAD_FLAG)
        *phase += *phase % 2;
    if (owner == device)
        return;
    if (access == KERNEL_STORE_FLAG)
        *phase |= 1;
    bool is_load = access == KERNEL_LOAD_FLAG || access == KERNEL_LOAD_DATA;
    traffic.sent[settings.gpu_of_device[is_load ? owner : device]] += size;
}

void traffic_note_switch(int sending_gpu, size_t size) {
    if (is_counting)
        traffic.sent[sending_gpu] += size;
}

void traffic_note_kernel(unsigned phase) {
    if (is_counting)
        traffic.rounds += (phase + 1) / 2;
}
