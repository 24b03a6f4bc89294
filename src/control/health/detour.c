/* Keeps the nodes connected after some have left.

   A node whose parent has left takes a detour to the last node before it that has not. So each has
   one way up, and gets at most one new caller. A node that leaves goes on passing news until the
   later nodes that it has links to have found their way, or have ended too. Nothing is lost in
   between, and both ends of a detour learn that it is due. */
#include "control/health/relay.h"
#include "control/net/heirs.h"
#include "control/net/locker.h"

enum { UP, DOWN };

struct tag {
    int32_t node, has_spoken;
};

static bool is_orphan(const struct relay *relay, int node) {
    return node > 0 && node < relay->layout->nodes && relay_has_left(relay, tree_parent(node));
}

/* The node that this one should have a detour to, or -1. */
static int partner(const struct relay *relay, int side) {
    int own = relay->layout->node, step = side == UP ? -1 : 1, node = own + step;
    if (relay_has_left(relay, own) || (side == UP && !is_orphan(relay, own)))
        return -1;
    while (node >= 0 && node < relay->layout->nodes && relay_has_left(relay, node))
        node += step;
    return side == UP || is_orphan(relay, node) ? node : -1;
}

/* With -1, a free one. */
static struct link *detour_to(struct relay *relay, int node) {
    for (int index = relay->tree.links; index < relay->link_count; index++)
        if (relay->links[index].node == node)
            return &relay->links[index];
    return NULL;
}

static void store_detours(const struct relay *relay) {
    int locker = relay->tree.locker;
    struct tag tag;
    if (locker < 0)
        return;
    for (int socket; locker_take(locker, &socket, &tag, sizeof tag);)
        wire_close(&socket);
    for (int index = relay->tree.links; index < relay->link_count; index++) {
        const struct link *link = &relay->links[index];
        tag = (struct tag){link->node, link->has_spoken};
        if (link->node >= 0)
            locker_put(locker, link->socket, &tag, sizeof tag);
    }
}

static void take_detour(struct link *link, int socket, int node) {
    heirs_withhold(socket);
    link_init(link, socket);
    link->node = node;
}

static void drop_detour(struct link *link) {
    heirs_forget(link->socket);
    wire_close(&link->socket);
    link_free(link);
    link_init(link, -1);
}

void detours_open(struct relay *relay) {
    struct link *link = &relay->links[relay->tree.links];
    struct tag tag;
    relay->link_count = relay->tree.links + DETOURS;
    for (int i = 0; i < DETOURS; i++)
        link_init(&link[i], -1);
    if (!atomic_load(&relay->stations) || relay->tree.locker < 0)
        return;
    for (int i = 0, socket;
         i < DETOURS && locker_take(relay->tree.locker, &socket, &tag, sizeof tag); i++) {
        take_detour(&link[i], socket, tag.node);
        link[i].has_spoken = tag.has_spoken;
    }
    store_detours(relay);
}

void detours_close(struct relay *relay) {
    for (int side = UP; side <= DOWN; side++)
        atomic_store(&relay->menders[side].is_called_off, true);
    for (int side = UP; side <= DOWN; side++)
        wire_close(&(int){mender_finish(&relay->menders[side])});
    for (int index = relay->tree.links; index < relay->link_count; index++)
        drop_detour(&relay->links[index]);
}

void detour_hear(struct relay *relay, struct link *link) {
    link->has_spoken = true;
    store_detours(relay);
}

/* Some node has left, so this also shows the other end that the detour is served. */
static void tell_old_news(const struct relay *relay, struct link *link) {
    const struct layout *layout = relay->layout;
    if (atomic_load(&relay->board->told_failure))
        relay_send_failure(relay, link);
    for (int node = 0; node < layout->nodes; node++) {
        uint64_t left =
            atomic_load(node == layout->node ? &relay->board->told_left
                                             : board_left_on(relay->board, layout, node));
        if (left)
            departures_send(relay, link, node, left);
    }
}

static void mend(struct relay *relay, int side, const struct station *stations) {
    struct mender *mender = &relay->menders[side];
    struct link *spare = detour_to(relay, -1);
    int own = relay->layout->node, node = partner(relay, side);
    if (mender->is_running && mender->other != node)
        atomic_store(&mender->is_called_off, true);
    if (mender->is_running && atomic_load(&mender->has_ended)) {
        int socket = mender_finish(mender);
        if (socket >= 0 && mender->other == node && spare) {
            wire_watch(socket, relay->tree.silence_ms);
            take_detour(spare, socket, node);
            store_detours(relay);
            tell_old_news(relay, spare);
        } else {
            wire_close(&socket);
        }
    }
    if (mender->is_running || node < 0 || !spare || detour_to(relay, node))
        return;
    *mender = (struct mender){relay->id, &stations[side == UP ? node : own].addresses, own, node,
                              .bell = relay->bell};
    mender_start(mender);
}

static void release_leavers(struct relay *relay) {
    int own = relay->layout->node, above = partner(relay, UP);
    const struct link *way_up = detour_to(relay, above);
    if (relay_has_left(relay, own) || (above >= 0 && !(way_up && way_up->has_spoken)))
        return;
    for (struct link *link = relay->links; link < relay->links + relay->link_count; link++)
        if (link->node >= 0 && link->node < own && !link->was_released &&
            relay_has_left(relay, link->node)) {
            link_send(link, (struct frame){.kind = FRAME_RELEASE}, "");
            link->was_released = true;
        }
}

void detours_tend(struct relay *relay) {
    const struct station *stations = atomic_load(&relay->stations);
    if (!stations)
        return;
    for (int index = relay->tree.links; index < relay->link_count; index++)
        if (relay->links[index].node >= 0 && relay->links[index].ending) {
            drop_detour(&relay->links[index]);
            store_detours(relay);
        }
    mend(relay, UP, stations);
    mend(relay, DOWN, stations);
    release_leavers(relay);
}

bool detours_are_awaited(const struct relay *relay) {
    int open = 0, awaited = 0;
    if (!atomic_load(&relay->stations) || atomic_load(&relay->board->failure) != TUTTI_OK)
        return false;
    for (const struct link *link = relay->links; link < relay->links + relay->link_count; link++) {
        open += !link->ending;
        awaited += !link->ending && link->node > relay->layout->node && !link->has_released;
    }
    return awaited > 0 && open > 1;
}
