/* Whether this rank can spin without taking a core from a peer that it waits for. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "quota.h"
#include "shm.h"

/* Reading the quota takes longer than all the rest of a split, and it seldom changes. */
#define QUOTA_LIFETIME SECOND

static double cached_quota(void) {
    static _Atomic double cores;
    static _Atomic int64_t expires_at;
    int64_t now = clock_monotonic();
    if (now >= expires_at) {
        cores = quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
        expires_at = now + QUOTA_LIFETIME;
    }
    return cores;
}

struct cpu_share {
    cpu_set_t affinity;
    double quota; /* in cores */
};

static void choose_wait(struct shm *shm, const struct cpu_share *all) {
    const int ranks = shm->size, own = shm->rank;
    cpu_set_t used, contested, common;
    int sharers = 0;
    CPU_ZERO(&used);
    CPU_ZERO(&contested);
    for (int rank = 0; rank < ranks; rank++) {
        CPU_OR(&used, &used, &all[rank].affinity);
        CPU_AND(&common, &all[own].affinity, &all[rank].affinity);
        if (CPU_COUNT(&common) > 0) {
            CPU_OR(&contested, &contested, &all[rank].affinity);
            sharers++;
        }
    }
    /* Spinning past a quota stalls every rank for the rest of its period. */
    shm->may_spin = sharers <= CPU_COUNT(&contested) && ranks <= all[own].quota;
    shm->may_yield = !shm->may_spin && CPU_COUNT(&used) <= all[own].quota;
}

tutti_status shm_learn_cores(struct shm *shm, struct oob *oob) {
    tutti_status status;
    struct cpu_share mine = {.quota = cached_quota()};
    struct cpu_share *all = calloc((size_t)oob->local_size, sizeof *all);
    bool spins[TUTTI_MAX_NODE_RANKS];
    if (!all)
        return oob_abort(oob, error_from_errno("allocate the ranks' affinities"));
    /* It fails only on a machine with more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine.affinity, &mine.affinity) != 0)
        memset(&mine.affinity, 0xff, sizeof mine.affinity);
    TRY(oob_node_allgather(oob, &mine, all, sizeof mine));
    choose_wait(shm, all);
    TRY(oob_node_allgather(oob, &shm->may_spin, spins, sizeof *spins));
    shm->all_spin = !memchr(spins, false, (size_t)oob->local_size);
done:
    free(all);
    return status;
}

/* On a busy machine the scheduler may put two ranks on one core, whatever their affinity allows. */
bool shm_shares_cpu_with_peer(const struct shm *shm) {
    int cpu = sched_getcpu() + 1; /* zeroed memory, and a failure, mean unknown */
    _Atomic int *cpus = shm_common(shm)->cpus;
    if (atomic_load_explicit(&cpus[shm->rank], memory_order_relaxed) != cpu)
        atomic_store_explicit(&cpus[shm->rank], cpu, memory_order_relaxed);
    for (int peer = 0; peer < shm->size && cpu > 0; peer++)
        if (peer != shm->rank && atomic_load_explicit(&cpus[peer], memory_order_relaxed) == cpu)
            return true;
    return false;
}
