/* The chair of a summit, which every node is until it finds an earlier one. */
#include <stdlib.h>

#include "base/entropy.h"
#include "control/shrink/caucus.h"
#include "control/shrink/summit.h"

/* A call keeps the caller from its own door, so it is short, and longer only in later sweeps. */
#define FIRST_CALL (300 * MILLISECOND)
#define LONGEST_TURN (20 * MILLISECOND)

struct chair {
    struct summit *summit;
    int64_t start;
    int next; /* the node to call */
    bool has_warned;
};

static struct job_id key_of(const struct summit *summit, int node, struct endpoint *door) {
    struct job_id key = id_derive(summit->id, ID_FOR_SUMMIT, 0, node);
    *door = id_endpoint(&key, &summit->quorum.stations[node].addresses);
    return key;
}

static void dismiss(struct summit *summit, int node) {
    wire_close(&summit->sockets[node].fd);
    summit->quorum.delegations[node].members = 0;
}

static void follow(struct summit *summit, int chair, int socket) {
    for (int node = 0; node < summit->quorum.layout->nodes; node++)
        dismiss(summit, node);
    summit->sockets[chair].fd = socket;
    summit->follows = true;
}

static tutti_status call_next(struct chair *chair) {
    struct summit *summit = chair->summit;
    const struct quorum *quorum = &summit->quorum;
    struct endpoint door;
    int node = chair->next, socket;
    if (quorum->layout->node == 0)
        return TUTTI_OK;
    chair->next = (node + 1) % quorum->layout->node;
    if (quorum_standing(quorum, node) == STANDING_LISTED ||
        quorum_fate(quorum, node) != FATE_UNKNOWN)
        return TUTTI_OK;
    int64_t span = FIRST_CALL + (clock_now() - chair->start) / 16;
    span = span < SUMMIT_MESSAGE_PATIENCE ? span : SUMMIT_MESSAGE_PATIENCE;
    struct job_id key = key_of(summit, node, &door);
    tutti_status status = door_dial(
        &door, key.secret, (struct deadline){clock_now() + span, summit->interrupt}, &socket);
    if (status == TUTTI_OK)
        follow(summit, node, socket);
    return status_is_shortage(status) ? status : TUTTI_OK;
}

/* Gives the sender's node, or -1. A listed node may have come early for the next shrink. */
static int hear(struct summit *summit, int socket, struct dispatch *dispatch) {
    const struct quorum *quorum = &summit->quorum;
    const struct delegation *delegation = &dispatch->delegation;
    struct deadline deadline = {.at = clock_now() + SUMMIT_MESSAGE_PATIENCE};
    bool is_welcome = wire_receive(socket, dispatch, sizeof *dispatch, deadline) == TUTTI_OK &&
                      (dispatch->verdict.status == TUTTI_OK || dispatch->refuses) &&
                      delegation_is_sound(delegation, quorum->layout) &&
                      delegation->node > quorum->layout->node &&
                      quorum_standing(quorum, delegation->node) != STANDING_LISTED;
    if (is_welcome && status_is_shortage((tutti_status)dispatch->verdict.status))
        summit->refusal = dispatch->verdict;
    return is_welcome ? delegation->node : -1;
}

static void hear_followers(struct summit *summit) {
    int nodes = summit->quorum.layout->nodes;
    struct dispatch dispatch;
    if (poll(summit->sockets, (nfds_t)nodes, 0) <= 0)
        return;
    for (int node = 0; node < nodes; node++) {
        if (!summit->sockets[node].revents)
            continue;
        if (hear(summit, summit->sockets[node].fd, &dispatch) == node)
            summit->quorum.delegations[node] = dispatch.delegation;
        else
            dismiss(summit, node);
    }
}

static bool is_awaited(const struct chair *chair, int node) {
    const struct quorum *quorum = &chair->summit->quorum;
    int64_t waited = clock_now() - chair->start;
    if (quorum->delegations[node].members || waited > summit_patience(chair->summit->timeout_ms))
        return false;
    enum standing standing = quorum_standing(quorum, node);
    return quorum_fate(quorum, node) == FATE_UNKNOWN &&
           (standing == STANDING_EXPECTED ||
            (standing == STANDING_SUSPECT && waited < 2 * SUSPECTS_GRACE));
}

static bool awaits_any(const struct chair *chair) {
    for (int node = 0; node < chair->summit->quorum.layout->nodes; node++)
        if (is_awaited(chair, node))
            return true;
    return false;
}

/* A node that calls again has a new speaker. */
static tutti_status admit(struct chair *chair, const unsigned char *key, int64_t span) {
    struct summit *summit = chair->summit;
    struct deadline deadline = {clock_now() + span, summit->interrupt};
    struct dispatch dispatch;
    tutti_status status;
    int socket;
    while ((status = door_admit(&summit->door, key, deadline, &socket)) == TUTTI_OK) {
        int node = hear(summit, socket, &dispatch);
        if (node < 0) {
            wire_close(&socket);
        } else {
            dismiss(summit, node);
            summit->sockets[node].fd = socket;
            summit->quorum.delegations[node] = dispatch.delegation;
        }
        if (clock_now() > deadline.at || !awaits_any(chair))
            break;
    }
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

static bool may_come(const struct quorum *quorum, int node) {
    return !quorum->delegations[node].members && quorum_fate(quorum, node) == FATE_UNKNOWN;
}

/* Without a quorum it is worth waiting for suspects too, and for listed nodes to end. */
static bool has_hope(const struct chair *chair) {
    const struct quorum *quorum = &chair->summit->quorum;
    bool any_may_come = false;
    for (int node = 0; node < quorum->layout->nodes; node++)
        any_may_come |= may_come(quorum, node);
    return any_may_come && clock_now() - chair->start < summit_patience(chair->summit->timeout_ms);
}

static void warn_if_long(struct chair *chair) {
    const struct quorum *quorum = &chair->summit->quorum;
    const struct layout *layout = quorum->layout;
    int64_t waited = clock_now() - chair->start;
    if (chair->has_warned || waited <= warning_time(chair->summit->timeout_ms))
        return;
    int *ranks = malloc((size_t)layout->size * sizeof *ranks), count = 0;
    for (int rank = 0; ranks && rank < layout->size; rank++)
        if (may_come(quorum, layout->node_of[rank]))
            ranks[count++] = rank;
    if (count > 0)
        warn_of_absence(layout->rank, waited, "tutti_comm_shrink", ranks, count);
    free(ranks);
    chair->has_warned = true;
}

/* TUTTI_IN_PROGRESS while it is too early. */
static tutti_status try_to_rule(const struct chair *chair, struct ruling *ruling) {
    if (awaits_any(chair))
        return TUTTI_IN_PROGRESS;
    if (chair->summit->refusal.status != TUTTI_OK)
        return verdict_announce(&chair->summit->refusal);
    tutti_status status = quorum_rule(&chair->summit->quorum, ruling);
    if (status == TUTTI_IN_PROGRESS && !has_hope(chair))
        return TUTTI_ERR_PEER_LOST;
    return status == TUTTI_OK ? entropy_fill(&ruling->nonce, sizeof ruling->nonce) : status;
}

/* Gives the successor's count of nodes, and in `origins` the node that each of them was. */
static int number_nodes(const struct layout *parent, const uint64_t *members, int *origins) {
    int nodes = 0;
    for (int rank = 0; rank < parent->size; rank++) {
        int node = parent->node_of[rank];
        if (members[node] && __builtin_ctzll(members[node]) == parent->local_rank_of[rank])
            origins[nodes++] = node;
    }
    return nodes;
}

/* A follower that cannot be told shows when the nodes are next checked. */
static tutti_status announce(struct summit *summit, struct ruling *ruling, uint64_t *members) {
    const struct quorum *quorum = &summit->quorum;
    size_t nodes = (size_t)quorum->layout->nodes;
    int *origins = calloc(nodes, sizeof *origins);
    if (!origins)
        return error_from_errno("allocate the list of nodes");
    for (size_t node = 0; node < nodes; node++)
        members[node] = quorum->delegations[node].members;
    for (int node = number_nodes(quorum->layout, members, origins); node-- > 0;) {
        struct deadline deadline = {.at = clock_now() + SUMMIT_MESSAGE_PATIENCE};
        struct ruling theirs = *ruling;
        int socket = summit->sockets[origins[node]].fd;
        theirs.parent = quorum->delegations[origins[node ? tree_parent(node) : 0]].door;
        summit->unready += socket >= 0;
        if (socket < 0)
            *ruling = theirs;
        else if (wire_send(socket, &theirs, sizeof theirs, deadline) == TUTTI_OK)
            wire_send(socket, members, nodes * sizeof *members, deadline);
    }
    free(origins);
    return TUTTI_OK;
}

static void note_own_node(struct summit *summit) {
    summit_update_fates(summit);
    summit->quorum.delegations[summit->quorum.layout->node] = summit->own.delegation;
}

/* It gives its door as much time as it spent on calling. */
static tutti_status take_turn(struct chair *chair) {
    struct summit *summit = chair->summit;
    struct endpoint door;
    struct job_id key = key_of(summit, summit->quorum.layout->node, &door);
    tutti_status status = TUTTI_OK;
    int64_t before = clock_now(), turn = (before - chair->start) / 16 + MILLISECOND;
    TRY(call_next(chair));
    if (summit->follows)
        return TUTTI_OK;
    if (summit->door.port == 0)
        TRY(door_open(&summit->door, door.ports));
    TRY(admit(chair, key.secret,
              clock_now() - before + (turn < LONGEST_TURN ? turn : LONGEST_TURN)));
    hear_followers(summit);
    note_own_node(summit);
    TRY(deadline_interrupted((struct deadline){.interrupt = summit->interrupt}));
done:
    return status;
}

tutti_status summit_preside(struct summit *summit, struct ruling *ruling, uint64_t *members) {
    struct chair chair = {summit, .start = clock_now()};
    tutti_status status;
    note_own_node(summit);
    while ((status = try_to_rule(&chair, ruling)) == TUTTI_IN_PROGRESS) {
        TRY(take_turn(&chair));
        if (summit->follows)
            goto done;
        warn_if_long(&chair);
    }
    summit->is_refused = status != TUTTI_OK;
    ruling->verdict = verdict_of(summit->quorum.layout->rank, status);
    TRY(announce(summit, ruling, members));
    status = FAIL((tutti_status)ruling->verdict.status, "%s", ruling->verdict.reason);
done:
    door_close(&summit->door);
    return status;
}
