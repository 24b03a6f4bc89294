/* The coordinator of a shrink, which every node is until it finds an earlier one. */
#include <stdlib.h>

#include "base/entropy.h"
#include "control/shrink/agree.h"
#include "control/shrink/node_agree.h"
#include "control/sock/listener.h"

/* How long it dials one node before it goes on to the next. That grows in later sweeps. */
#define FIRST_CALL_TIME (300 * MILLISECOND)

struct coordinator {
    struct agree *agree;
    struct listener listener;
    struct dialer dialer;
    int64_t start, call_ends_at;
    int called; /* the node */
    bool has_warned;
};

static struct endpoint endpoint_of(const struct agree *agree, int node) {
    struct endpoint endpoint = id_derive(agree->id, FOR_AGREEMENT, 0, node).home;
    endpoint.addresses = agree->quorum.nodes[node].addresses;
    return endpoint;
}

static void drop_follower(struct agree *agree, int node) {
    conn_close(&agree->conns[node]);
    agree->quorum.votes[node] = (struct node_vote){0};
}

/* Calls the earlier nodes in turn, and follows the first that answers. */
static tutti_status call_earlier_nodes(struct coordinator *self) {
    struct agree *agree = self->agree;
    const struct quorum *quorum = &agree->quorum;
    struct dialer *dialer = &self->dialer;
    int64_t now = clock_now(), span = FIRST_CALL_TIME + (now - self->start) / 16;
    for (int i = 0; i < quorum->layout->node && dialer->count == 0; i++) {
        int node = self->called = (self->called + 1) % quorum->layout->node;
        self->call_ends_at = now + time_clamp(span, 0, AGREE_MESSAGE_TIMEOUT);
        if (quorum_node_state(quorum, node) != MEMBER_EXCLUDED &&
            quorum_node_end(quorum, node) == NODE_MAY_LIVE)
            dialer_start(dialer, endpoint_of(agree, node), id_key(agree->id, FOR_AGREEMENT, node),
                         -1);
    }
    struct conn conn;
    tutti_status status = dialer_advance(dialer, &conn);
    if (status != TUTTI_IN_PROGRESS || now > self->call_ends_at)
        dialer_close(dialer);
    for (int follower = 0; status == TUTTI_OK && follower < quorum->layout->nodes; follower++)
        drop_follower(agree, follower);
    if (status == TUTTI_OK)
        *(agree->coordinator = &agree->conns[self->called]) = conn;
    return status_is_shortage(status) ? status : TUTTI_OK;
}

/* Takes the vote on a connection, which replaces any earlier one of that node: it may have a new
   leader. An excluded node may have come early for the next shrink, and is not let in. */
static void receive_vote(struct agree *agree, struct conn conn) {
    const struct quorum *quorum = &agree->quorum;
    struct agree_message message;
    if (conn_receive(&conn, &message, sizeof message, NULL, agree_soon()) != TUTTI_OK ||
        (message.error.status != TUTTI_OK && !message.refuses) ||
        !node_vote_is_sound(&message.vote, quorum->layout) ||
        message.vote.node <= quorum->layout->node ||
        quorum_node_state(quorum, message.vote.node) == MEMBER_EXCLUDED) {
        conn_close(&conn);
        return;
    }
    if (status_is_shortage(message.error.status))
        agree->refusal = message.error;
    drop_follower(agree, message.vote.node);
    agree->conns[message.vote.node] = conn;
    quorum->votes[message.vote.node] = message.vote;
}

static bool may_come(const struct quorum *quorum, int node) {
    return !quorum_has_vote(quorum, node) && quorum_node_end(quorum, node) == NODE_MAY_LIVE;
}

/* Without a quorum it is worth waiting for suspects too, and for the proof that a node has gone. */
static bool awaits_any(const struct coordinator *self, bool lacks_quorum) {
    const struct quorum *quorum = &self->agree->quorum;
    int64_t waited = clock_now() - self->start;
    bool is_early = waited < 2 * SUSPECT_TIMEOUT, awaits = false;
    for (int node = 0; node < quorum->layout->nodes && !awaits; node++) {
        enum member_state state = lacks_quorum ? MEMBER_EXPECTED : quorum_node_state(quorum, node);
        bool is_expected = state == MEMBER_EXPECTED || (state == MEMBER_SUSPECT && is_early);
        bool lacks_proof = lacks_quorum && is_early && quorum_node_end(quorum, node) == NODE_GONE;
        awaits = may_come(quorum, node) ? is_expected : lacks_proof;
    }
    return awaits && waited < agree_timeout(self->agree->timeout_ms);
}

static void warn_if_long(struct coordinator *self) {
    const struct quorum *quorum = &self->agree->quorum;
    const struct layout *layout = quorum->layout;
    int64_t waited = clock_now() - self->start;
    if (self->has_warned || waited <= warning_time(self->agree->timeout_ms))
        return;
    self->has_warned = true;
    int *ranks = malloc((size_t)layout->size * sizeof *ranks), count = 0;
    for (int rank = 0; ranks && rank < layout->size; rank++)
        if (may_come(quorum, layout->node_of[rank]))
            ranks[count++] = rank;
    warn_of_absence(layout->rank, waited, "tutti_comm_shrink", ranks, count);
    free(ranks);
}

/* TUTTI_IN_PROGRESS while it is too early. */
static tutti_status try_to_decide(struct coordinator *self, struct decision *decision) {
    struct agree *agree = self->agree;
    agree_update_vote(agree);
    agree->quorum.votes[agree->quorum.layout->node] = agree->own.vote;
    if (awaits_any(self, false))
        return TUTTI_IN_PROGRESS;
    if (agree->refusal.status != TUTTI_OK)
        return error_raise(&agree->refusal);
    tutti_status status = quorum_decide(&agree->quorum, decision);
    if (status == TUTTI_IN_PROGRESS && !awaits_any(self, true))
        return TUTTI_ERR_PEER_LOST;
    return status == TUTTI_OK ? entropy_fill(&decision->nonce, sizeof decision->nonce) : status;
}

static tutti_status call_and_listen(struct coordinator *self) {
    struct agree *agree = self->agree;
    const struct layout *layout = agree->quorum.layout;
    struct key key = id_key(agree->id, FOR_AGREEMENT, layout->node);
    tutti_status status = call_earlier_nodes(self);
    if (status != TUTTI_OK || agree->coordinator)
        return status;
    if (!self->listener.is_open)
        TRY(listener_open_tcp(&self->listener, endpoint_of(agree, layout->node).ports, -1));
    for (struct conn conn; (status = listener_accept(&self->listener, &key, &conn)) == TUTTI_OK;)
        receive_vote(agree, conn);
    TRY(status > TUTTI_IN_PROGRESS ? status : interrupt_check(agree->interrupt));
    for (int node = 0; node < layout->nodes; node++)
        if (conn_has_input(&agree->conns[node])) {
            struct conn conn = agree->conns[node];
            agree->conns[node] = (struct conn){0};
            drop_follower(agree, node);
            receive_vote(agree, conn);
        }
done:
    return status;
}

/* A follower that cannot be told shows when the nodes are next checked. */
tutti_status agree_coordinate(struct agree *agree, struct decision *decision,
                              struct rank_set *survivors) {
    struct coordinator coordinator = {agree, .start = clock_now(), .called = -1};
    size_t nodes = (size_t)agree->quorum.layout->nodes;
    tutti_status status;
    while ((status = try_to_decide(&coordinator, decision)) == TUTTI_IN_PROGRESS) {
        if ((status = call_and_listen(&coordinator)) != TUTTI_OK || agree->coordinator)
            goto done;
        warn_if_long(&coordinator);
        clock_back_off(coordinator.start - MILLISECOND);
    }
    agree->is_refused = status != TUTTI_OK;
    decision->error = error_of(status);
    for (size_t node = 0; node < nodes; node++)
        survivors[node] = agree->quorum.votes[node].members;
    for (struct conn *conn = agree->conns; conn < agree->conns + nodes; conn++) {
        agree->unready += conn->is_open;
        if (conn->is_open && !conn_send(conn, decision, sizeof *decision, -1, agree_soon()))
            conn_send(conn, survivors, nodes * sizeof *survivors, -1, agree_soon());
    }
    error_raise(&decision->error);
done:
    listener_close(&coordinator.listener);
    dialer_close(&coordinator.dialer);
    return status;
}
