/* The counts behind cusim_traffic_start and _stop. This runs on a kernel thread's small stack. */
#include "traffic.h"

#include "call.h"
#include "memory.h"
#include "sim/cusim.h"
#include "vmm.h"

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

enum { ON_HOST = -1, IN_SWITCH = -2 };

/* The GPU, or one of those. */
static int place_of(uintptr_t address) {
    pthread_mutex_lock(&driver_lock);
    const struct region *region = region_overlapping(address, 1);
    int place = !region || region_is_host(region) ? ON_HOST
                : region->switch_users            ? IN_SWITCH
                : region->physical                ? region->physical->label.gpu
                                                  : settings.gpu_of_device[region->device];
    pthread_mutex_unlock(&driver_lock);
    return place;
}

static void count(int from, int to, size_t size) {
    if (from == to || from == IN_SWITCH || to == IN_SWITCH)
        return;
    if (from == ON_HOST) {
        traffic.from_host[to] += size;
    } else if (to == ON_HOST) {
        traffic.to_host[from] += size;
    } else {
        traffic.sent[from] += size;
        traffic.between[from][to] += size;
    }
}

void traffic_note_access(int device, const void *address, size_t size, enum kernel_access access,
                         unsigned *phase) {
    if (!is_counting)
        return;
    const int gpu = settings.gpu_of_device[device], place = place_of((uintptr_t)address);
    if (place >= 0 && access == KERNEL_LOAD_FLAG)
        *phase += *phase % 2;
    if (place >= 0 && place != gpu && access == KERNEL_STORE_FLAG)
        *phase |= 1;
    /* How often a wait polls the host depends on timing alone. */
    if (access == KERNEL_LOAD_DATA || (access == KERNEL_LOAD_FLAG && place != ON_HOST))
        count(place, gpu, size);
    else if (access != KERNEL_LOAD_FLAG)
        count(gpu, place, size);
}

void traffic_note_copy(uintptr_t to, uintptr_t from, size_t size) {
    if (is_counting)
        count(place_of(from), place_of(to), size);
}

void traffic_note_switch(int sending_gpu, size_t size) {
    if (is_counting)
        traffic.sent[sending_gpu] += size;
}

void traffic_note_kernel(unsigned phase) {
    if (is_counting)
        traffic.rounds += (phase + 1) / 2;
}
