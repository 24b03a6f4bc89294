/* Waiting for peers: by spinning while each rank has a core, and then asleep. */
#include "base/fiber.h"
#include "base/futex.h"
#include "device/flag.h"
#include "shm.h"

/* Longer than a sleeper takes to wake, or one sleep would send the next step to sleep too. */
#define SPIN_TIME (300 * MICROSECOND)
/* A failure wakes nobody, so sleepers look at the abort page this often. */
#define POLL_PERIOD (50 * MILLISECOND)
/* The progress hook's work wakes nobody either, so with any pending they look this often. */
#define HOOK_POLL_PERIOD (100 * MICROSECOND)

enum { SPINS_PER_CLOCK_READ = 128 };

enum goal { FOR_STEP, FOR_PIPES };

static void post(struct shm *shm, uint64_t zcopy_bit) {
    atomic_store_explicit(&shm_staging(shm, shm->rank, shm->step)->flag,
                          FLAG_OF(shm->hash, shm->step) | zcopy_bit, memory_order_release);
}

void shm_post_step(struct shm *shm) {
    post(shm, 0);
}

void shm_post_zcopy(struct shm *shm) {
    post(shm, FLAG_ZCOPY);
}

static uint64_t flag_of(const struct shm *shm, int rank) {
    return atomic_load_explicit(&shm_staging(shm, rank, shm->step)->flag, memory_order_acquire);
}

static bool has_busy_pipes(const struct p2p_batch *p2p) {
    return p2p->busy[0] | p2p->busy[1];
}

/* Moves `peer` on to the first that has not posted. No flag is read twice, nor this rank's own:
   each read of a fresh cache line takes it away from the last reader. */
static inline bool all_posted(struct shm *shm, int *peer) {
    uint64_t expected = FLAG_OF(shm->hash, shm->step);
    for (; *peer != shm->rank; *peer = shm_next_rank(shm, *peer)) {
        uint64_t flag = flag_of(shm, *peer);
        if (flag == (expected | FLAG_ZCOPY))
            shm->zcopy_peers++;
        else if (flag != expected)
            return false;
    }
    return true;
}

bool shm_report(struct shm *shm, struct fault fault) {
    struct fault *reported = &shm->abort_page->fault;
    __atomic_store_n(&shm->abort_page->failed, 1, __ATOMIC_RELEASE);
    if (atomic_exchange(&shm->has_reported, true))
        return false;
    reported->peer = fault.peer;
    reported->call = fault.call;
    reported->hash = fault.hash;
    reported->theirs = fault.theirs;
    reported->ours = fault.ours;
    __atomic_store_n(&reported->kind, fault.kind, __ATOMIC_RELEASE);
    return false;
}

/* What a wait is still missing, as the most serious fault that it would report if it gave up
   now. */
struct missing {
    uint64_t left;
    struct fault fault;
    struct abort_page *abort_page;
    int64_t waited;
};

static void add_missing(struct missing *missing, struct fault fault) {
    if (missing->waited > SLOW_WAIT_NS)
        __atomic_store_n(
            &abort_page_slow_call(missing->abort_page, fault.call, fault.hash)->marks[fault.peer],
            SLOW_MARK(missing->waited, fault.call), __ATOMIC_RELAXED);
    if (fault.kind == FAULT_TIMEOUT && missing->left >> fault.peer & 1)
        fault.kind = FAULT_PEER_LEFT;
    if (missing->fault.kind == FAULT_NONE ||
        (missing->fault.kind == FAULT_TIMEOUT && fault.kind != FAULT_TIMEOUT))
        missing->fault = fault;
}

static void add_missing_steps(const struct shm *shm, struct missing *missing) {
    for (int peer = 0; peer < shm->size; peer++) {
        uint64_t flag = flag_of(shm, peer) & ~FLAG_ZCOPY;
        if (flag != FLAG_OF(shm->hash, shm->step))
            add_missing(
                missing,
                (struct fault){FLAG_SAME_STEP(flag, shm->step) ? FAULT_MISMATCH : FAULT_TIMEOUT,
                               (uint64_t)peer, shm->calls, shm->hash, .theirs = FLAG_HASH(flag)});
    }
}

/* Whether the other end of this rank's pipe to itself has no call, and can get none. */
static bool is_unpaired(struct shm *shm, const struct p2p_batch *p2p, bool sending) {
    return !p2p_uses(p2p, !sending, shm->rank) && !p2p->queued &&
           shm->device->ops->queue_poll(shm->device) == TUTTI_OK;
}

/* False if a pipe can move after all. */
static bool add_missing_pipes(struct shm *shm, const struct p2p_batch *p2p,
                              struct missing *missing) {
    for (int sending = 0; sending < 2; sending++)
        for (uint64_t rest = p2p->busy[sending]; rest; rest &= rest - 1) {
            int peer = __builtin_ctzll(rest);
            /* Asked first, since a queued call may move the pipe as it finishes. */
            bool unpaired = peer == shm->rank && is_unpaired(shm, p2p, sending);
            if (!shm_pipe_is_blocked(shm, sending, peer))
                return false;
            add_missing(missing,
                        (struct fault){unpaired ? FAULT_UNPAIRED : FAULT_TIMEOUT, (uint64_t)peer,
                                       .hash = shm->ends[sending][peer].call->hash});
        }
    return true;
}

static uint32_t futex_bits(uint64_t ranks) {
    return (uint32_t)(ranks | ranks >> 32);
}

static inline void wake(struct wait_state *wait_state, _Atomic uint64_t *sleepers, uint64_t ranks) {
    /* Pairs with the fence in sleep_once: either the sleeper sees what we did, or we see the
       sleeper. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!(atomic_load_explicit(sleepers, memory_order_relaxed) & ranks))
        return;
    uint64_t woken = atomic_fetch_and(sleepers, ~ranks) & ranks;
    if (woken) {
        atomic_fetch_add(&wait_state->futex, 1);
        futex_wake_bits(&wait_state->futex, futex_bits(woken));
    }
}

void shm_wake_pipes(struct shm *shm, uint64_t peers) {
    wake(shm_wait_state(shm, 0), &shm_wait_state(shm, 0)->for_pipes, peers);
}

/* Sleeps until something may have changed. False if the wait must fail. */
static bool sleep_once(struct shm *shm, struct p2p_batch *p2p, enum goal goal, int64_t idle_since,
                       int64_t longest) {
    struct wait_state *wait_state = shm_wait_state(shm, 0);
    uint64_t own = UINT64_C(1) << shm->rank;
    uint32_t futex = atomic_load(&wait_state->futex);
    if (goal == FOR_STEP)
        atomic_fetch_or(&wait_state->for_step[shm->step & 1], own);
    if (has_busy_pipes(p2p))
        atomic_fetch_or(&wait_state->for_pipes, own);
    atomic_thread_fence(memory_order_seq_cst);
    /* The abort page is read before the flags: a rank posts before it leaves. */
    struct missing missing = {.left = __atomic_load_n(&shm->abort_page->left, __ATOMIC_ACQUIRE),
                              .abort_page = shm->abort_page,
                              .waited = clock_now() - idle_since};
    bool aborted = __atomic_load_n(&shm->abort_page->aborted, __ATOMIC_ACQUIRE);
    if (goal == FOR_STEP) {
        add_missing_steps(shm, &missing);
        if (missing.fault.kind == FAULT_NONE)
            return true;
    }
    if (has_busy_pipes(p2p) && !add_missing_pipes(shm, p2p, &missing))
        return true;
    if (aborted)
        return false;
    if (missing.fault.kind != FAULT_TIMEOUT || missing.waited > shm->timeout)
        return shm_report(shm, missing.fault);
    futex_wait_bits(&wait_state->futex, futex, futex_bits(own), longest);
    return true;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

bool shm_pause(void *state, int64_t idle, bool (*step)(void *), void *context) {
    struct shm *shm = state;
    struct wait_state *wait_state = shm_wait_state(shm, 0);
    uint64_t own = UINT64_C(1) << shm->rank;
    if (shm->may_spin && idle <= SPIN_TIME && !shm_shares_cpu_with_peer(shm)) {
        relax();
        return false;
    }
    uint32_t futex = atomic_load(&wait_state->futex);
    atomic_fetch_or(&wait_state->for_pipes, own);
    atomic_thread_fence(memory_order_seq_cst);
    if (step(context))
        return true;
    futex_wait_bits(&wait_state->futex, futex, futex_bits(own), POLL_PERIOD);
    return false;
}

void shm_wake(void *state) {
    struct shm *shm = state;
    shm_wake_pipes(shm, UINT64_C(1) << shm->rank);
}

/* A wait for a step starts at `peer`. */
static bool await(struct shm *shm, struct p2p_batch *p2p, enum goal goal, int peer) {
    int64_t idle_since = 0;
    for (unsigned spins_done = 1; goal == FOR_STEP ? !all_posted(shm, &peer) : has_busy_pipes(p2p);
         spins_done++) {
        bool moved = false;
        if (has_busy_pipes(p2p) && !shm_progress_pipes(shm, p2p, &moved))
            return false;
        if (moved) {
            idle_since = 0;
        } else if (shm->may_spin && spins_done % SPINS_PER_CLOCK_READ != 0) {
            relax();
        } else {
            int64_t longest =
                progress_hook_run(shm->progress_hook) ? HOOK_POLL_PERIOD : POLL_PERIOD;
            int64_t now = clock_now();
            idle_since = idle_since ? idle_since : now;
            longest = fiber_yield(idle_since, longest);
            bool spins =
                shm->may_spin && now - idle_since <= SPIN_TIME && !shm_shares_cpu_with_peer(shm);
            if (!spins && !sleep_once(shm, p2p, goal, idle_since, longest))
                return false;
        }
    }
    return true;
}

/* Sleepers are woken once, together, by a rank that finds the step complete, or failed. */
bool shm_await_step(struct shm *shm) {
    int peer = shm_next_rank(shm, shm->rank);
    shm->zcopy_peers = 0;
    bool posted = all_posted(shm, &peer) || await(shm, shm->concurrent_p2p, FOR_STEP, peer);
    wake(shm_wait_state(shm, 0), &shm_wait_state(shm, 0)->for_step[shm->step & 1], UINT64_MAX);
    shm->step++;
    return posted;
}

bool shm_await_pipes(struct shm *shm, struct p2p_batch *p2p) {
    return await(shm, p2p, FOR_PIPES, shm->rank);
}

void shm_await_failure(struct shm *shm, int peer) {
    for (int64_t start = clock_now(); !__atomic_load_n(&shm->abort_page->aborted, __ATOMIC_ACQUIRE);
         clock_back_off(start))
        if (clock_now() - start > shm->timeout) {
            shm_report(
                shm, (struct fault){FAULT_TIMEOUT, (uint64_t)peer, shm->calls, .hash = shm->hash});
            return;
        }
}
