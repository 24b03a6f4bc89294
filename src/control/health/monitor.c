/* Turns faults, deaths and the peers' reports into the communicator's one failure. */
#include "control/health/monitor.h"

#include <stdlib.h>

#include "base/log.h"
#include "control/oob/links.h"

#define DIAGNOSIS_PERIOD (10 * MILLISECOND)
/* Neither a replay nor a death wakes the control thread. A diagnosis gets the second's rest. */
#define IDLE_PERIOD (300 * MILLISECOND)
#define IDLE_AFTER SECOND
#define PEEK_TIME (20 * MILLISECOND)

/* The collective that this rank is in, or 0. A slow wait still shows for a while after its end. */
static uint64_t current_call(const struct monitor *monitor) {
    struct heartbeat beat = heartbeat_of(monitor->own);
    bool is_in_call = LOG_GET(monitor->log->blocked) % BLOCKED_KINDS == BLOCKED_IN_CALL;
    if (!is_in_call || monitor->members[0].on_gpu)
        return beat.started.has_ended ? 0 : beat.waits[0].number;
    bool is_transfer = collectives[LOG_GET(monitor->log->last_kind)].pairwise;
    return is_transfer ? 0 : call_log_numbered(monitor->log);
}

static void note_saw_failure(struct monitor *monitor, struct rank_set ranks) {
    struct atomic_rank_set *saw = &monitor->peers.sets[monitor->layout->node].saw_failure;
    if (monitor->has_gpu_transport && atomic_rank_set_merge(saw, ranks))
        peers_announce(&monitor->peers);
}

/* A rank that the failure names as lost or late may never answer. */
bool monitor_all_saw_failure(const struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    const struct peers *peers = &monitor->peers;
    tutti_status status = peers_status(peers);
    bool names_absent = status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_TIMEOUT;
    for (int rank = 0; rank < layout->size; rank++) {
        const struct atomic_rank_set *saw = &peers->sets[layout->node_of[rank]].saw_failure;
        if ((layout_is_local(layout, rank) || peers->contacts) &&
            !atomic_rank_set_has(saw, layout->local_rank_of[rank]) &&
            !peers_has_left(peers, rank) && !(names_absent && peers_blame(peers, rank)))
            return false;
    }
    return true;
}

/* Adds the communicator's name and the global ranks, which a long sentence makes room for. */
static struct error with_name(const struct monitor *monitor, struct error plain,
                              struct blame blame) {
    struct error error = plain;
    struct phrase globals = monitor->hooks->name_global_ranks(monitor, blame);
    struct text text = text_over(error.text, sizeof error.text - strlen(globals.text));
    if (monitor->settings->name[0])
        text_add(&text, "communicator \"%s\": ", monitor->settings->name);
    text_add(&text, "%.*s", ERROR_TEXT_SIZE - 1, plain.text);
    memcpy(error.text + strlen(error.text), globals.text, strlen(globals.text) + 1);
    return error;
}

static bool await_failure(const struct peers *peers, int64_t span) {
    for (int64_t start = clock_now(); !peers_status(peers) && clock_now() - start < span;)
        clock_back_off(start - MILLISECOND);
    return peers_status(peers) != TUTTI_OK;
}

/* What this rank saw may only follow from a peer's earlier failure, so the node's counts. Whoever
   has claimed that is about to post it, unless it has died or stopped. */
static void adopt_failure(struct monitor *monitor, struct error error) {
    const struct peers *peers = &monitor->peers;
    if (await_failure(peers, ROUND_PERIOD)) {
        int *ranks = malloc((size_t)monitor->layout->size * sizeof *ranks), count = 0;
        for (int rank = 0; ranks && rank < monitor->layout->size; rank++)
            if (peers_blame(peers, rank))
                ranks[count++] = rank;
        monitor->blame = (struct blame){peers->state->failure.call, ranks, count};
        error = peers->state->failure.error;
    }
    monitor->error = with_name(monitor, error, monitor->blame);
    if (monitor->blame.call == ANY_CALL)
        monitor->blame.call = current_call(monitor);
    __atomic_store_n(&monitor->abort_page->failed, 1, __ATOMIC_SEQ_CST);
    atomic_store(&monitor->failure, error.status);
    __atomic_store_n(&monitor->abort_page->aborted, 1, __ATOMIC_RELEASE);
    note_saw_failure(monitor, rank_set_of(monitor->layout->local_rank));
    log_line(error.status == TUTTI_ERR_ABORTED ? LOG_INFO : LOG_WARN, "on rank %d: %s",
             monitor->layout->rank, monitor->error.text);
}

tutti_status monitor_blame(struct monitor *monitor, tutti_status status, struct blame blame) {
    struct error error = error_of(status);
    pthread_mutex_lock(&monitor->failure_lock);
    if (monitor->failure == TUTTI_OK) {
        peers_fail(&monitor->peers, error, blame);
        adopt_failure(monitor, error);
    }
    pthread_mutex_unlock(&monitor->failure_lock);
    return error_raise(&monitor->error);
}

tutti_status monitor_fail(struct monitor *monitor, tutti_status status) {
    int rank = status == TUTTI_ERR_ABORTED ? monitor->layout->rank : NO_RANK;
    rank = status == TUTTI_ERR_SYSTEM ? error_of_rank(monitor->layout->rank, status).rank : rank;
    struct blame blame = {ANY_CALL, &rank, rank >= 0 && rank < monitor->layout->size};
    return monitor_blame(monitor, status, blame);
}

/* Of the fault that a wait has left on the abort page, if any. */
static tutti_status explain_own_fault(struct monitor *monitor, struct fault *fault) {
    if (!abort_page_has_fault(monitor->abort_page))
        return TUTTI_OK;
    *fault = monitor->abort_page->fault;
    fault->call = wait_tracker_number(&monitor->tracker, fault->call, fault->hash);
    return explain_fault(monitor, *fault);
}

static __attribute__((cold, noinline)) tutti_status find_failure(struct monitor *monitor) {
    int64_t timeout_ms = monitor->settings->timeout_ms;
    struct fault fault;
    if (monitor->failure != TUTTI_OK)
        return error_raise(&monitor->error);
    tutti_status status = peers_status(&monitor->peers);
    if (status != TUTTI_OK)
        return monitor_blame(monitor, status, (struct blame){0});
    if ((status = explain_own_fault(monitor, &fault)) == TUTTI_OK)
        return TUTTI_OK;
    int peer = layout_global_rank(monitor->layout, (int)fault.peer);
    if (fault.kind > FAULT_UNPAIRED) { /* bad input: see device/routed_args.h */
        int culprit = (int)(fault.kind >> 32);
        return monitor_blame(monitor, status,
                             (struct blame){ANY_CALL, &culprit, culprit < monitor->layout->size});
    }
    if (fault.kind == FAULT_MISMATCH && fault.call > 0)
        return diagnose_mismatch(monitor, fault.call, peer);
    struct timed_out_wait wait = {BLOCKED_IN_CALL, fault.call, peer, timeout_ms, NULL};
    if (fault.kind == FAULT_TIMEOUT)
        return diagnose_timeout(monitor, wait);
    /* Nothing shows which end of a pair is wrong. */
    int ends[] = {peer, monitor->layout->rank}, count = status == TUTTI_ERR_MISMATCH ? 2 : 1;
    return monitor_blame(monitor, status, (struct blame){fault.call, ends, count});
}

tutti_status monitor_status(struct monitor *monitor) {
    bool has_failed = monitor->failure != TUTTI_OK || peers_status(&monitor->peers) != TUTTI_OK;
    return has_failed || abort_page_has_fault(monitor->abort_page) ? find_failure(monitor)
                                                                   : TUTTI_OK;
}

tutti_status monitor_peek(struct monitor *monitor, tutti_status found) {
    if (monitor->failure == TUTTI_OK && found == TUTTI_OK)
        found = explain_own_fault(monitor, &(struct fault){0});
    if (monitor->failure == TUTTI_OK && found != TUTTI_OK) {
        peers_announce(&monitor->peers);
        await_failure(&monitor->peers, PEEK_TIME);
    }
    if (monitor->failure != TUTTI_OK || peers_status(&monitor->peers) != TUTTI_OK)
        return find_failure(monitor);
    if (found == TUTTI_OK)
        return TUTTI_OK;
    return error_raise((struct error[]){with_name(monitor, error_of(found), (struct blame){0})});
}

/* The whole node must be, since one rank sends the snapshots of all. */
static bool is_idle(struct monitor *monitor, const struct heartbeat *heartbeat) {
    uint64_t activity = atomic_load(&monitor->peers.state->news) + heartbeat->started.number;
    bool is_busy = heartbeat->since[0] || heartbeat->since[1];
    for (int local = 0; local < monitor->layout->local_size; local++) {
        uint64_t blocked = LOG_GET(health_of(&monitor->peers)->ranks[local].log.blocked);
        is_busy |= blocked % BLOCKED_KINDS != NOT_BLOCKED;
        activity += blocked;
    }
    if (is_busy || activity != monitor->activity || monitor->quiet_since == 0)
        monitor->quiet_since = heartbeat->beat_at;
    monitor->activity = activity;
    return heartbeat->beat_at - monitor->quiet_since > IDLE_AFTER;
}

static void beat(struct monitor *monitor) {
    struct heartbeat *heartbeat = &monitor->tracker.heartbeat;
    heartbeat->now = clock_now();
    heartbeat->beat_at = clock_monotonic();
    if (monitor->is_watching)
        wait_tracker_update(&monitor->tracker, monitor->abort_page, monitor->diagnosing);
    heartbeat->slack = is_idle(monitor, heartbeat) ? IDLE_PERIOD - ROUND_PERIOD : 0;
    seqlock_write(monitor->own->heartbeat, heartbeat, sizeof *heartbeat);
}

int64_t monitor_round(struct monitor *monitor) {
    const struct heartbeat *heartbeat = &monitor->tracker.heartbeat;
    pthread_mutex_lock(&monitor->round_lock);
    beat(monitor);
    struct rank_set dead = liveness_check(monitor, heartbeat->beat_at);
    struct rank_set gone = rank_set_union(dead, peers_left(&monitor->peers, monitor->layout->node));
    if (monitor->is_watching)
        __atomic_store_n(&monitor->abort_page->gone, gone.words[0], __ATOMIC_RELAXED);
    note_saw_failure(monitor, dead);
    news_send(monitor);
    diagnosis_advance(monitor);
    int64_t period = ROUND_PERIOD + heartbeat->slack;
    pthread_mutex_unlock(&monitor->round_lock);
    return period;
}

static void update_abort_page(struct monitor *monitor, struct rank_set left) {
    struct abort_page *page = monitor->abort_page;
    bool has_news =
        abort_page_set_left(page, left) || __atomic_load_n(&page->aborted, __ATOMIC_ACQUIRE);
    __atomic_store_n(&page->clock, (uint64_t)clock_now(), __ATOMIC_RELEASE);
    struct doorbell *doorbells = __atomic_load_n(&page->doorbells, __ATOMIC_ACQUIRE);
    if (doorbells)
        doorbells_check(doorbells, page->doorbell_count, has_news, clock_now(),
                        monitor->settings->timeout_ms * MILLISECOND);
    if (monitor->has_warned_of_hold || monitor->failure == TUTTI_OK ||
        !__atomic_load_n(&page->stream_failed, __ATOMIC_ACQUIRE) ||
        !(__atomic_load_n(&page->holds, __ATOMIC_ACQUIRE) & HOLD_FOR_CALLER))
        return;
    monitor->has_warned_of_hold = true;
    log_line(LOG_WARN,
             "rank %d holds the stream of a failed call, and will fail the GPU's context in %lld "
             "ms unless the program aborts, shrinks or destroys the communicator: %s",
             monitor->layout->rank, (long long)monitor->settings->hold_ms, monitor->error.text);
}

/* Departures are read first, since a rank posts its failure before it leaves. */
static int64_t poll_monitor(struct handler *handler) {
    struct monitor *monitor = (struct monitor *)handler;
    struct rank_set left = peers_left(&monitor->peers, monitor->layout->node);
    int64_t period = monitor_round(monitor);
    if (!monitor->is_watching)
        return period;
    if (monitor_status(monitor) == TUTTI_OK && monitor->diagnosing == NOT_DIAGNOSING)
        cross_check(monitor);
    if (!monitor->members[0].on_gpu)
        backlog_watch(monitor);
    update_abort_page(monitor, left);
    monitor->hooks->end_round(monitor);
    void (*tick)(void *) = atomic_load(&monitor->tick);
    if (tick)
        tick(monitor->tick_argument);
    bool is_urgent = monitor->diagnosing != NOT_DIAGNOSING || health_is_asked(&monitor->peers);
    return is_urgent ? DIAGNOSIS_PERIOD : period;
}

void monitor_open(struct monitor *monitor, const struct settings *settings) {
    monitor->layout = monitor->tracker.layout = monitor->peers.layout;
    monitor->settings = settings;
    monitor->own = &health_of(&monitor->peers)->ranks[monitor->layout->local_rank];
    monitor->tracker.log = monitor->log = &monitor->own->log;
    pthread_mutex_init(&monitor->failure_lock, NULL);
    pthread_mutex_init(&monitor->round_lock, NULL);
    monitor->peers.handler.poll = poll_monitor;
    monitor->peers.handler.receive = news_receive;
    beat(monitor);
    context_add(&monitor->peers.handler);
}

tutti_status monitor_start(struct monitor *monitor, struct abort_page *abort_page,
                           const struct member *members, const struct monitor_hooks *hooks) {
    monitor->abort_page = abort_page;
    monitor->hooks = hooks;
    monitor->members = members;
    __atomic_store_n(&abort_page->clock, (uint64_t)clock_now(), __ATOMIC_RELAXED);
    monitor->is_watching = true;
    context_lock();
    tutti_status status = news_open(&monitor->news, monitor->layout);
    context_unlock();
    return status;
}

/* If it has made no call, its peers are hardly waiting, and see this in their next round. */
static void leave(struct monitor *monitor) {
    struct peers *peers = &monitor->peers;
    if (monitor->is_watching)
        monitor_status(monitor); /* peers must hear of a fault before they find this rank gone */
    pthread_mutex_lock(&monitor->round_lock);
    beat(monitor); /* with its last call */
    monitor->is_watching = false;
    monitor->diagnosing = NOT_DIAGNOSING;
    pthread_mutex_unlock(&monitor->round_lock);
    atomic_rank_set_add(&peers->sets[monitor->layout->node].left, monitor->layout->local_rank);
    if (peers_status(peers) != TUTTI_OK || LOG_GET(monitor->log->last_hash))
        peers_announce(peers);
    peers_wake_sleepers(peers);
    news_send(monitor);
    links_close(peers, monitor->settings->timeout_ms * MILLISECOND);
    context_remove(&peers->handler);
}

void monitor_close(struct monitor *monitor) {
    if (monitor->peers.handler.poll)
        leave(monitor);
    peers_close(&monitor->peers);
}

void monitor_free(struct monitor *monitor) {
    free((void *)monitor->blame.ranks);
    free(monitor->news.snapshots);
}
