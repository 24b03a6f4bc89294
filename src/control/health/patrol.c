/* Looks for standoffs, deadlocks and long waits. */
#include "control/health/patrol.h"

#include "base/clock.h"
#include "control/health/explain.h"
#include "control/health/inquest.h"

/* Longer than a wait still shows after its end. */
#define DEADLOCK_TIME (190 * MILLISECOND)

/* Where kernels count legs, only the history numbers a wait, and it knows nothing of replays. */
static bool is_numbered(const struct monitor *monitor, int place, const struct stalled_wait *wait) {
    uint64_t hash;
    return wait->since && wait->places &&
           (!monitor->finder.kernels_count_legs ||
            history_hash(&monitor->board->seats[place].history, wait->number, &hash));
}

/* Flags show a mismatch only within one transport. If the calls went to different ones, each kernel
   just waits. */
static void look_for_standoff(struct monitor *monitor, const struct stalled_wait *own) {
    if (!is_numbered(monitor, monitor->rank, own))
        return;
    for (int place = 0; place < monitor->size; place++) {
        struct stall stall;
        const struct stalled_wait *other = &stall.waits[0];
        seqlock_read(monitor->board->seats[place].stall, &stall, sizeof stall);
        if (!is_numbered(monitor, place, other) || other->number != own->number ||
            other->hash == own->hash)
            continue;
        struct fault fault = {FAULT_MISMATCH, (uint64_t)place, own->number, own->hash,
                              .theirs = other->hash};
        explain_fault(&fault, monitor->board, monitor->layout, monitor->settings->timeout_ms);
        inquest_on_mismatch(monitor, own->number, layout_global_rank(monitor->layout, place));
        return;
    }
}

static void look_for_deadlock(struct monitor *monitor, const struct stall *stall) {
    const struct layout *layout = monitor->layout;
    struct patrol *patrol = &monitor->patrol;
    struct hearing hearing = {0};
    uint64_t deadlock = 0;
    if (stall->engagement && layout->size <= TABLED_RANKS &&
        hearing_open(&hearing, layout, monitor->members)) {
        for (int rank = 0; rank < layout->size; rank++)
            board_glance(monitor->board, layout, rank, &hearing.testimonies[rank]);
        deadlock = hearing_finds_deadlock(&hearing);
    }
    if (deadlock != patrol->deadlock)
        patrol->deadlock_since = stall->now;
    patrol->deadlock = deadlock;
    if (deadlock && stall->now - patrol->deadlock_since > DEADLOCK_TIME) {
        struct blame blame;
        hearing_on_deadlock(&hearing, &blame);
        monitor_blame(monitor, TUTTI_ERR_MISMATCH, blame);
    }
    hearing_close(&hearing);
}

/* Once for each wait. */
static void warn_if_long(struct monitor *monitor, const struct stall *stall) {
    const struct stalled_wait *wait = &stall->waits[!stall->waits[0].since];
    enum engagement in = (enum engagement)(stall->engagement % ENGAGEMENTS);
    struct complaint complaint = {ENGAGED_IN_CALLS, wait->number, .peer = (int)wait->peer};
    int64_t since = wait->since;
    if (in > ENGAGED_IN_CALLS) {
        complaint = (struct complaint){in, .peer = -1};
        since = stall->engaged_since;
    }
    if (since <= monitor->patrol.warned_at ||
        stall->now - since < warning_time(monitor->settings->timeout_ms))
        return;
    monitor->patrol.warned_at = stall->now;
    complaint.waited_ms = (stall->now - since) / MILLISECOND;
    inquest_on_delay(monitor, complaint);
}

void patrol_run(struct monitor *monitor) {
    struct stall stall;
    seqlock_read(monitor_seat(monitor)->stall, &stall, sizeof stall);
    /* There a leg follows its call's check, and an old mark may get a newer call's number. */
    if (atomic_load(&monitor->relay.has_gpu_transport))
        patrol_compare(monitor);
    else
        look_for_standoff(monitor, &stall.waits[0]);
    look_for_deadlock(monitor, &stall);
    warn_if_long(monitor, &stall);
}
