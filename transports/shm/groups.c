/* Groups the ranks by NUMA node, where they are many.

   If every rank read every flag, a step would cost the square of the ranks in cache misses, most of
   them between NUMA nodes. So a group's ranks count their arrivals, and the last one posts a flag
   for them all. The data goes as before, so sums keep their order. */
#include <sched.h>
#include <stdlib.h>

#include "device/flag.h"
#include "shm.h"

/* Arrivals take turns at one cache line. Up to this many ranks, reading all flags is as quick. */
enum { MAX_GROUP_SIZE = 16 };

tutti_status shm_form_groups(struct oob *oob, struct groups *groups) {
    int ranks = oob->local_size, sizes[TUTTI_MAX_NODE_RANKS] = {0};
    unsigned own = 0, nodes[TUTTI_MAX_NODE_RANKS];
    if (ranks <= MAX_GROUP_SIZE)
        return TUTTI_OK;
    if (!(groups->firsts = calloc((size_t)ranks, sizeof *groups->firsts)))
        return oob_abort(oob, error_from_errno("allocate the groups of ranks"));
    getcpu(NULL, &own);
    tutti_status status = oob_node_allgather(oob, &own, nodes, sizeof own);
    if (status != TUTTI_OK)
        return status;
    int own_group = 0;
    for (int rank = 0, group; rank < ranks; rank++) {
        for (group = 0; group < groups->count; group++)
            if (nodes[groups->firsts[group]] == nodes[rank] && sizes[group] < MAX_GROUP_SIZE)
                break;
        if (group == groups->count)
            groups->firsts[groups->count++] = rank;
        sizes[group]++;
        own_group = rank == oob->local_rank ? group : own_group;
    }
    groups->own_first = groups->firsts[own_group];
    groups->own_size = sizes[own_group];
    return TUTTI_OK;
}

/* A byte counts the arrivals, a byte those with a descriptor, and the rest sums their flags. If
   those differ, the group posts nothing, and the waits find out why from the ranks' own. */
void shm_arrive(const struct shm *shm, uint64_t flag) {
    struct part *first = shm_part(shm, shm->groups.own_first);
    uint32_t slot = shm->step % STEP_SLOTS;
    uint64_t size = (uint64_t)shm->groups.own_size, plain = flag & ~FLAG_ZCOPY;
    uint64_t own = FLAG_HASH(flag) << 16 | (flag != plain) << 8 | 1;
    uint64_t all = atomic_fetch_add(&first->arrivals[slot], own) + own;
    if ((all & 0xff) != size || (all ^ size * own) >> 16)
        return;
    atomic_store_explicit(&first->arrivals[slot], 0, memory_order_relaxed);
    atomic_store_explicit(&first->group_flags[slot], all & 0xff00 ? plain | FLAG_ZCOPY : plain,
                          memory_order_release);
}
