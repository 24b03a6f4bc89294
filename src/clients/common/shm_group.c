/* The members spin for a while, and then sleep on a futex. */
#include "clients/common/shm_group.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/numbers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"

/* Longer than a sleeping rank takes to wake, so nobody sleeps in the second of two barriers. */
enum { SPIN_NS = 500000 };
enum { SLOT_BYTES = 256 };

struct shm_group {
    _Alignas(64) atomic_uint arrived;
    atomic_uint sleepers;
    _Alignas(64) atomic_uint generation;
    int size;
    bool spins;
    _Alignas(64) char slots[TUTTI_MAX_NODE_RANKS][SLOT_BYTES];
};

struct shm_group *shm_group_create(int size, int cores_to_spin) {
    cpu_set_t cores;
    struct shm_group *group =
        mmap(NULL, sizeof *group, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (group == MAP_FAILED)
        fail("mmap: %m");
    group->size = size;
    group->spins =
        !sched_getaffinity(0, sizeof cores, &cores) && CPU_COUNT(&cores) >= cores_to_spin;
    return group;
}

void shm_group_destroy(struct shm_group *group) {
    munmap(group, sizeof *group);
}

void shm_group_barrier(struct shm_group *group) {
    unsigned generation = group->generation;
    if (++group->arrived == (unsigned)group->size) {
        group->arrived = 0;
        group->generation++;
        if (group->sleepers)
            syscall(SYS_futex, &group->generation, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
        return;
    }
    int64_t spin_until = group->spins ? clock_ns() + SPIN_NS : 0;
    while (group->generation == generation) {
        if (clock_ns() < spin_until)
            continue;
        group->sleepers++;
        syscall(SYS_futex, &group->generation, FUTEX_WAIT, generation, NULL, NULL, 0);
        group->sleepers--;
    }
}

void shm_group_allgather(struct shm_group *group, int member, const void *mine, void *all,
                         size_t bytes) {
    for (size_t at = 0; at < bytes; at += SLOT_BYTES) {
        const size_t piece = min_size(bytes - at, SLOT_BYTES);
        memcpy(group->slots[member], (const char *)mine + at, piece);
        shm_group_barrier(group);
        for (int other = 0; other < group->size; other++)
            memcpy((char *)all + other * bytes + at, group->slots[other], piece);
        shm_group_barrier(group);
    }
}
