/* A summit from its start to its seal, and the part of a node that follows. */
#include "control/shrink/summit.h"

#include <stdlib.h>
#include <sys/socket.h>

/* A follower looks at its lifelines this often. */
#define TURN (20 * MILLISECOND)

/* Time to outlast one chair that stops, and then to wait for the other nodes. */
int64_t summit_longest(int64_t timeout_ms) {
    return 3 * summit_patience(timeout_ms) + 2 * SUMMIT_MESSAGE_PATIENCE;
}

bool summit_update_fates(struct summit *summit) {
    uint8_t *fates = summit->own.delegation.fates;
    bool is_news = false;
    for (int link = 0; link < summit->tree->links; link++) {
        enum fate fate = lifeline_fate(summit->tree, link);
        is_news |= fate > fates[link];
        fates[link] = fate > fates[link] ? (uint8_t)fate : fates[link];
    }
    return is_news;
}

static struct deadline soon(void) {
    return (struct deadline){.at = clock_now() + SUMMIT_MESSAGE_PATIENCE};
}

static struct pollfd *socket_to_chair(const struct summit *summit) {
    struct pollfd *socket = summit->sockets;
    while (socket->fd < 0)
        socket++;
    return socket;
}

static tutti_status adopt(const struct verdict *verdict) {
    if (verdict->status == TUTTI_OK)
        return TUTTI_OK;
    return FAIL(verdict->status < TUTTI_ERR_ARGUMENT ? TUTTI_ERR_MISMATCH
                                                     : (tutti_status)verdict->status,
                "%.*s", ERROR_TEXT_SIZE - 1, verdict->reason);
}

/* TUTTI_IN_PROGRESS if the chair has gone, or has stopped answering. */
static tutti_status await_ruling(struct summit *summit, struct ruling *ruling, uint64_t *members) {
    struct pollfd *chair = socket_to_chair(summit);
    size_t bytes = (size_t)summit->quorum.layout->nodes * sizeof *members;
    int64_t end = clock_now() + summit_patience(summit->timeout_ms) + SUMMIT_MESSAGE_PATIENCE;
    tutti_status status = TUTTI_IN_PROGRESS;
    for (bool is_news = true; status == TUTTI_IN_PROGRESS; is_news = summit_update_fates(summit)) {
        if (is_news)
            wire_send(chair->fd, &summit->own, sizeof summit->own, soon());
        status = deadline_interrupted((struct deadline){.interrupt = summit->interrupt});
        if (status != TUTTI_OK || clock_now() > end)
            return status != TUTTI_OK ? status : TUTTI_IN_PROGRESS;
        status = packet_poll(chair, 1, (struct deadline){.at = clock_now() + TURN});
    }
    if (status != TUTTI_OK)
        return status;
    if (wire_receive(chair->fd, ruling, sizeof *ruling, soon()) != TUTTI_OK ||
        wire_receive(chair->fd, members, bytes, soon()) != TUTTI_OK)
        return TUTTI_IN_PROGRESS;
    summit->is_refused = ruling->verdict.status != TUTTI_OK;
    return adopt(&ruling->verdict);
}

tutti_status summit_meet(struct summit *summit, struct ruling *ruling, uint64_t *members) {
    size_t nodes = (size_t)summit->quorum.layout->nodes;
    int64_t start = clock_now(), last_start = start + 2 * summit_patience(summit->timeout_ms);
    summit->sockets = calloc(nodes, sizeof *summit->sockets);
    summit->quorum.delegations = calloc(nodes, sizeof *summit->quorum.delegations);
    for (size_t node = 0; summit->sockets && node < nodes; node++)
        summit->sockets[node] = (struct pollfd){-1, POLLIN, 0};
    if (!summit->sockets || !summit->quorum.delegations)
        return error_from_errno("allocate the list of nodes");
    for (; clock_now() < last_start; clock_back_off(start)) {
        tutti_status status = summit_preside(summit, ruling, members);
        if (status == TUTTI_OK && summit->follows)
            status = await_ruling(summit, ruling, members);
        summit->has_ruling = status == TUTTI_OK;
        if (status != TUTTI_IN_PROGRESS)
            return status;
        wire_close(&socket_to_chair(summit)->fd);
        summit->follows = false;
    }
    summit->is_refused = true;
    return FAIL(TUTTI_ERR_TIMEOUT, "the nodes did not agree on the survivors in time");
}

static tutti_status hear_node(struct summit *summit, int node) {
    char name[NODE_TEXT_SIZE];
    struct dispatch heard = {0};
    int socket = summit->sockets[node].fd;
    if ((summit->follows ? wire_receive(socket, &heard.verdict, sizeof heard.verdict, soon())
                         : wire_receive(socket, &heard, sizeof heard, soon())) != TUTTI_OK)
        return FAIL(TUTTI_ERR_PEER_LOST, "the speaker of %s went away during the shrink",
                    layout_name(summit->quorum.layout, node, name));
    summit->unready -= heard.is_ready && heard.verdict.status == TUTTI_OK;
    summit->has_go = summit->follows && heard.verdict.status == TUTTI_OK;
    return adopt(&heard.verdict);
}

static tutti_status hear_nodes(struct summit *summit, struct deadline deadline) {
    int nodes = summit->quorum.layout->nodes;
    tutti_status status = packet_poll(summit->sockets, nodes, deadline);
    for (int node = 0; node < nodes && status == TUTTI_OK; node++)
        if (summit->sockets[node].revents)
            status = hear_node(summit, node);
    return status;
}

tutti_status summit_check(struct summit *summit) {
    tutti_status status = hear_nodes(summit, (struct deadline){0});
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

/* Sends a follower's dispatch, or the chair's verdict. */
static void tell_nodes(const struct summit *summit) {
    const void *message = summit->follows ? (const void *)&summit->own : &summit->own.verdict;
    size_t bytes = summit->follows ? sizeof summit->own : sizeof summit->own.verdict;
    for (int node = 0; node < summit->quorum.layout->nodes; node++)
        if (summit->sockets[node].fd >= 0)
            wire_send(summit->sockets[node].fd, message, bytes, (struct deadline){0});
}

/* It heeds no interrupt: once this node has said that it is ready, the others may go on with it. */
tutti_status summit_seal(struct summit *summit) {
    int64_t patience = summit_patience(summit->timeout_ms);
    struct deadline deadline = {.at = clock_now() + patience + (summit->follows ? patience : 0)};
    tutti_status status = TUTTI_OK;
    summit->own.is_ready = true;
    if (summit->follows)
        tell_nodes(summit);
    while (status == TUTTI_OK && (summit->follows ? !summit->has_go : summit->unready > 0))
        status = hear_nodes(summit, deadline);
    if (status == TUTTI_OK && !summit->follows)
        tell_nodes(summit);
    if (status == TUTTI_IN_PROGRESS)
        return FAIL(TUTTI_ERR_TIMEOUT, "a node stopped answering at the end of the shrink");
    return status;
}

/* A node that found this one's door gone would take that for a loss, and try again alone. So each
   follower ends its direction once its round has ended, and the chair closes when all have. */
static void await_others_ends(const struct summit *summit) {
    struct deadline deadline = soon();
    for (int node = 0; node < summit->quorum.layout->nodes; node++) {
        int socket = summit->sockets[node].fd;
        char unread[sizeof(struct dispatch)];
        if (socket >= 0 && summit->follows)
            shutdown(socket, SHUT_WR);
        while (socket >= 0 && wire_receive(socket, unread, sizeof unread, deadline) == TUTTI_OK)
            continue;
    }
}

void summit_close(struct summit *summit, tutti_status status) {
    if (summit->sockets) {
        summit->own.verdict = verdict_of(summit->quorum.layout->rank, status);
        if (status != TUTTI_OK)
            tell_nodes(summit);
        if (status_is_shortage(status) && summit->has_ruling)
            await_others_ends(summit);
        for (int node = 0; node < summit->quorum.layout->nodes; node++)
            wire_close(&summit->sockets[node].fd);
        tutti_private_error("%s", summit->own.verdict.reason);
    }
    free(summit->sockets);
    free(summit->quorum.delegations);
}
