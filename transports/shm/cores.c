/* Whether this rank can spin without taking a core from a peer that it waits for. */
#include <sched.h>
#include <string.h>

#include "quota.h"
#include "shm.h"

tutti_status shm_has_own_core(struct hub *hub, bool *has) {
    cpu_set_t mine, all[TUTTI_MAX_NODE_RANKS], contested, common;
    /* It fails only on a machine with more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine, &mine) != 0)
        memset(&mine, 0xff, sizeof mine);
    tutti_status status = hub_allgather(hub, &mine, all, sizeof mine);
    if (status != TUTTI_OK)
        return status;
    int sharers = 0;
    CPU_ZERO(&contested);
    for (int rank = 0; rank < hub->size; rank++) {
        CPU_AND(&common, &mine, &all[rank]);
        if (CPU_COUNT(&common) > 0) {
            CPU_OR(&contested, &contested, &all[rank]);
            sharers++;
        }
    }
    /* Spinning past a quota stalls every rank for the rest of its period. */
    *has = sharers <= CPU_COUNT(&contested) &&
           hub->size <= quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    return TUTTI_OK;
}

/* On a busy machine the scheduler may put two ranks on one core, whatever their affinity allows. */
bool shm_shares_cpu_with_peer(const struct shm *shm) {
    int cpu = sched_getcpu() + 1; /* zeroed memory, and a failure, mean unknown */
    _Atomic int *own = &shm_wait_state(shm, shm->rank)->cpu;
    if (atomic_load_explicit(own, memory_order_relaxed) != cpu)
        atomic_store_explicit(own, cpu, memory_order_relaxed);
    for (int peer = 0; peer < shm->size && cpu > 0; peer++)
        if (peer != shm->rank &&
            atomic_load_explicit(&shm_wait_state(shm, peer)->cpu, memory_order_relaxed) == cpu)
            return true;
    return false;
}
