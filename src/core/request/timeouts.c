/* Gives up on peers that are late or have left. Only a request with a timeout makes that a failure
   of the communicator. */
#include <inttypes.h>

#include "base/clock.h"
#include "control/health/monitor.h"
#include "control/oob/catch_up.h"
#include "core/observe/observer.h"
#include "core/request/protocol.h"

static void note_progress(struct io *end, int64_t now) {
    if (end->has_moved || !end->idle_since)
        end->idle_since = now;
    end->has_moved = false;
}

/* Messages for other receives are no progress, unless this one's may be behind a long one. */
static int64_t idle_time(const struct requests *requests, const struct transfer *transfer,
                         int64_t now) {
    if (transfer->signature.root == TUTTI_ANY_SOURCE)
        return now - transfer->request->idle_since;
    const struct peer *peer = requests->peers[transfer->signature.root];
    bool sends = transfer->signature.kind == SEND;
    const struct io *end = sends ? &peer->out : &peer->in;
    bool is_queued = end->phase == IO_IN_PAYLOAD || transfer->message == MESSAGE_DATA ||
                     (sends && transfer->message != MESSAGE_ANNOUNCE);
    int64_t since = transfer->request->idle_since;
    return now - (is_queued && end->idle_since > since ? end->idle_since : since);
}

static void time_out(struct requests *requests, const struct transfer *transfer, bool is_fatal,
                     int64_t timeout_ms) {
    char call[128];
    int peer = transfer->signature.root;
    if (peer == TUTTI_ANY_SOURCE) {
        monitor_fail(&requests->comm->monitor,
                     FAIL(TUTTI_ERR_TIMEOUT,
                          "rank %d waited in recv(%s) from any source for %" PRId64
                          " ms; if the sender is only slow, raise TUTTI_TIMEOUT_MS",
                          requests->comm->rank, signature_name(&transfer->signature, NULL).text,
                          timeout_ms));
        return;
    }
    struct text text = text_over(call, sizeof call);
    text_add_call(&text, &transfer->signature);
    tutti_private_error("rank %d kept rank %d waiting in %s for %" PRId64 " ms; " RAISE_TIMEOUT,
                        peer, requests->comm->rank, call, timeout_ms);
    struct timed_out_wait timed_out = {BLOCKED_IN_CALL, .peer = peer, .waited_ms = timeout_ms,
                                       .what = call};
    if (is_fatal)
        diagnose_timeout(&requests->comm->monitor, timed_out);
    else
        peer_drop(requests, requests->peers[peer], TUTTI_ERR_TIMEOUT);
}

/* The transfer that has been idle for longest. */
static const struct transfer *slowest_of(const struct requests *requests,
                                         const tutti_request *request, int64_t now, int64_t *idle) {
    const struct transfer *slowest = NULL;
    *idle = -1;
    for (const struct transfer *each = request->transfers;
         each < request->transfers + request->count; each++) {
        int64_t waited = each->has_ended ? -1 : idle_time(requests, each, now);
        if (waited > *idle) {
            *idle = waited;
            slowest = each;
        }
    }
    return slowest;
}

/* While the communicator is being destroyed, its timeout bounds the requests that have none. */
static void check_timeouts(struct requests *requests, int64_t now) {
    struct monitor *monitor = &requests->comm->monitor;
    tutti_request *request;
    TAILQ_FOREACH(request, &requests->under_way, link) {
        int64_t given = atomic_load(&request->timeout_ms), idle;
        int64_t timeout_ms = given > 0 ? given : monitor->settings->timeout_ms;
        if (!given && !requests->closing_since)
            continue;
        request->idle_since = request->idle_since ? request->idle_since : now;
        const struct transfer *slowest = slowest_of(requests, request, now, &idle);
        idle = catch_up_idle_time(idle);
        int64_t awaited_since = atomic_load(&request->awaited_since);
        if (awaited_since)
            wait_total_add(&monitor->abort_page->waited, awaited_since, now);
        if (slowest && idle > SLOW_WAIT_NS && slowest->signature.root != TUTTI_ANY_SOURCE)
            abort_page_remote_wait(monitor->abort_page, 0, signature_hash(&slowest->signature),
                                   slowest->signature.root, idle);
        if (slowest && idle / MILLISECOND > timeout_ms) {
            time_out(requests, slowest, given, timeout_ms);
            return;
        }
    }
}

/* A transfer with `rank`: of a request that has a timeout, if there is one. */
static const struct transfer *find_transfer(const struct requests *requests, int rank) {
    const struct transfer *found = NULL;
    const tutti_request *request;
    TAILQ_FOREACH(request, &requests->under_way, link) {
        for (size_t i = 0; i < request->count; i++) {
            const struct transfer *each = &request->transfers[i];
            if (!each->has_ended && each->signature.root == rank &&
                (!found || atomic_load(&request->timeout_ms)))
                found = each;
        }
    }
    return found;
}

/* Whether the peer, which has left, may have done its part of the next message that way. */
static bool may_move_more(const struct monitor *monitor, const struct peer *peer, bool sends) {
    return !departure_lacks_transfer(&monitor->peers, peer->rank, !sends,
                                     peer->messages[sends] + 1);
}

/* What the peer sent before it left is read first, for receives that are yet to come. */
static void check_departure(struct requests *requests, struct peer *peer) {
    struct monitor *monitor = &requests->comm->monitor;
    if (peer->is_dropped || !peers_has_left(&monitor->peers, peer->rank))
        return;
    peer->is_drained = true;
    if (may_move_more(monitor, peer, false) ||
        (peer->out.phase != IO_IDLE && may_move_more(monitor, peer, true)))
        return;
    const struct transfer *needy = find_transfer(requests, peer->rank);
    tutti_status status = needy ? peer_explain_loss(requests, needy) : TUTTI_ERR_PEER_LOST;
    if (needy && atomic_load(&needy->request->timeout_ms))
        monitor_blame(monitor, status, (struct blame){0, &peer->rank, 1});
    else
        peer_drop(requests, peer, status);
}

void requests_check(struct requests *requests, int64_t now) {
    int dropped = 0;
    for (struct peer *peer = requests->active; peer; peer = peer->next_active) {
        note_progress(&peer->in, now);
        note_progress(&peer->out, now);
        check_departure(requests, peer);
        dropped += peer->is_dropped;
    }
    if (monitor_status(&requests->comm->monitor) != TUTTI_OK)
        return;
    if (dropped > 0 && dropped == requests->comm->size - 1)
        any_source_end(requests, FAIL(TUTTI_ERR_PEER_LOST,
                                      "all other ranks destroyed their communicators, but rank %d "
                                      "needs one for a receive from any source",
                                      requests->comm->rank));
    check_timeouts(requests, now);
}
