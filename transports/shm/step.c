/* Posting a step, and waiting for the peers to post it. */
#include <string.h>

#include "base/futex.h"
#include "base/numbers.h"
#include "device/flag.h"
#include "shm.h"

/* Longer than a sleeper takes to wake, or one sleep would send the next step to sleep too. */
#define SPIN_TIME (300 * MICROSECOND)
/* A failure wakes nobody, so sleepers look at the watch this often. */
#define NAP_TIME (50 * MILLISECOND)

enum { SPINS_PER_CLOCK_READ = 128 };

void shm_post(struct shm *shm) {
    atomic_store_explicit(&shm_stage(shm, shm->rank, shm->step)->flag,
                          FLAG_OF(shm->hash, shm->step), memory_order_release);
}

void shm_post_payload(struct shm *shm, const char *payload, size_t bytes) {
    char *to = (char *)shm_stage(shm, shm->rank, shm->step) + offsetof(struct stage, payload);
    size_t head = min_size(bytes, SHM_LINE - offsetof(struct stage, payload));
    /* Peers poll the flag's line, and would take it away between two visits. So it comes last. */
    if (bytes > head)
        memcpy(to + head, payload + head, bytes - head);
    if (head > 0)
        memcpy(to, payload, head);
    shm_post(shm);
}

static uint64_t flag_of(const struct shm *shm, int rank) {
    return atomic_load_explicit(&shm_stage(shm, rank, shm->step)->flag, memory_order_acquire);
}

/* Free of branches, so that the cache misses on all the flags overlap. */
static bool all_posted(const struct shm *shm) {
    uint64_t expected = FLAG_OF(shm->hash, shm->step), differences = 0;
    for (int rank = 0; rank < shm->size; rank++)
        differences |= flag_of(shm, rank) ^ expected;
    return differences == 0;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool spin(const struct shm *shm) {
    for (int64_t deadline = 0;;) {
        for (int turn = 0; turn < SPINS_PER_CLOCK_READ; turn++) {
            if (all_posted(shm))
                return true;
            relax();
        }
        if (deadline == 0)
            deadline = clock_now() + SPIN_TIME;
        else if (clock_now() > deadline)
            return false;
    }
}

static bool report(struct shm *shm, enum fault_kind kind, int peer, uint64_t peer_flag) {
    struct fault *fault = &shm->watch->fault;
    fault->peer = (uint64_t)peer;
    fault->call = shm->calls;
    fault->hash = shm->hash;
    fault->peer_hash = FLAG_HASH(peer_flag);
    __atomic_store_n(&fault->kind, kind, __ATOMIC_RELEASE);
    return false;
}

static bool worth_waiting(struct shm *shm, int64_t deadline) {
    /* Read before the flags: a rank posts before it leaves. */
    uint64_t left = __atomic_load_n(&shm->watch->left, __ATOMIC_ACQUIRE);
    bool aborted = __atomic_load_n(&shm->watch->aborted, __ATOMIC_ACQUIRE);
    uint64_t expected = FLAG_OF(shm->hash, shm->step);
    int late = -1;
    for (int peer = shm->size - 1; peer >= 0; peer--) {
        uint64_t flag = flag_of(shm, peer);
        if (flag == expected)
            continue;
        if (FLAG_SAME_STEP(flag, expected))
            return report(shm, FAULT_MISMATCH, peer, flag);
        if (left >> peer & 1)
            return report(shm, FAULT_PEER_LEFT, peer, 0);
        late = peer;
    }
    if (late >= 0 && !aborted && clock_now() > deadline)
        return report(shm, FAULT_TIMEOUT, late, 0);
    return late < 0 || !aborted;
}

static bool sleep_until_posted(struct shm *shm, _Atomic uint32_t *occupied) {
    int64_t deadline = clock_now() + shm->timeout;
    while (!all_posted(shm)) {
        atomic_store_explicit(occupied, 1, memory_order_relaxed);
        /* Pairs with the fence in shm_await: either we see the last flag now, or the rank that
           posts it sees `occupied`. */
        atomic_thread_fence(memory_order_seq_cst);
        if (!worth_waiting(shm, deadline))
            return false;
        if (!all_posted(shm))
            futex_wait(occupied, 1, NAP_TIME);
    }
    return true;
}

/* Sleepers are woken once, together, by a rank that finds the step complete. */
bool shm_await(struct shm *shm) {
    _Atomic uint32_t *occupied = &((struct bedroom *)shm->slab.base)->occupied[shm->step & 1];
    bool posted = (shm->may_spin && spin(shm)) || sleep_until_posted(shm, occupied);
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(occupied, memory_order_relaxed) && atomic_exchange(occupied, 0))
        futex_wake_all(occupied);
    shm->step++;
    return posted;
}
