/* Reads departures, and carries them between the nodes. */
#include "control/health/departure.h"

#include "control/health/relay.h"

/* The body of FRAME_DEPARTURE. Each of the node's places takes departure_bytes. */
struct notice {
    uint64_t places;
    unsigned char departures[TUTTI_MAX_NODE_RANKS * sizeof(struct departure)];
};

static size_t notice_bytes(const struct layout *layout, int node) {
    return sizeof(uint64_t) + (size_t)layout_local_size(layout, node) * departure_bytes(layout);
}

/* False if the rank has not left. */
static bool take(struct board *board, const struct layout *layout, int rank,
                 struct departure *departure) {
    int node = layout->node_of[rank], place = layout->local_rank_of[rank];
    if (!(atomic_load(board_left_on(board, layout, node)) >> place & 1))
        return false;
    if (node != layout->node) {
        memcpy(departure, board_departure_of(board, layout, rank), departure_bytes(layout));
        return true;
    }
    const struct history *history = &board->seats[place].history;
    departure->collectives = HISTORY_GET(history->begun[ENGAGED_IN_CALLS]);
    for (int sends = 0; sends < 2; sends++)
        for (int peer = 0; peer < TABLED_RANKS; peer++)
            departure->transfers[sends][peer] =
                (uint32_t)HISTORY_GET(history->transfers[sends][peer]);
    return true;
}

bool departure_lacks_call(struct board *board, const struct layout *layout, int rank,
                          uint64_t number) {
    struct departure departure;
    return take(board, layout, rank, &departure) && departure.collectives < number;
}

bool departure_lacks_transfer(struct board *board, const struct layout *layout, int rank,
                              bool sends, uint64_t count) {
    struct departure departure;
    return layout->size <= TABLED_RANKS && take(board, layout, rank, &departure) &&
           (int32_t)((uint32_t)count - departure.transfers[sends][layout->rank]) > 0;
}

void departures_send(const struct relay *relay, struct link *link, int node, uint64_t places) {
    const struct layout *layout = relay->layout;
    size_t each = departure_bytes(layout);
    struct notice notice;
    notice.places = places;
    for (int place = 0; place < layout_local_size(layout, node); place++) {
        struct departure departure = {0};
        take(relay->board, layout, layout_ranks(layout, node)[place], &departure);
        memcpy(notice.departures + (size_t)place * each, &departure, each);
    }
    link_send(
        link,
        (struct frame){FRAME_DEPARTURE, 0, (uint32_t)notice_bytes(layout, node), (uint64_t)node},
        &notice);
}

void departures_hear(struct relay *relay, int link, struct frame frame, const unsigned char *body) {
    const struct layout *layout = relay->layout;
    int node = (int)frame.subject;
    size_t each = departure_bytes(layout);
    _Atomic uint64_t *known = board_left_on(relay->board, layout, node);
    uint64_t places;
    if (frame.bytes != notice_bytes(layout, node)) {
        link_end(&relay->links[link], EBADMSG);
        return;
    }
    memcpy(&places, body, sizeof places);
    if (!(places &= ~atomic_load(known)))
        return;
    for (int place = 0; place < layout_local_size(layout, node); place++)
        if (places >> place & 1)
            memcpy(board_departure_of(relay->board, layout, layout_ranks(layout, node)[place]),
                   body + sizeof places + (size_t)place * each, each);
    atomic_fetch_or(known, places);
    relay_send(relay, link, frame, body);
}
