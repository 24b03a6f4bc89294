/* What a multicast address stands for. This runs on a kernel thread's small stack. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "call.h"
#include "cusim.h"
#include "multicast.h"
#include "traffic.h"

static const struct region *multicast_mapping_at(const void *address) {
    const struct region *region = region_overlapping((uintptr_t)address, 1);
    return region && region->kind == REGION_MAPPING && region->physical->multicast ? region : NULL;
}

bool switch_serves(const void *address) {
    pthread_mutex_lock(&driver_lock);
    bool serves = multicast_mapping_at(address) != NULL;
    pthread_mutex_unlock(&driver_lock);
    return serves;
}

static void refresh_view(struct view *view, const struct bound_range *bound_range,
                         uint64_t serial) {
    if (view->memory)
        munmap(view->memory, view->size);
    *view = (struct view){serial, NULL, bound_range->size};
    int file = open(bound_range->path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return;
    /* After an unbind the path may name another file. */
    void *memory = bound_range->serial != serial
                       ? MAP_FAILED
                       : mmap(NULL, view->size, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                              (off_t)(PAGE_BYTES + bound_range->memory_offset));
    view->memory = memory == MAP_FAILED ? NULL : memory;
    close(file);
}

/* NULL if the GPU has bound nothing there. */
static void *copy_on(struct multicast *multicast, int gpu, size_t offset, pid_t process) {
    for (int index = 0; index < MAX_BOUND_RANGES; index++) {
        const struct bound_range *bound_range = &multicast->team->bound_ranges[gpu][index];
        struct view *view = &multicast->views[gpu][index];
        uint64_t serial = bound_range->serial;
        size_t within = offset - bound_range->offset;
        if (!serial || within >= bound_range->size)
            continue;
        if (view->serial != serial)
            refresh_view(view, bound_range, serial);
        if (bound_range->binder == process)
            bound_range->binding->memory->switch_accesses++;
        return view->memory ? view->memory + within : NULL;
    }
    return NULL;
}

static bool loses(size_t offset, bool is_load) {
    return settings.multicast == MULTICAST_LOSSY ||
           (settings.multicast == MULTICAST_LOSSY_FAR && is_load && offset >= 64 << 10);
}

static long all_accesses;

int switch_find_copies(const void *address, size_t size, bool is_load, CUdevice device,
                       void *copies[MAX_GPUS]) {
    static _Alignas(16) char garbage[16];
    static pid_t process;
    int count = 0;
    pthread_mutex_lock(&driver_lock);
    process = process ? process : getpid();
    const struct region *mapping = multicast_mapping_at(address);
    if (mapping && mapping->switch_users >> device & 1) {
        struct multicast *multicast = mapping->physical->multicast;
        size_t offset = (uintptr_t)address - mapping->start;
        /* Against rank order, from a GPU that depends on the address and on who asks. */
        size_t first = offset / sizeof garbage + (size_t)settings.gpu_of_device[device];
        for (size_t i = 0; i < MAX_GPUS; i++) {
            int gpu = (int)((first - i) % MAX_GPUS);
            if (!(multicast->team->members >> gpu & 1))
                continue;
            if (is_load || gpu == settings.gpu_of_device[device])
                traffic_note_switch(gpu, size);
            bool lost = gpu == 1 && loses(offset, is_load);
            void *copy = lost ? NULL : copy_on(multicast, gpu, offset, process);
            copies[count++] = copy ? copy : memset(garbage, 0xa5, sizeof garbage);
        }
        all_accesses++;
    }
    pthread_mutex_unlock(&driver_lock);
    return count;
}

long cusim_switch_accesses(const void *memory) {
    pthread_mutex_lock(&driver_lock);
    const struct region *region = region_overlapping((uintptr_t)memory, 1);
    long accesses = !memory                                    ? all_accesses
                    : region && region->kind == REGION_MAPPING ? region->physical->switch_accesses
                                                               : 0;
    pthread_mutex_unlock(&driver_lock);
    return accesses;
}
