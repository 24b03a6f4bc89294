/* Links nodes into a tree. */
#include "control/meet/tree.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "control/net/frame.h"
#include "control/net/heirs.h"
#include "control/net/locker.h"

/* A machine that answers nothing for this long, or for half the timeout, counts as lost. */
enum { SHORTEST_SILENCE_MS = 5000, LONGEST_SILENCE_MS = 60000 };

#define ADVICE "; set TUTTI_SOCKET_IFNAME to an interface that joins the nodes"

static void prepare_links(struct tree *tree, const struct layout *layout, int64_t timeout_ms) {
    int64_t half = timeout_ms / 2;
    tree->silence_ms = half < SHORTEST_SILENCE_MS  ? SHORTEST_SILENCE_MS
                       : half > LONGEST_SILENCE_MS ? LONGEST_SILENCE_MS
                                                   : half;
    tree->locker = -1;
    for (int link = 0; link < TREE_LINKS; link++)
        tree->sockets[link] = tree->lifelines[link] = -1;
    for (tree->links = 1; tree->links < TREE_LINKS && tree_neighbour(layout, tree->links) >= 0;)
        tree->links++;
}

tutti_status approach_open(struct approach *approach, const char *interfaces) {
    tutti_status status;
    TRY(addresses_find(interfaces, &approach->own.addresses));
    TRY(door_open(&approach->door, NULL));
    approach->own.ports[0] = approach->door.port;
done:
    return status;
}

/* A node gives its number, or for a lifeline the negative. The parent echoes it, since a full lobby
 * may drop a caller at any step. */
static tutti_status introduce(int socket, int32_t node, struct deadline deadline) {
    tutti_status status = wire_send(socket, &node, sizeof node, deadline);
    if (status == TUTTI_OK)
        status = wire_receive(socket, &node, sizeof node, deadline);
    return status == TUTTI_ERR_PEER_LOST ? TUTTI_ERR_TIMEOUT : status;
}

static tutti_status call_parent(int *socket, int32_t number, const struct layout *layout,
                                const struct job_id *id, struct endpoint *parent,
                                struct deadline deadline) {
    tutti_status status;
    char own[NODE_TEXT_SIZE], other[NODE_TEXT_SIZE];
    struct job_id key = id_derive(id, ID_FOR_LINKS, 0, tree_parent(layout->node));
    int64_t start = clock_now();
    do {
        wire_close(socket);
        clock_back_off(start);
        status = door_dial(parent, key.secret, deadline, socket);
        if (status == TUTTI_OK)
            status = introduce(*socket, number, deadline);
    } while (status == TUTTI_ERR_TIMEOUT && clock_now() < deadline.at);
    if (status != TUTTI_ERR_TIMEOUT && status != TUTTI_ERR_PEER_LOST)
        return status;
    return FAIL(status, "%s could not reach %s: %s" ADVICE, layout_name(layout, layout->node, own),
                layout_name(layout, tree_parent(layout->node), other), tutti_last_error());
}

static void welcome(struct tree *tree, const struct layout *layout, int socket,
                    struct deadline deadline) {
    int32_t node = -1;
    if (wire_receive(socket, &node, sizeof node, deadline) == TUTTI_OK)
        for (int link = 1; link < tree->links; link++)
            if (llabs(node) == tree_neighbour(layout, link) &&
                wire_send(socket, &node, sizeof node, deadline) == TUTTI_OK) {
                int *kept = node > 0 ? &tree->sockets[link] : &tree->lifelines[link];
                wire_close(kept);
                *kept = socket;
                return;
            }
    wire_close(&socket);
}

static tutti_status never_called(const struct layout *layout, int child,
                                 const struct endpoint *own) {
    char names[2][NODE_TEXT_SIZE], offered[ERROR_TEXT_SIZE / 2], name[INET6_ADDRSTRLEN];
    struct text text = text_over(offered, sizeof offered);
    for (int i = 0; i < addresses_count(&own->addresses); i++) {
        union socket_address address = addresses_at(&own->addresses, i, 0);
        text_add(&text, "%s%s", i ? ", " : "", address_text(&address, name));
    }
    return FAIL(TUTTI_ERR_TIMEOUT, "%s did not reach %s at port %d of %s" ADVICE,
                layout_name(layout, child, names[0]), layout_name(layout, layout->node, names[1]),
                own->ports[0], offered);
}

static tutti_status await_children(struct tree *tree, const struct layout *layout,
                                   const struct job_id *id, struct approach *approach,
                                   struct deadline deadline) {
    struct job_id key = id_derive(id, ID_FOR_LINKS, 0, layout->node);
    for (int link = 1, socket; link < tree->links; link++)
        while (tree->sockets[link] < 0 || tree->lifelines[link] < 0) {
            tutti_status status = door_admit(&approach->door, key.secret, deadline, &socket);
            if (status == TUTTI_IN_PROGRESS)
                return never_called(layout, tree_neighbour(layout, link), &approach->own);
            if (status != TUTTI_OK)
                return status;
            welcome(tree, layout, socket, deadline);
        }
    return TUTTI_OK;
}

tutti_status tree_link(struct tree *tree, const struct layout *layout, const struct job_id *id,
                       struct approach *approach, int64_t patience, const struct hub *hub) {
    tutti_status status = TUTTI_OK;
    int64_t timeout = hub->timeout_ms * MILLISECOND;
    struct deadline deadline = {clock_now() + (patience < timeout ? patience : timeout),
                                hub->interrupt};
    prepare_links(tree, layout, hub->timeout_ms);
    if (layout->node > 0) {
        TRY(call_parent(tree->sockets, layout->node, layout, id, &approach->parent, deadline));
        TRY(call_parent(tree->lifelines, -layout->node, layout, id, &approach->parent, deadline));
    }
    TRY(await_children(tree, layout, id, approach, deadline));
    for (int link = layout->node == 0; link < tree->links; link++)
        wire_watch(tree->sockets[link], tree->silence_ms);
done:
    /* The children must hear of a shortage before they find the door gone. */
    if (!status_is_shortage(status))
        door_close(&approach->door);
    return status;
}

tutti_status tree_share(struct tree *tree, const struct layout *layout, struct hub *hub,
                        int owner) {
    tutti_status status = TUTTI_OK;
    if (layout->local_rank != owner)
        prepare_links(tree, layout, hub->timeout_ms);
    for (int link = layout->node == 0; link < tree->links; link++) {
        TRY(hub_share(hub, owner, &tree->sockets[link]));
        TRY(heirs_withhold(tree->sockets[link]));
        TRY(hub_share(hub, owner, &tree->lifelines[link]));
        TRY(heirs_withhold(tree->lifelines[link]));
    }
    if (tree_may_need_detours(layout) && layout->local_size > 1) {
        TRY(hub_vote(hub, layout->local_rank == owner ? locker_open(&tree->locker) : TUTTI_OK));
        TRY(hub_share(hub, owner, &tree->locker));
        TRY(heirs_withhold(tree->locker));
    }
done:
    return status;
}

void tree_refuse(const struct tree *tree, tutti_status status) {
    struct {
        struct frame frame;
        char reason[ERROR_TEXT_SIZE];
    } message = {.frame = frame_of_reason(FRAME_FAILURE, 0, status, tutti_last_error())};
    snprintf(message.reason, sizeof message.reason, "%s", tutti_last_error());
    for (int link = 0; link < tree->links; link++)
        if (tree->sockets[link] >= 0)
            send(tree->sockets[link], &message, sizeof message.frame + message.frame.bytes,
                 MSG_DONTWAIT | MSG_NOSIGNAL);
}

void tree_close(struct tree *tree) {
    if (tree->links > 0) {
        heirs_forget(tree->locker);
        wire_close(&tree->locker);
    }
    for (; tree->links > 0; tree->links--) {
        heirs_forget(tree->sockets[tree->links - 1]);
        wire_close(&tree->sockets[tree->links - 1]);
        heirs_forget(tree->lifelines[tree->links - 1]);
        wire_close(&tree->lifelines[tree->links - 1]);
    }
}
