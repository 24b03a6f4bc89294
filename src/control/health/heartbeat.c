/* Follows a rank's slow waits. */
#include "control/health/heartbeat.h"

/* A slow wait renews its marks far more often than this. */
#define LINGER_TIME (150 * MILLISECOND)
#define LONG_BLOCK (50 * MILLISECOND)

uint64_t wait_tracker_number(const struct wait_tracker *tracker, uint64_t number, uint64_t hash) {
    if (!tracker->kernels_count_phases || number == 0)
        return number;
    if (tracker->heartbeat.started.number > 0 && tracker->heartbeat.started.hash == hash)
        return tracker->heartbeat.started.number;
    uint64_t made = call_log_numbered(tracker->log), found;
    for (number = made; call_log_hash(tracker->log, number, &found); number--)
        if (found == hash)
            return number;
    return made + 1;
}

/* Where kernels count phases, only the call log numbers a wait, and it knows nothing of replays. */
static void note_wait(struct wait_tracker *tracker, bool pairwise, struct wait_info wait,
                      int64_t since) {
    bool is_logged = call_log_hash(tracker->log, wait.number, &(uint64_t){0});
    wait.is_waiting = true;
    wait.is_comparable = wait.has_local_peers && (is_logged || !tracker->kernels_count_phases);
    wait.is_described = call_log_find(tracker->log, wait.hash, &wait.call);
    tracker->heartbeat.waits[pairwise] = tracker->marked[pairwise] = wait;
    tracker->heartbeat.since[pairwise] = since;
    tracker->marked_at[pairwise] = tracker->heartbeat.now;
}

/* Takes the marks that the waits have left since the last round. */
static void take_marks(struct wait_tracker *tracker, struct abort_page *page, bool pairwise) {
    struct slow_wait *slow = &page->slow[pairwise];
    struct wait_info wait = {0};
    int64_t longest = 0;
    if (!abort_page_read_call(slow->call, &wait.number, &wait.hash))
        return;
    for (int local = -1; local < tracker->layout->local_size; local++) {
        uint64_t *word = local < 0 ? &slow->remote_mark : abort_page_mark(page, pairwise, local);
        uint64_t mark = __atomic_load_n(word, __ATOMIC_RELAXED);
        if (!mark || (uint16_t)(__atomic_exchange_n(word, 0, __ATOMIC_RELAXED) - wait.number))
            continue;
        if ((wait.has_local_peers = local >= 0))
            rank_set_add(&wait.local_peers, local);
        if ((int64_t)(mark >> SLOW_CHECK_BITS) <= longest)
            continue;
        longest = (int64_t)(mark >> SLOW_CHECK_BITS);
        wait.peer = local < 0 ? (int)__atomic_load_n(&slow->remote_rank, __ATOMIC_RELAXED)
                              : layout_global_rank(tracker->layout, local);
    }
    if (wait.has_local_peers)
        wait.number = wait_tracker_number(tracker, wait.number, wait.hash);
    if (longest > 0)
        note_wait(tracker, pairwise, wait, tracker->heartbeat.now - longest * SLOW_TICK_NS);
}

/* A paused kernel leaves its marks once, and then its doorbell shows that it still waits. The first
   doorbell serves every launch that has a collective, and that launch's transfers too. */
static uint64_t pause_of(const struct abort_page *abort_page, bool pairwise) {
    const struct doorbell *doorbells = __atomic_load_n(&abort_page->doorbells, __ATOMIC_ACQUIRE);
    uint64_t state = DOORBELL_IDLE;
    for (size_t i = !doorbells ? 0 : pairwise ? abort_page->doorbell_count : 1; i > 0 && !state;)
        state = __atomic_load_n(&doorbells[--i].state, __ATOMIC_RELAXED);
    return state;
}

/* A pause is the wait's, unless it began well after its marks, and another has left some since. */
static void expire_wait(struct wait_tracker *tracker, uint64_t pause, bool pairwise, bool keeps) {
    struct heartbeat *heartbeat = &tracker->heartbeat;
    int64_t *since = &heartbeat->since[pairwise], marked_at = tracker->marked_at[pairwise];
    int64_t paused_at = pause == DOORBELL_PAUSED ? heartbeat->now : (int64_t)pause;
    paused_at = pause == DOORBELL_LATE ? *since : paused_at;
    if (paused_at && marked_at &&
        (paused_at <= marked_at + LINGER_TIME || marked_at > tracker->marked_at[!pairwise]))
        *since = paused_at;
    else if (heartbeat->now - marked_at > LINGER_TIME && !keeps)
        *since = 0;
    heartbeat->waits[pairwise] = *since ? tracker->marked[pairwise] : (struct wait_info){0};
}

/* A wait that has given up is over, but it is still what the rank was doing. */
static void keep_fault(struct wait_tracker *tracker, const struct fault *fault) {
    const struct heartbeat *heartbeat = &tracker->heartbeat;
    bool pairwise = fault->call == 0;
    uint64_t number = wait_tracker_number(tracker, fault->call, fault->hash);
    struct wait_info wait = {number, fault->hash, .has_local_peers = true,
                             .peer = layout_global_rank(tracker->layout, (int)fault->peer)};
    bool is_known = heartbeat->since[pairwise] && heartbeat->waits[pairwise].number == number;
    wait.local_peers = is_known ? heartbeat->waits[pairwise].local_peers : wait.local_peers;
    rank_set_add(&wait.local_peers, (int)fault->peer);
    note_wait(tracker, pairwise, wait, is_known ? heartbeat->since[pairwise] : heartbeat->now);
}

void wait_tracker_update(struct wait_tracker *tracker, struct abort_page *abort_page, bool keeps) {
    struct heartbeat *heartbeat = &tracker->heartbeat;
    struct started_call started;
    uint64_t blocked = LOG_GET(tracker->log->blocked);
    if (abort_page_started_call(abort_page, &started))
        heartbeat->started = started;
    for (int i = 0; heartbeat->started.fusion && i < FUSION_WORDS; i++)
        heartbeat->fused_calls[i] = __atomic_load_n(&abort_page->fused_calls[i], __ATOMIC_RELAXED);
    if (blocked != tracker->blocked)
        heartbeat->blocked_since = heartbeat->now;
    tracker->blocked = blocked;
    bool is_long = heartbeat->now - heartbeat->blocked_since > LONG_BLOCK;
    heartbeat->blocked = is_long && blocked % BLOCKED_KINDS != NOT_BLOCKED ? blocked : 0;
    for (int pairwise = 0; pairwise < 2; pairwise++)
        take_marks(tracker, abort_page, pairwise);
    for (int pairwise = 0; pairwise < 2; pairwise++)
        expire_wait(tracker, pause_of(abort_page, pairwise), pairwise, keeps);
    for (int pairwise = 0; pairwise < 2; pairwise++)
        if (heartbeat->since[pairwise] &&
            (tracker->marked_at[pairwise] == heartbeat->now || pause_of(abort_page, pairwise)))
            wait_total_add(&heartbeat->slow_waits, heartbeat->since[pairwise], heartbeat->now);
    if (abort_page_has_fault(abort_page))
        keep_fault(tracker, &abort_page->fault);
}
