/* Holds inquests. */
#include "control/health/inquest.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/futex.h"
#include "base/log.h"

#define POLL_TIME (5 * MILLISECOND)
/* How long it waits for a rank that has stopped, has not called yet, or is on a silent node. A node
   that knows of a stopped rank says more than one that only hears nothing, so it comes first. */
#define STOPPED_TIME (300 * MILLISECOND)
#define CALLING_TIME (500 * MILLISECOND)
#define SILENT_TIME (600 * MILLISECOND)
#define DYING_TIME (250 * MILLISECOND)

struct inquest {
    struct monitor *monitor;
    int64_t start;
    int64_t opened_at;            /* on clock_monotonic, as the testimonies are */
    char reason[ERROR_TEXT_SIZE]; /* the finder's own */
};

static void begin(struct inquest *inquest, struct monitor *monitor, uint64_t call) {
    *inquest = (struct inquest){monitor, clock_now(), .opened_at = clock_monotonic()};
    snprintf(inquest->reason, sizeof inquest->reason, "%s", tutti_last_error());
    atomic_fetch_add(&monitor->finder.inquests, 1);
    board_open_inquest(monitor->board, call);
}

static void end(const struct inquest *inquest) {
    atomic_fetch_sub(&inquest->monitor->finder.inquests, 1);
    tutti_private_error("%s", inquest->reason);
}

static void hear(const struct inquest *inquest, int rank, struct testimony *testimony) {
    const struct monitor *monitor = inquest->monitor;
    board_hear(monitor->board, monitor->layout, rank, inquest->opened_at - INQUEST_SLACK,
               testimony);
}

/* How long the inquest should wait for better than this. */
static int64_t patience_for(const struct inquest *inquest, const struct testimony *testimony,
                            bool needs_answer) {
    const struct monitor *monitor = inquest->monitor;
    if (!testimony->is_heard)
        return relay_is_served(&monitor->relay) ? SILENT_TIME : 0;
    if (testimony->has_left)
        return 0;
    if (needs_answer)
        return testimony->has_answer && testimony->asked == atomic_load(&monitor->board->asked)
                   ? 0
                   : CALLING_TIME;
    return testimony->has_stopped ? STOPPED_TIME : 0;
}

static bool has_failure(const struct monitor *monitor) {
    return atomic_load(&monitor->board->failure) != TUTTI_OK;
}

static void pass_time(struct monitor *monitor) {
    futex_wait(&monitor->board->news, atomic_load(&monitor->board->news), POLL_TIME);
    monitor_round(monitor);
}

static void await_ranks(const struct inquest *inquest, int first, int end, bool needs_answer) {
    struct monitor *monitor = inquest->monitor;
    struct testimony testimony;
    monitor_round(monitor);
    for (int rank = first; rank < end && !has_failure(monitor);) {
        hear(inquest, rank, &testimony);
        if (clock_now() - inquest->start >= patience_for(inquest, &testimony, needs_answer))
            rank++;
        else
            pass_time(monitor);
    }
}

/* Ends the inquest. Without a hearing, there is nothing to find out; hearing_close follows. */
static bool hear_all(struct inquest *inquest, bool needs_answer, struct hearing *hearing) {
    struct monitor *monitor = inquest->monitor;
    int ranks = monitor->layout->size;
    await_ranks(inquest, 0, ranks, needs_answer);
    *hearing = (struct hearing){0};
    bool is_held =
        !has_failure(monitor) && hearing_open(hearing, monitor->layout, monitor->members);
    for (int rank = 0; is_held && rank < ranks; rank++)
        hear(inquest, rank, &hearing->testimonies[rank]);
    hearing->hears_other_nodes = relay_is_served(&monitor->relay);
    end(inquest);
    return is_held;
}

tutti_status inquest_on_mismatch(struct monitor *monitor, uint64_t call, int peer) {
    struct inquest inquest;
    struct hearing hearing;
    struct blame blame = {call, &peer, peer >= 0};
    begin(&inquest, monitor, call);
    if (hear_all(&inquest, true, &hearing))
        hearing_on_mismatch(&hearing, atomic_load(&monitor->board->asked), &blame);
    tutti_status status = monitor_blame(monitor, TUTTI_ERR_MISMATCH, blame);
    hearing_close(&hearing);
    return status;
}

/* Silence from a node that does not even acknowledge our bytes is not its ranks' lateness. */
static void look_for_cuts(struct monitor *monitor, const struct hearing *hearing) {
    const struct layout *layout = monitor->layout;
    for (int link = 0; link < monitor->relay.tree.links && hearing->hears_other_nodes; link++) {
        int node = tree_neighbour(layout, link);
        if (node >= 0 && !hearing->testimonies[layout_ranks(layout, node)[0]].is_heard)
            relay_check_link(&monitor->relay, link);
    }
}

static tutti_status judge_wait(struct monitor *monitor, struct complaint complaint, bool may_move) {
    struct inquest inquest;
    struct hearing hearing;
    struct blame blame = {complaint.call, &complaint.peer, complaint.peer >= 0};
    tutti_status status = TUTTI_OK;
    bool is_moving = false;
    atomic_fetch_add(&monitor->board->timeouts, 1);
    begin(&inquest, monitor, 0);
    if (hear_all(&inquest, false, &hearing)) {
        look_for_cuts(monitor, &hearing);
        is_moving = may_move && hearing_finds_all_present(&hearing, &complaint);
        if (hearing_on_absence(&hearing, &complaint, &blame))
            tutti_private_error("%s; if it is only slow, raise TUTTI_TIMEOUT_MS",
                                tutti_last_error());
    }
    atomic_fetch_sub(&monitor->board->timeouts, 1);
    if (!is_moving)
        status = monitor_blame(monitor, TUTTI_ERR_TIMEOUT, blame);
    hearing_close(&hearing);
    return status;
}

tutti_status inquest_on_timeout(struct monitor *monitor, struct complaint complaint) {
    return judge_wait(monitor, complaint, false);
}

tutti_status inquest_on_slowness(struct monitor *monitor, struct complaint complaint) {
    return judge_wait(monitor, complaint, true);
}

void inquest_on_delay(struct monitor *monitor, struct complaint complaint) {
    struct inquest inquest;
    struct hearing hearing;
    struct blame blame;
    const char *name = monitor->settings->name;
    begin(&inquest, monitor, 0);
    if (hear_all(&inquest, false, &hearing) && !hearing_finds_all_present(&hearing, &complaint) &&
        hearing_on_absence(&hearing, &complaint, &blame))
        log_line(LOG_WARN, "still waiting%s%s%s: %s; the timeout is %lld ms",
                 name[0] ? " on communicator \"" : "", name, name[0] ? "\"" : "",
                 tutti_last_error(), (long long)monitor->settings->timeout_ms);
    hearing_close(&hearing);
}

tutti_status inquest_on_error(struct monitor *monitor, tutti_status status) {
    struct inquest inquest;
    __atomic_store_n(&monitor->abort_page->failed, 1, __ATOMIC_SEQ_CST);
    begin(&inquest, monitor, 0);
    while (!has_failure(monitor) && clock_now() - inquest.start < DYING_TIME)
        pass_time(monitor);
    end(&inquest);
    return monitor_blame(monitor, status, (struct blame){0});
}
