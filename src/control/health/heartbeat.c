/* Follows a rank's slow waits. */
#include "control/health/heartbeat.h"

/* A slow wait renews its marks far more often than this. */
#define LINGER_TIME (150 * MILLISECOND)
#define LONG_BLOCK (50 * MILLISECOND)

uint64_t wait_tracker_number(const struct wait_tracker *tracker, const struct call_log *log,
                             uint64_t number, uint64_t hash) {
    if (!tracker->kernels_count_phases || number == 0)
        return number;
    if (tracker->heartbeat.started.number > 0 && tracker->heartbeat.started.hash == hash)
        return tracker->heartbeat.started.number;
    uint64_t made = call_log_numbered(log), found;
    for (number = made; call_log_hash(log, number, &found); number--)
        if (found == hash)
            return number;
    return made + 1;
}

/* Takes the marks that the waits have left since the last round. False if there are none. */
static bool take_marks(struct slow_wait *slow, const struct layout *layout, int64_t now,
                       struct wait_info *wait) {
    uint64_t number, hash;
    if (!abort_page_read_call(slow->call, &number, &hash))
        return false;
    *wait = (struct wait_info){.number = number, .hash = hash, .peer = -1};
    for (int local = -1; local < layout->local_size; local++) {
        uint64_t *word = local < 0 ? &slow->far_mark : &slow->marks[local];
        uint64_t mark = __atomic_load_n(word, __ATOMIC_RELAXED);
        if (mark == 0 ||
            (uint16_t)__atomic_exchange_n(word, 0, __ATOMIC_RELAXED) != (uint16_t)number)
            continue;
        int64_t since = now - (int64_t)(mark >> SLOW_CHECK_BITS) * SLOW_TICK_NS;
        wait->local_peers |= local < 0 ? 0 : UINT64_C(1) << local;
        if (wait->since != 0 && since >= wait->since)
            continue;
        wait->since = since;
        wait->peer = local < 0 ? __atomic_load_n(&slow->far_rank, __ATOMIC_RELAXED)
                               : layout_global_rank(layout, local);
    }
    return wait->since != 0;
}

/* A paused kernel leaves its marks once, and then its bell shows that it still waits. The first
   bell serves every launch that has a collective, and that launch's sends and receives too. */
static bool is_paused(const struct abort_page *abort_page, bool pairwise, int64_t now,
                      int64_t *since) {
    const struct doorbell *doorbells = __atomic_load_n(&abort_page->doorbells, __ATOMIC_ACQUIRE);
    for (size_t i = 0; doorbells && i < (pairwise ? abort_page->doorbell_count : 1); i++) {
        /* The first comes last. */
        size_t index = pairwise ? abort_page->doorbell_count - 1 - i : 0;
        uint64_t state = __atomic_load_n(&doorbells[index].state, __ATOMIC_RELAXED);
        if (state == DOORBELL_IDLE)
            continue;
        if (state != DOORBELL_LATE)
            *since = state == DOORBELL_PAUSED ? now : (int64_t)state;
        return true;
    }
    return false;
}

static void follow_wait(struct wait_tracker *tracker, struct abort_page *abort_page,
                        const struct call_log *log, const struct layout *layout, bool pairwise) {
    struct wait_info *wait = &tracker->heartbeat.waits[pairwise], marked;
    int64_t now = tracker->heartbeat.now;
    if (take_marks(&abort_page->slow[pairwise], layout, now, &marked)) {
        if (marked.local_peers)
            marked.number = wait_tracker_number(tracker, log, marked.number, marked.hash);
        *wait = marked;
        tracker->seen_at[pairwise] = now;
    }
    int64_t since = wait->since;
    /* A pause that began after the wait's marks is another wait's. */
    if (since && is_paused(abort_page, pairwise, now, &since) &&
        since <= tracker->seen_at[pairwise] + LINGER_TIME)
        wait->since = since;
    else if (now - tracker->seen_at[pairwise] > LINGER_TIME && !tracker->is_diagnosing)
        wait->since = 0;
}

/* A wait that has given up is over, but it is still what the rank was doing. */
static void keep_fault(struct wait_tracker *tracker, const struct fault *fault,
                       const struct call_log *log, const struct layout *layout) {
    struct wait_info *wait = &tracker->heartbeat.waits[fault->call == 0];
    uint64_t number = wait_tracker_number(tracker, log, fault->call, fault->hash);
    bool is_known = wait->since && wait->number == number;
    *wait = (struct wait_info){is_known ? wait->since : tracker->heartbeat.now, number, fault->hash,
                               (is_known ? wait->local_peers : 0) | UINT64_C(1) << fault->peer,
                               layout_global_rank(layout, (int)fault->peer)};
    tracker->seen_at[fault->call == 0] = tracker->heartbeat.now;
}

static void track_blocked(struct wait_tracker *tracker, const struct call_log *log) {
    struct heartbeat *heartbeat = &tracker->heartbeat;
    uint64_t blocked = LOG_GET(log->blocked);
    if (blocked != tracker->blocked)
        heartbeat->blocked_since = heartbeat->now;
    tracker->blocked = blocked;
    bool is_long = heartbeat->now - heartbeat->blocked_since > LONG_BLOCK;
    heartbeat->blocked = is_long && blocked % BLOCKED_KINDS != NOT_BLOCKED ? blocked : 0;
}

void wait_tracker_update(struct wait_tracker *tracker, struct abort_page *abort_page,
                         const struct call_log *log, const struct layout *layout) {
    struct started_call started;
    if (abort_page_started_call(abort_page, &started))
        tracker->heartbeat.started = started;
    track_blocked(tracker, log);
    follow_wait(tracker, abort_page, log, layout, false);
    follow_wait(tracker, abort_page, log, layout, true);
    if (__atomic_load_n(&abort_page->fault.kind, __ATOMIC_ACQUIRE) != FAULT_NONE)
        keep_fault(tracker, &abort_page->fault, log, layout);
}
