/* The one loop in which this transport waits, and how sleepers are woken. */
#include "wait.h"

#include "base/fiber.h"
#include "base/futex.h"
#include "control/oob/catch_up.h"

/* Longer than a sleeper takes to wake, or one sleep would send the next step to sleep too. */
#define SPIN_TIME (300 * MICROSECOND)
/* A failure wakes nobody, so sleepers look at the abort page this often. */
#define POLL_PERIOD (50 * MILLISECOND)
/* The progress hook's work wakes nobody either, so with any pending they look this often. */
#define HOOK_POLL_PERIOD (100 * MICROSECOND)
/* A peer without a fence may look for sleepers while its post is still on its way, and so miss a
   rank that is just going to sleep. That rank therefore looks again soon. */
#define FIRST_POLL_PERIOD (1 * MILLISECOND)

enum { SPINS_PER_CLOCK_READ = 128 };

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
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

void shm_add_missing(struct missing *missing, struct fault fault) {
    if (missing->waited > SLOW_WAIT_NS)
        abort_page_local_wait(missing->abort_page, fault.call, fault.hash, (int)fault.peer,
                              missing->waited);
    if (fault.kind == FAULT_TIMEOUT && rank_set_has(&missing->left, (int)fault.peer))
        fault.kind = FAULT_PEER_LEFT;
    if (missing->fault.kind == FAULT_NONE ||
        (missing->fault.kind == FAULT_TIMEOUT && fault.kind != FAULT_TIMEOUT))
        missing->fault = fault;
}

/* Whether the other end of this rank's pipe to itself has no call, and can get none. */
static bool is_unpaired(struct shm *shm, const struct p2p_batch *p2p, const struct pipe_end *end) {
    for (const struct pipe_end *other = p2p->busy; other; other = other->next)
        if (other != end && other->peer == shm->rank)
            return false;
    return !p2p->queued && shm->device->ops->queue_poll(shm->device) == TUTTI_OK;
}

/* False if a pipe can move after all. */
static bool add_missing_pipes(struct shm *shm, const struct p2p_batch *p2p,
                              struct missing *missing) {
    for (struct pipe_end *end = p2p->busy; end; end = end->next) {
        /* Asked first, since a queued call may move the pipe as it finishes. */
        bool unpaired = end->peer == shm->rank && is_unpaired(shm, p2p, end);
        if (!shm_pipe_is_blocked(end))
            return false;
        shm_add_missing(missing, (struct fault){unpaired ? FAULT_UNPAIRED : FAULT_TIMEOUT,
                                                (uint64_t)end->peer, .hash = end->call->hash});
    }
    return true;
}

/* The futex's low bits are those of the steps, and ranks share the rest for their pipes. */
static uint32_t pipe_bit(int rank) {
    return UINT32_C(1) << (STEP_SLOTS + rank % (32 - STEP_SLOTS));
}

static void wake(struct common *common, uint32_t bit) {
    atomic_fetch_add(&common->futex, 1);
    futex_wake_bits(&common->futex, bit);
}

void shm_wake_step(const struct shm *shm, uint32_t step) {
    uint32_t bit = shm_step_bit(step);
    if (atomic_fetch_and(&shm_common(shm)->step_sleepers, ~bit) & bit)
        wake(shm_common(shm), bit);
}

void shm_wake_pipes(const struct shm *shm, int peer) {
    struct common *common = shm_common(shm);
    shm_order_post(shm);
    if (atomic_rank_set_has(&common->pipe_sleepers, peer) &&
        !rank_set_is_empty(atomic_rank_set_take(&common->pipe_sleepers, rank_set_of(peer))))
        wake(common, pipe_bit(peer));
}

void shm_wake(void *state) {
    const struct shm *shm = state;
    atomic_thread_fence(memory_order_seq_cst);
    shm_wake_pipes(shm, shm->rank);
}

/* Says that this rank may sleep, and gives for how long at most. */
static int64_t announce_sleep(const struct shm *shm, const struct step_wait *step, bool for_pipes,
                              int64_t longest) {
    struct common *common = shm_common(shm);
    uint32_t bit = step ? shm_step_bit(step->step) : 0;
    bool is_new = bit && !(atomic_fetch_or(&common->step_sleepers, bit) & bit);
    is_new |= for_pipes && atomic_rank_set_add(&common->pipe_sleepers, shm->rank);
    atomic_thread_fence(memory_order_seq_cst);
    return is_new && shm->all_spin ? time_clamp(longest, 0, FIRST_POLL_PERIOD) : longest;
}

/* Sleeps until something may have changed. False if the wait must fail. */
static bool sleep_once(struct shm *shm, struct p2p_batch *p2p, struct step_wait *step,
                       int64_t idle_since, int64_t longest) {
    struct common *common = shm_common(shm);
    uint32_t futex = atomic_load(&common->futex), bits = pipe_bit(shm->rank);
    longest = announce_sleep(shm, step, p2p->busy, longest);
    /* The abort page is read before the flags: a rank posts before it leaves. */
    struct missing missing = {.left = abort_page_left(shm->abort_page),
                              .abort_page = shm->abort_page,
                              .waited = catch_up_idle_time(clock_now() - idle_since)};
    bool aborted = __atomic_load_n(&shm->abort_page->aborted, __ATOMIC_ACQUIRE);
    if (step) {
        bits = (p2p->busy ? bits : 0) | shm_step_bit(step->step);
        shm_add_missing_steps(shm, step, &missing);
        if (missing.fault.kind == FAULT_NONE) {
            step->groups_left = 0; /* a rank may stop between its own flag and its group's */
            return true;
        }
    }
    if (!add_missing_pipes(shm, p2p, &missing))
        return true;
    if (aborted)
        return false;
    if (missing.fault.kind != FAULT_TIMEOUT || missing.waited > *shm->timeout_ms * MILLISECOND)
        return shm_report(shm, missing.fault);
    futex_wait_bits(&common->futex, futex, bits, longest);
    return true;
}

/* Spins or yields once. False if it is time to sleep. The ranks that talk to other nodes poll and
   yield, and may need this core. So a wait beside them yields too, for as long as that is quick. */
static bool keep_polling(const struct shm *shm, int64_t idle, bool *spins) {
    if (idle > SPIN_TIME)
        return false;
    if (!*spins && (shm->may_yield || shm->progress_hook->run) &&
        yield_unless_crowded(&shm_common(shm)->yields))
        return true;
    *spins = shm->may_spin;
    relax();
    return *spins && !shm_shares_cpu_with_peer(shm);
}

bool shm_pause(void *state, int64_t idle, bool (*step)(void *), void *context) {
    struct shm *shm = state;
    struct common *common = shm_common(shm);
    if (keep_polling(shm, idle, &(bool){shm->may_spin}))
        return false;
    uint32_t futex = atomic_load(&common->futex);
    int64_t longest = announce_sleep(shm, NULL, true, POLL_PERIOD);
    if (step(context))
        return true;
    futex_wait_bits(&common->futex, futex, pipe_bit(shm->rank), longest);
    return false;
}

bool shm_await(struct shm *shm, struct p2p_batch *p2p, struct step_wait *step) {
    int64_t idle_since = 0;
    bool spins = shm->may_spin && !shm->progress_hook->run;
    for (unsigned spins_done = 1; step ? !shm_step_is_posted(shm, step) : p2p->busy != NULL;
         spins_done++) {
        bool moved = false;
        if (p2p->busy && !shm_progress_pipes(shm, p2p, &moved))
            return false;
        if (moved) {
            idle_since = 0;
        } else if (spins && spins_done % SPINS_PER_CLOCK_READ != 0) {
            relax();
        } else {
            int64_t longest =
                progress_hook_run(shm->progress_hook) ? HOOK_POLL_PERIOD : POLL_PERIOD;
            int64_t now = clock_now();
            idle_since = idle_since ? idle_since : now;
            longest = fiber_yield(idle_since, longest);
            bool polls = keep_polling(shm, now - idle_since, &spins);
            if (!polls && !sleep_once(shm, p2p, step, idle_since, longest))
                return false;
            wait_total_add(&shm->abort_page->waited, idle_since,
                           polls && spins ? now : clock_now());
        }
    }
    return true;
}

void shm_await_failure(struct shm *shm, int peer) {
    for (int64_t start = clock_now(); !__atomic_load_n(&shm->abort_page->aborted, __ATOMIC_ACQUIRE);
         clock_back_off(start))
        if (clock_now() - start > *shm->timeout_ms * MILLISECOND) {
            shm_report(
                shm, (struct fault){FAULT_TIMEOUT, (uint64_t)peer, shm->calls, .hash = shm->hash});
            return;
        }
}
