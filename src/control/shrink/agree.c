/* The agreement between nodes from its start to its commit, and the part of a follower. */
#include "control/shrink/agree.h"

#include <stdlib.h>

bool agree_update_vote(struct agree *agree) {
    const struct layout *layout = agree->quorum.layout;
    bool is_news = false;
    for (int edge = 0; edge < TREE_EDGES; edge++) {
        int node = tree_neighbour(layout, layout->node, edge);
        uint8_t end = node < 0 ? NODE_MAY_LIVE : (uint8_t)node_end_of(&agree->parent->peers, node);
        is_news |= end != agree->own.vote.ends[edge];
        agree->own.vote.ends[edge] = end;
    }
    return is_news;
}

static tutti_status raise_received(struct error error) {
    if (error.status != TUTTI_OK && (int)error.status < TUTTI_ERR_ARGUMENT)
        error.status = TUTTI_ERR_MISMATCH;
    return error_raise(&error);
}

/* TUTTI_IN_PROGRESS if the coordinator has gone, or has stopped answering. */
static tutti_status await_decision(struct agree *agree, struct decision *decision,
                                   struct rank_set *survivors) {
    struct conn *conn = agree->coordinator;
    size_t bytes = (size_t)agree->quorum.layout->nodes * sizeof *survivors;
    int64_t start = clock_now(), end = agree_soon().at + agree_timeout(agree->timeout_ms);
    for (bool is_new = true; is_new || !conn_has_input(conn); is_new = agree_update_vote(agree)) {
        if (is_new)
            conn_send(conn, &agree->own, sizeof agree->own, -1, agree_soon());
        tutti_status status = interrupt_check(agree->interrupt);
        if (status != TUTTI_OK || clock_now() > end)
            return status != TUTTI_OK ? status : TUTTI_IN_PROGRESS;
        clock_back_off(start - MILLISECOND);
    }
    if (conn_receive(conn, decision, sizeof *decision, NULL, agree_soon()) != TUTTI_OK ||
        conn_receive(conn, survivors, bytes, NULL, agree_soon()) != TUTTI_OK)
        return TUTTI_IN_PROGRESS;
    agree->is_refused = decision->error.status != TUTTI_OK;
    agree->unready = 1;
    return raise_received(decision->error);
}

tutti_status agree_run(struct agree *agree, struct decision *decision, struct rank_set *survivors) {
    size_t nodes = (size_t)agree->quorum.layout->nodes;
    int64_t start = clock_now(), last_start = start + 2 * agree_timeout(agree->timeout_ms);
    agree->conns = calloc(nodes, sizeof *agree->conns);
    agree->quorum.votes = calloc(nodes, sizeof *agree->quorum.votes);
    if (!agree->conns || !agree->quorum.votes)
        return error_from_errno("allocate the list of nodes");
    for (; clock_now() < last_start; clock_back_off(start)) {
        tutti_status status = agree_coordinate(agree, decision, survivors);
        if (status == TUTTI_OK && agree->coordinator)
            status = await_decision(agree, decision, survivors);
        agree->has_decision = status == TUTTI_OK;
        if (status != TUTTI_IN_PROGRESS)
            return status;
        conn_close(agree->coordinator);
        agree->coordinator = NULL;
    }
    agree->is_refused = true;
    return FAIL(TUTTI_ERR_TIMEOUT, "the nodes did not agree on the survivors in time");
}

tutti_status agree_check(struct agree *agree) {
    tutti_status status = TUTTI_OK;
    for (int node = 0; node < agree->quorum.layout->nodes; node++) {
        struct agree_message message;
        if ((agree->own.is_ready && agree->unready == 0) || !conn_has_input(&agree->conns[node]))
            continue;
        if (conn_receive(&agree->conns[node], &message, sizeof message, NULL, agree_soon()))
            return FAIL(TUTTI_ERR_PEER_LOST, "the leader of %s went away during the shrink",
                        name_node(agree->quorum.layout, node).text);
        TRY(raise_received(message.error));
        agree->unready -= message.is_ready;
    }
done:
    return status;
}

static void send_own(const struct agree *agree) {
    for (int node = 0; node < agree->quorum.layout->nodes; node++)
        conn_post(&agree->conns[node], DATA_FRAME(agree->own), &agree->own);
}

/* It heeds no interrupt: once this node has said that it is ready, the others may go on with it. */
tutti_status agree_commit(struct agree *agree) {
    int64_t timeout = agree_timeout(agree->timeout_ms) * (agree->coordinator ? 2 : 1);
    tutti_status status = TUTTI_OK;
    agree->own.is_ready = true;
    if (agree->coordinator)
        send_own(agree);
    for (int64_t start = clock_now(); agree->unready > 0; clock_back_off(start - MILLISECOND))
        TRY(clock_now() - start < timeout
                ? agree_check(agree)
                : FAIL(TUTTI_ERR_TIMEOUT, "a node stopped answering at the end of the shrink"));
    if (!agree->coordinator)
        send_own(agree);
done:
    return status;
}

/* After a shortage, a node that found this one gone would take that for a loss, and try again
   alone. So each follower ends its direction once its round has ended, and the coordinator closes
   when all have. */
void agree_close(struct agree *agree, tutti_status status) {
    struct deadline deadline = agree_soon();
    agree->own.error = error_of(status);
    if (agree->conns && status != TUTTI_OK)
        send_own(agree);
    for (int node = 0; agree->conns && node < agree->quorum.layout->nodes; node++) {
        struct conn *conn = &agree->conns[node];
        bool lingers = status_is_shortage(status) && agree->has_decision && conn->is_open;
        if (lingers && agree->coordinator)
            shutdown(conn->socket, SHUT_WR);
        for (struct agree_message unread;
             lingers && conn_receive(conn, &unread, sizeof unread, NULL, deadline) == TUTTI_OK;)
            continue;
        conn_close(conn);
    }
    error_raise(&agree->own.error);
    free(agree->conns);
    free(agree->quorum.votes);
}
