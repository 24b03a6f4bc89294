/* Turns faults, deaths and the peers' reports into the communicator's one failure. */
#include "control/health/monitor.h"

#include <stdlib.h>

#include "base/futex.h"
#include "base/log.h"
#include "control/health/explain.h"
#include "control/health/inquest.h"
#include "control/health/ledger.h"

#define WATCHDOG_PERIOD (100 * MILLISECOND)
#define GLANCE_TIME (20 * MILLISECOND)
#define INQUEST_PERIOD (10 * MILLISECOND)
/* Neither a replay nor a death can wake a watchdog. This leaves an inquest the rest of a second. */
#define DOZING_PERIOD (300 * MILLISECOND)
#define QUIET_TIME SECOND

/* The collective that this rank is in, or 0. */
static uint64_t current_call(const struct monitor *monitor) {
    const struct seat *seat = monitor_seat(monitor);
    struct stall stall;
    seqlock_read(seat->stall, &stall, sizeof stall);
    if (stall.waits[0].since)
        return stall.waits[0].number;
    bool is_in_call = HISTORY_GET(seat->history.engagement) % ENGAGEMENTS == ENGAGED_IN_CALLS &&
                      !collectives[HISTORY_GET(seat->history.last_kind)].pairwise;
    return is_in_call && !monitor->members[0].on_gpu ? history_numbered(&seat->history) : 0;
}

static void copy_blame(struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    int *ranks = malloc((size_t)layout->size * sizeof *ranks), count = 0;
    for (int rank = 0; ranks && rank < layout->size; rank++)
        if (board_blames(monitor->board, layout, rank))
            ranks[count++] = rank;
    monitor->blame = (struct blame){monitor->board->failed_call, ranks, count};
}

/* Whoever has claimed the board's failure is about to post it, unless it has died or stopped. */
static tutti_status await_post(struct board *board) {
    for (int64_t start = clock_now();
         atomic_load(&board->failure) == TUTTI_OK && clock_now() - start < WATCHDOG_PERIOD;)
        clock_back_off(start);
    return (tutti_status)atomic_load(&board->failure);
}

static void note_heard(struct monitor *monitor, uint64_t places) {
    _Atomic uint64_t *heard =
        board_heard_on(monitor->board, monitor->layout, monitor->layout->node);
    if (atomic_load(&monitor->relay.has_gpu_transport) && places & ~atomic_fetch_or(heard, places))
        board_announce(monitor->board);
}

/* A rank that the failure names as lost or late may never answer. */
bool monitor_all_have_heard(const struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    tutti_status failure = (tutti_status)atomic_load(&monitor->board->failure);
    bool names_absent = failure == TUTTI_ERR_PEER_LOST || failure == TUTTI_ERR_TIMEOUT;
    for (int rank = 0; rank < layout->size; rank++) {
        int node = layout->node_of[rank];
        bool is_linked = node == layout->node || monitor->relay.tree.links > 0;
        uint64_t heard = atomic_load(board_heard_on(monitor->board, layout, node));
        if (is_linked && !(heard >> layout->local_rank_of[rank] & 1) &&
            !monitor_has_left(monitor, rank) &&
            !(names_absent && board_blames(monitor->board, layout, rank)))
            return false;
    }
    return true;
}

/* What this rank saw may only follow from a peer's earlier failure, so the board's counts. */
static void adopt_failure(struct monitor *monitor, tutti_status status) {
    tutti_status first = await_post(monitor->board);
    const char *name = monitor->settings->name;
    struct text reason = text_over(monitor->reason, sizeof monitor->reason);
    if (name[0])
        text_add(&reason, "communicator \"%s\": ", name);
    text_add(&reason, "%s", first != TUTTI_OK ? monitor->board->reason : tutti_last_error());
    if (first != TUTTI_OK)
        copy_blame(monitor);
    status = first != TUTTI_OK ? first : status;
    if (monitor->blame.call == 0 && status != TUTTI_ERR_MISMATCH && status != TUTTI_ERR_TIMEOUT)
        monitor->blame.call = current_call(monitor);
    __atomic_store_n(&monitor->abort_page->failed, 1, __ATOMIC_SEQ_CST);
    atomic_store(&monitor->failure, status);
    __atomic_store_n(&monitor->abort_page->aborted, 1, __ATOMIC_RELEASE);
    note_heard(monitor, UINT64_C(1) << monitor->rank);
    log_line(status == TUTTI_ERR_ABORTED ? LOG_INFO : LOG_WARN, "on rank %d: %s",
             monitor->layout->rank, monitor->reason);
}

tutti_status monitor_blame(struct monitor *monitor, tutti_status status, struct blame blame) {
    pthread_mutex_lock(&monitor->failing);
    if (atomic_load(&monitor->failure) == TUTTI_OK) {
        board_post_blame(monitor->board, monitor->layout, status, tutti_last_error(), blame);
        adopt_failure(monitor, status);
    }
    pthread_mutex_unlock(&monitor->failing);
    return FAIL(atomic_load(&monitor->failure), "%s", monitor->reason);
}

tutti_status monitor_fail(struct monitor *monitor, tutti_status status) {
    int rank = status == TUTTI_ERR_ABORTED ? monitor->layout->rank : -1;
    if (status == TUTTI_ERR_SYSTEM) {
        verdict_attribute(monitor->layout->rank, status);
        rank = verdict_rank_in(tutti_last_error());
    }
    return monitor_blame(monitor, status,
                         (struct blame){0, &rank, rank >= 0 && rank < monitor->layout->size});
}

static struct fault numbered_fault(struct monitor *monitor) {
    struct fault fault = monitor->abort_page->fault;
    fault.call =
        stall_number(&monitor->finder, &monitor_seat(monitor)->history, fault.call, fault.hash);
    return fault;
}

static tutti_status fail_by_fault(struct monitor *monitor) {
    struct fault fault = numbered_fault(monitor);
    int64_t timeout_ms = monitor->settings->timeout_ms;
    int rank = monitor->layout->rank, peer = layout_global_rank(monitor->layout, (int)fault.peer);
    tutti_status status = explain_fault(&fault, monitor->board, monitor->layout, timeout_ms);
    if (fault.kind == FAULT_MISMATCH && fault.call > 0)
        return inquest_on_mismatch(monitor, fault.call, peer);
    if (fault.kind == FAULT_TIMEOUT)
        return inquest_on_timeout(monitor, (struct complaint){ENGAGED_IN_CALLS, fault.call, peer,
                                                              .waited_ms = timeout_ms});
    /* Nothing shows which end of a pair is wrong. */
    return monitor_blame(
        monitor, status,
        (struct blame){fault.call, (int[]){peer, rank}, 1 + (status == TUTTI_ERR_MISMATCH)});
}

tutti_status monitor_status(struct monitor *monitor) {
    tutti_status failure = atomic_load(&monitor->failure);
    if (failure != TUTTI_OK)
        return FAIL(failure, "%s", monitor->reason);
    if (__atomic_load_n(&monitor->abort_page->fault.kind, __ATOMIC_ACQUIRE) != FAULT_NONE)
        return fail_by_fault(monitor);
    failure = (tutti_status)atomic_load(&monitor->board->failure);
    return failure == TUTTI_OK ? TUTTI_OK : monitor_fail(monitor, failure);
}

tutti_status monitor_glance(struct monitor *monitor, tutti_status found) {
    tutti_status failure = atomic_load(&monitor->failure);
    if (failure != TUTTI_OK)
        return FAIL(failure, "%s", monitor->reason);
    if (found == TUTTI_OK &&
        __atomic_load_n(&monitor->abort_page->fault.kind, __ATOMIC_ACQUIRE) != FAULT_NONE) {
        struct fault fault = numbered_fault(monitor);
        found =
            explain_fault(&fault, monitor->board, monitor->layout, monitor->settings->timeout_ms);
    }
    if (found != TUTTI_OK)
        board_announce(monitor->board);
    for (int64_t start = clock_now();
         (failure = (tutti_status)atomic_load(&monitor->board->failure)) == TUTTI_OK &&
         found != TUTTI_OK && clock_now() - start < GLANCE_TIME;)
        clock_back_off(start - MILLISECOND);
    if (failure != TUTTI_OK)
        return monitor_fail(monitor, failure);
    if (found != TUTTI_OK && monitor->settings->name[0])
        return FAIL(found, "communicator \"%s\": %s", monitor->settings->name, tutti_last_error());
    return found;
}

static void look_for_deaths(struct monitor *monitor) {
    int dead[TUTTI_MAX_NODE_RANKS], count = 0;
    for (int peer = 0; peer < monitor->size; peer++)
        if (peer != monitor->rank && board_is_dead(monitor->board, peer))
            dead[count++] = layout_global_rank(monitor->layout, peer);
    if (count > 0 && atomic_load(&monitor->board->failure) == TUTTI_OK)
        monitor_blame(monitor, explain_deaths(monitor->members, dead, count),
                      (struct blame){0, dead, count});
    uint64_t places = atomic_load(&monitor->board->dead);
    __atomic_store_n(&monitor->abort_page->gone, places | atomic_load(&monitor->board->left),
                     __ATOMIC_RELAXED);
    note_heard(monitor, places);
}

/* The whole node must be, since one watchdog tells other nodes of all its ranks. */
static bool is_quiet(struct monitor *monitor, const struct stall *stall) {
    uint64_t activity = atomic_load(&monitor->board->news) + stall->started.number;
    bool is_busy = stall->waits[0].since || stall->waits[1].since;
    for (int place = 0; place < monitor->size; place++) {
        uint64_t engagement = HISTORY_GET(monitor->board->seats[place].history.engagement);
        is_busy |= engagement % ENGAGEMENTS != ENGAGED_NOT;
        activity += engagement;
    }
    if (is_busy || activity != monitor->activity || monitor->quiet_since == 0)
        monitor->quiet_since = stall->pulse;
    monitor->activity = activity;
    return stall->pulse - monitor->quiet_since > QUIET_TIME;
}

int64_t monitor_round(struct monitor *monitor) {
    struct seat *seat = monitor_seat(monitor);
    struct stall *stall = &monitor->finder.stall;
    pthread_mutex_lock(&monitor->rounding);
    stall_find(&monitor->finder, monitor->abort_page, &seat->history, monitor->layout);
    int64_t period = is_quiet(monitor, stall) ? DOZING_PERIOD : WATCHDOG_PERIOD;
    stall->doze = period - WATCHDOG_PERIOD;
    seqlock_write(seat->stall, stall, sizeof *stall);
    look_for_deaths(monitor);
    relay_tend(&monitor->relay);
    pthread_mutex_unlock(&monitor->rounding);
    return period;
}

static void update_abort_page(struct monitor *monitor, uint64_t left) {
    struct abort_page *abort_page = monitor->abort_page;
    bool news = __atomic_exchange_n(&abort_page->left, left, __ATOMIC_ACQ_REL) != left ||
                __atomic_load_n(&abort_page->aborted, __ATOMIC_ACQUIRE);
    __atomic_store_n(&abort_page->clock, (uint64_t)clock_now(), __ATOMIC_RELEASE);
    struct doorbell *doorbells = __atomic_load_n(&abort_page->doorbells, __ATOMIC_ACQUIRE);
    if (doorbells)
        doorbells_check(doorbells, abort_page->doorbell_count, news, clock_now(),
                        monitor->settings->timeout_ms * MILLISECOND);
}

static void warn_of_hold(struct monitor *monitor) {
    const struct abort_page *abort_page = monitor->abort_page;
    if (monitor->has_warned_of_hold ||
        !__atomic_load_n(&abort_page->stream_failed, __ATOMIC_ACQUIRE) ||
        !(__atomic_load_n(&abort_page->holds, __ATOMIC_ACQUIRE) & HOLD_FOR_CALLER))
        return;
    monitor->has_warned_of_hold = true;
    log_line(LOG_WARN,
             "rank %d holds the stream of a failed call, and will fail the GPU's context in %lld "
             "ms unless the program aborts, shrinks or destroys the communicator: %s",
             monitor->layout->rank, (long long)monitor->settings->hold_ms, monitor->reason);
}

static bool watchdog_main(void *argument) {
    struct monitor *monitor = argument;
    struct board *board = monitor->board;
    pthread_mutex_lock(&board->seats[monitor->rank].life);
    sem_post(&monitor->seated);
    for (;;) {
        uint32_t news = atomic_load(&board->news);
        uint64_t left = atomic_load(&board->left);
        if (left >> monitor->rank & 1 || daemon_must_pause(DAEMON_SERVICE))
            break;
        int64_t period = monitor_round(monitor);
        if (monitor_status(monitor) == TUTTI_OK)
            patrol_run(monitor);
        else
            warn_of_hold(monitor);
        update_abort_page(monitor, left);
        ledger_publish(monitor);
        void (*tend)(void *) = atomic_load(&monitor->tend);
        if (tend)
            tend(monitor->tended);
        futex_wait(&board->news, news, board_has_inquest(board) ? INQUEST_PERIOD : period);
    }
    pthread_mutex_unlock(&board->seats[monitor->rank].life);
    return monitor_has_left(monitor, monitor->layout->rank);
}

static void wake_watchdog(void *monitor) {
    futex_wake_all(&((struct monitor *)monitor)->board->news);
}

/* Peers see a death only while the watchdog holds its lock. */
static void await_watchdog(void *monitor) {
    while (sem_wait(&((struct monitor *)monitor)->seated) < 0)
        continue;
}

static const struct daemon_ops watchdog_ops = {"tutti-watchdog", DAEMON_SERVICE, watchdog_main,
                                               wake_watchdog, await_watchdog};

tutti_status monitor_start(struct monitor *monitor, struct abort_page *abort_page,
                           const struct member *members) {
    monitor->abort_page = abort_page;
    monitor->members = members;
    __atomic_store_n(&abort_page->clock, (uint64_t)clock_now(), __ATOMIC_RELAXED);
    atomic_store(&monitor->relay.members, members);
    sem_init(&monitor->seated, 0, 0);
    tutti_status status = daemon_start(&monitor->watchdog, &watchdog_ops, monitor);
    monitor->watching = status == TUTTI_OK;
    return status;
}

tutti_status monitor_open(struct monitor *monitor, const struct layout *layout, struct hub *hub,
                          const struct settings *settings) {
    tutti_status status;
    struct tree tree = monitor->relay.tree;
    *monitor = (struct monitor){.rank = layout->local_rank,
                                .size = layout->local_size,
                                .layout = layout,
                                .settings = settings,
                                .relay = {layout, .tree = tree, .lock = PTHREAD_MUTEX_INITIALIZER},
                                .failing = PTHREAD_MUTEX_INITIALIZER,
                                .rounding = PTHREAD_MUTEX_INITIALIZER};
    TRY(board_open(hub, layout, &monitor->board));
    monitor->seat = &monitor->board->seats[layout->local_rank];
    monitor->relay.board = monitor->board;
    if (tree.links > 0)
        TRY(hub_vote(hub, layout->local_rank == 0 ? relay_offer(&monitor->relay) : TUTTI_OK));
done:
    return status;
}

void monitor_stop(struct monitor *monitor) {
    if (monitor->watching) {
        /* Peers must hear of a fault before they find us gone. */
        monitor_status(monitor);
        monitor_round(monitor); /* publishes its last call */
        board_leave(monitor->board, monitor->rank);
        daemon_join(&monitor->watchdog);
    }
    int64_t patience = monitor->watching ? monitor->settings->timeout_ms * MILLISECOND : 0;
    while (monitor->relay.board && !relay_retire(&monitor->relay, patience))
        if (monitor->watching)
            monitor_round(monitor);
    tree_close(&monitor->relay.tree);
    board_close(monitor->board, monitor->layout);
    monitor->watching = false;
    monitor->board = monitor->relay.board = NULL;
}

void monitor_free(struct monitor *monitor) {
    free((void *)monitor->blame.ranks);
}
