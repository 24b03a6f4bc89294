/* Turns a reception into a hub. The porter may be any rank, but a hub is served by its place 0, so
   the porter hands that rank its ends of the connections. */
#include <string.h>
#include <unistd.h>

#include "control/meet/reception.h"

struct roster {
    int size, porters_place;
    int ranks[TUTTI_MAX_NODE_RANKS];
};

static void swap(int *a, int *b) {
    int held = *a;
    *a = *b;
    *b = held;
}

static void sort_into_places(struct hub *hub) {
    for (int next = 1; next < hub->size; next++)
        for (int at = next; at > 0 && hub->ranks[at] < hub->ranks[at - 1]; at--) {
            swap(&hub->ranks[at], &hub->ranks[at - 1]);
            swap(&hub->sockets[at], &hub->sockets[at - 1]);
        }
}

static void take_place(struct hub *hub, int rank) {
    for (int place = 0; place < hub->size; place++)
        if (hub->ranks[place] == rank)
            hub->rank = place;
}

static tutti_status hear_replies(const struct reception *reception, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    const struct hub *hub = reception->hub;
    for (int guest = 1; guest < hub->size; guest++) {
        uint64_t reply;
        TRY(packet_receive(hub->sockets[guest], hub->ranks[guest], &reply, sizeof reply, NULL,
                           deadline));
        if (reply != reception->replies[guest])
            return FAIL(TUTTI_ERR_MISMATCH, "a process that lacks the id claims to be rank %d",
                        hub->ranks[guest]);
    }
done:
    return status;
}

static tutti_status seat_guests(struct reception *reception) {
    tutti_status status;
    struct hub *hub = reception->hub;
    struct deadline deadline = hub_deadline(hub);
    TRY(hear_replies(reception, deadline));
    sort_into_places(hub);
    take_place(hub, reception->own.rank);
    reception->porters_place = hub->rank;
    struct roster roster = {.size = hub->size, .porters_place = hub->rank};
    memcpy(roster.ranks, hub->ranks, sizeof roster.ranks);
    for (int place = 0; place < hub->size; place++)
        if (place != hub->rank)
            TRY(packet_send(hub->sockets[place], hub->ranks[place], &roster, sizeof roster, -1,
                            deadline));
    for (int place = 1; hub->rank != 0 && place < hub->size; place++) {
        if (place == hub->rank)
            continue;
        TRY(packet_send(hub->sockets[0], hub->ranks[0], NULL, 0, hub->sockets[place], deadline));
        close(hub->sockets[place]);
        hub->sockets[place] = -1;
    }
done:
    return status;
}

/* Its ranks ascend, and this rank is among them, though not as the porter. */
static bool is_sound(const struct roster *roster, const struct hello *own) {
    bool is_listed = false;
    if (roster->size > TUTTI_MAX_NODE_RANKS || roster->porters_place < 0 ||
        roster->porters_place >= roster->size)
        return false;
    for (int place = 0, last = -1; place < roster->size; last = roster->ranks[place++]) {
        if (roster->ranks[place] <= last || roster->ranks[place] >= own->size)
            return false;
        is_listed |= roster->ranks[place] == own->rank && place != roster->porters_place;
    }
    return is_listed;
}

static tutti_status answer_welcome(struct reception *reception, int *porter,
                                   struct deadline deadline) {
    int socket = reception->hub->sockets[0];
    struct welcome welcome;
    uint64_t reply;
    tutti_status status =
        packet_receive(socket, UNKNOWN_PEER, &welcome, sizeof welcome, NULL, deadline);
    if (status != TUTTI_OK)
        return status;
    if (!welcome_check(&welcome, &reception->own, reception->secret, &reply))
        return FAIL(TUTTI_ERR_MISMATCH,
                    "a process that lacks the id holds this job's socket; make a new id");
    *porter = welcome.porter;
    reception->was_welcomed = true;
    status = packet_send(socket, *porter, &reply, sizeof reply, -1, deadline);
    /* If the porter has gone, it may have left its reason. */
    return status == TUTTI_ERR_PEER_LOST ? TUTTI_OK : status;
}

static tutti_status await_seat(struct reception *reception) {
    tutti_status status;
    struct hub *hub = reception->hub;
    struct deadline deadline = hub_deadline(hub);
    struct roster roster;
    int porter = UNKNOWN_PEER, socket = hub->sockets[0];
    TRY(answer_welcome(reception, &porter, deadline));
    TRY(packet_receive(socket, porter, &roster, sizeof roster, NULL, deadline));
    if (!is_sound(&roster, &reception->own))
        return FAIL(TUTTI_ERR_MISMATCH, "rank %d sent a malformed list of its node's ranks",
                    porter);
    hub->size = roster.size;
    memcpy(hub->ranks, roster.ranks, sizeof roster.ranks);
    take_place(hub, reception->own.rank);
    reception->porters_place = roster.porters_place;
    if (hub->rank == 0)
        swap(&hub->sockets[0], &hub->sockets[roster.porters_place]);
    for (int place = 1; hub->rank == 0 && place < hub->size; place++)
        if (place != roster.porters_place)
            TRY(packet_receive(socket, porter, NULL, 0, &hub->sockets[place], deadline));
done:
    return status;
}

/* The listener closes first, so that a rank which goes on at once may use the id again. */
tutti_status reception_seat(struct reception *reception, tutti_status status) {
    struct hub *hub = reception->hub;
    for (int i = 0; i <= LOBBY_SIZE; i++)
        if (reception->lobby[i].fd >= 0)
            close(reception->lobby[i].fd);
    if (hub->failure != TUTTI_OK)
        return FAIL(hub->failure, "%s", hub->reason);
    if (status == TUTTI_OK)
        status = reception->is_porter ? seat_guests(reception) : await_seat(reception);
    return status == TUTTI_OK ? TUTTI_OK : hub_break(hub, status);
}

static tutti_status name_the_missing(const struct hub *hub, const struct layout *layout) {
    int missing[TUTTI_MAX_NODE_RANKS], count = 0;
    for (int place = 0; place < layout->local_size; place++) {
        bool came = false;
        missing[count] = layout_global_rank(layout, place);
        for (int i = 0; i < hub->size; i++)
            came |= hub->ranks[i] == missing[count];
        count += !came;
    }
    return reception_miss(hub, missing, count);
}

static tutti_status connect_once(struct reception *reception, struct hub *hub,
                                 const struct job_id *id, const struct layout *layout) {
    tutti_status status =
        reception_enter(reception, hub, id, layout->rank, layout->size, layout->local_rank == 0);
    reception->expected = layout->local_size;
    if (status == TUTTI_ERR_TIMEOUT)
        status = reception_miss(hub, layout_ranks(layout, layout->node), 1);
    if (status == TUTTI_OK && reception->is_porter)
        status = reception_admit(reception, hub_deadline(hub));
    return reception_seat(reception,
                          status == TUTTI_IN_PROGRESS ? name_the_missing(hub, layout) : status);
}

/* A porter that fails cannot tell the guests that it has not admitted. So they call again, and wait
   there until the interrupt has the reason. */
tutti_status hub_connect(struct hub *hub, const struct job_id *id, const struct layout *layout) {
    const struct hub unconnected = *hub;
    struct reception reception;
    tutti_status status = connect_once(&reception, hub, id, layout);
    if (status != TUTTI_ERR_PEER_LOST || reception.is_porter || reception.was_welcomed)
        return status;
    *hub = unconnected;
    status = deadline_interrupted(hub_deadline(hub));
    return status == TUTTI_OK ? connect_once(&reception, hub, id, layout) : status;
}

tutti_status hub_join(struct hub *hub, const struct job_id *id, const struct layout *layout,
                      int64_t timeout_ms, struct interrupt interrupt) {
    *hub =
        (struct hub){.timeout_ms = timeout_ms, .interrupt = interrupt, .error_rank = layout->rank};
    return hub_connect(hub, id, layout);
}
