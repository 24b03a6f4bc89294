/* Follows a rank's slow waits. */
#include "control/health/stall.h"

#include "base/clock.h"

/* A slow wait renews its marks far more often than this. */
#define LINGER_TIME (150 * MILLISECOND)
#define LONG_ENGAGEMENT (50 * MILLISECOND)

uint64_t stall_number(const struct stall_finder *finder, const struct history *history,
                      uint64_t number, uint64_t hash) {
    if (!finder->kernels_count_legs || number == 0)
        return number;
    if (finder->stall.started.number > 0 && finder->stall.started.hash == hash)
        return finder->stall.started.number;
    uint64_t made = history_numbered(history), found;
    for (number = made; history_hash(history, number, &found); number--)
        if (found == hash)
            return number;
    return made + 1;
}

/* Takes the marks that the waits have left since the last round. False if there are none. */
static bool take_marks(struct slow_wait *slow, const struct layout *layout, int64_t now,
                       struct stalled_wait *wait) {
    uint64_t number, hash;
    if (!abort_page_read_call(slow->call, &number, &hash))
        return false;
    *wait = (struct stalled_wait){.number = number, .hash = hash, .peer = -1};
    for (int place = -1; place < layout->local_size; place++) {
        uint64_t *word = place < 0 ? &slow->far_mark : &slow->marks[place];
        uint64_t mark = __atomic_load_n(word, __ATOMIC_RELAXED);
        if (mark == 0 ||
            (uint16_t)__atomic_exchange_n(word, 0, __ATOMIC_RELAXED) != (uint16_t)number)
            continue;
        int64_t since = now - (int64_t)(mark >> SLOW_CHECK_BITS) * SLOW_TICK_NS;
        wait->places |= place < 0 ? 0 : UINT64_C(1) << place;
        if (wait->since != 0 && since >= wait->since)
            continue;
        wait->since = since;
        wait->peer = place < 0 ? __atomic_load_n(&slow->far_rank, __ATOMIC_RELAXED)
                               : layout_global_rank(layout, place);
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

static void follow_wait(struct stall_finder *finder, struct abort_page *abort_page,
                        const struct history *history, const struct layout *layout, bool pairwise) {
    struct stalled_wait *wait = &finder->stall.waits[pairwise], marked;
    int64_t now = finder->stall.now;
    if (take_marks(&abort_page->slow[pairwise], layout, now, &marked)) {
        if (marked.places)
            marked.number = stall_number(finder, history, marked.number, marked.hash);
        *wait = marked;
        finder->seen_at[pairwise] = now;
    }
    int64_t since = wait->since;
    /* A pause that began after the wait's marks is another wait's. */
    if (since && is_paused(abort_page, pairwise, now, &since) &&
        since <= finder->seen_at[pairwise] + LINGER_TIME)
        wait->since = since;
    else if (now - finder->seen_at[pairwise] > LINGER_TIME && finder->inquests == 0)
        wait->since = 0;
}

/* A wait that has given up is over, but it is still what the rank was doing. */
static void keep_fault(struct stall_finder *finder, const struct fault *fault,
                       const struct history *history, const struct layout *layout) {
    struct stalled_wait *wait = &finder->stall.waits[fault->call == 0];
    uint64_t number = stall_number(finder, history, fault->call, fault->hash);
    bool is_known = wait->since && wait->number == number;
    *wait = (struct stalled_wait){is_known ? wait->since : finder->stall.now, number, fault->hash,
                                  (is_known ? wait->places : 0) | UINT64_C(1) << fault->peer,
                                  layout_global_rank(layout, (int)fault->peer)};
    finder->seen_at[fault->call == 0] = finder->stall.now;
}

static void follow_engagement(struct stall_finder *finder, const struct history *history) {
    struct stall *stall = &finder->stall;
    uint64_t engagement = HISTORY_GET(history->engagement);
    if (engagement != finder->engagement)
        stall->engaged_since = stall->now;
    finder->engagement = engagement;
    bool is_long = stall->now - stall->engaged_since > LONG_ENGAGEMENT;
    stall->engagement = is_long && engagement % ENGAGEMENTS != ENGAGED_NOT ? engagement : 0;
}

void stall_find(struct stall_finder *finder, struct abort_page *abort_page,
                const struct history *history, const struct layout *layout) {
    finder->stall.now = clock_now();
    finder->stall.pulse = clock_monotonic();
    struct started_call started;
    if (abort_page_started_call(abort_page, &started))
        finder->stall.started = started;
    follow_engagement(finder, history);
    follow_wait(finder, abort_page, history, layout, false);
    follow_wait(finder, abort_page, history, layout, true);
    if (__atomic_load_n(&abort_page->fault.kind, __ATOMIC_ACQUIRE) != FAULT_NONE)
        keep_fault(finder, &abort_page->fault, history, layout);
}
