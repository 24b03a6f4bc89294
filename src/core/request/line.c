/* Moves a line's bytes without waiting, on a direct route or on the net one. */
#include "core/request/protocol.h"

void line_start(struct requests *requests, struct line_end *end, bool sends, int peer, void *data,
                size_t bytes) {
    /* No send or receive of the caller's has this tag. */
    struct signature signature = {sends ? SEND : RECV, TUTTI_U8, .root = peer, .count = bytes,
                                  .tag = UINT64_C(1) << 32};
    end->call = (struct call){signature, bytes, data, data, .hash = journal_hash(&signature)};
    if (requests->direct)
        return;
    struct message message = {&end->call, peer, sends, data, bytes, .labelled = false};
    tutti_status status =
        courier_post(&requests->courier, &message, &(struct label){0}, &end->parcels);
    end->parcels_seen = end->parcels;
    if (status != TUTTI_OK)
        monitor_fail(&requests->comm->monitor, status);
}

bool line_advance(struct requests *requests, struct line_end *end, bool *moved) {
    const struct route *direct = requests->direct;
    bool has_moved = end->parcels < end->parcels_seen;
    end->parcels_seen = end->parcels;
    bool has_finished = direct ? direct->transport->advance(direct->state, &end->call, &has_moved)
                               : has_moved && end->parcels == 0;
    end->has_moved |= has_moved;
    *moved |= has_moved;
    /* The courier also counts off a parcel that has failed. */
    return has_finished && requests->courier.failure == TUTTI_OK;
}
