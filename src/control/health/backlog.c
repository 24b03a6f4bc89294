/* Watches peers work through the calls in which this rank has run ahead (oob/catch_up.h). */
#include "control/health/monitor.h"
#include "control/oob/catch_up.h"

/* A peer that lacks only the last call is just late. */
static uint64_t up_to_last(uint64_t theirs, uint64_t own) {
    return theirs < own ? theirs + 1 : own;
}

/* Never 0. It rises as the peers start collectives that this rank has, and receive its sends. */
static uint64_t count_progress(const struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    struct snapshot own = health_latest_snapshot(&monitor->peers, layout->rank);
    uint64_t progress = 1;
    for (int rank = 0; rank < layout->size; rank++) {
        struct snapshot other = health_latest_snapshot(&monitor->peers, rank);
        progress += up_to_last(other.dequeued, own.dequeued);
        if (tracks_peers(layout))
            progress += up_to_last(other.transfers[false][layout->rank], own.transfers[true][rank]);
    }
    return progress;
}

void backlog_watch(struct monitor *monitor) {
    struct backlog *backlog = &monitor->backlog;
    uint64_t calls = LOG_GET(monitor->log->blocked) + call_log_dequeued(monitor->log);
    int64_t last_round = backlog->round_at;
    backlog->round_at = clock_now();
    if (calls != backlog->calls)
        *backlog = (struct backlog){calls, .made_at = last_round, .round_at = backlog->round_at};
    uint64_t before = backlog->progress;
    backlog->progress = catch_up_is_awaited() ? count_progress(monitor) : 0;
    if (before > 0 && backlog->progress > before)
        catch_up_note(backlog->made_at);
}
