/* Each process has a slot in the node's file, which holds the room that its blocks take. A record
   lock marks the slot as taken, so a process that is killed gives its room back. */
#include "residency.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "report.h"
#include "settings.h"

enum { SLOTS = 128, ROOM_PER_SM = 1 << 16 };

static struct node { atomic_uint taken[MAX_GPUS][SLOTS]; } alone, *node = &alone;
static int node_file = -1, own_slot;

static struct flock slot_lock(int slot) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static bool claim_slot(int slot) {
    struct flock lock = slot_lock(slot);
    return fcntl(node_file, F_SETLK, &lock) == 0;
}

static bool is_abandoned(int slot) {
    struct flock lock = slot_lock(slot);
    return slot != own_slot && fcntl(node_file, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void residency_start(void) {
    if (!settings.node || !settings.mps)
        return;
    node_file = open(settings.node, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (node_file < 0 || ftruncate(node_file, sizeof *node) != 0)
        fatal("CUSIM_NODE=%s: %s", settings.node, strerror(errno));
    node = mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, node_file, 0);
    if (node == MAP_FAILED)
        fatal("CUSIM_NODE=%s: %s", settings.node, strerror(errno));
    while (!claim_slot(own_slot))
        if (++own_slot == SLOTS)
            fatal("more than %d processes share CUSIM_NODE", SLOTS);
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        node->taken[gpu][own_slot] = 0;
}

static bool fits(atomic_uint *slots, bool living_only) {
    long total = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        unsigned taken = slots[slot];
        if (taken > 0 && !(living_only && is_abandoned(slot)))
            total += taken;
    }
    return total <= settings.sms * ROOM_PER_SM;
}

/* Takes first and looks afterwards: two that race for the last room may both retry, but never
   both succeed. */
bool residency_take(CUdevice device, unsigned blocks_per_sm) {
    atomic_uint *slots = node->taken[settings.gpu_of_device[device]];
    slots[own_slot] += ROOM_PER_SM / blocks_per_sm;
    if (fits(slots, false) || fits(slots, true))
        return true;
    residency_return(device, blocks_per_sm);
    return false;
}

void residency_return(CUdevice device, unsigned blocks_per_sm) {
    node->taken[settings.gpu_of_device[device]][own_slot] -= ROOM_PER_SM / blocks_per_sm;
}
