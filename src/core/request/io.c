/* Moves a connection's bytes without waiting, on a direct route or on the net one. */
#include "core/request/protocol.h"

void io_start(struct requests *requests, struct io *end, bool sends, int peer, void *data,
              size_t bytes) {
    end->call = call_of_bytes(sends, peer, data, bytes);
    if (requests->direct)
        return;
    struct message message = {&end->call, peer,  sends,
                              data,       bytes, .labelled = data == &end->header};
    tutti_status status = progress_post(&requests->progress, &message, NULL, &end->fragments);
    end->fragments_seen = end->fragments;
    if (status != TUTTI_OK)
        monitor_fail(&requests->comm->monitor, status);
}

bool io_advance(struct requests *requests, struct io *end, bool *moved) {
    const struct route *direct = requests->direct;
    bool has_moved = end->fragments < end->fragments_seen;
    end->fragments_seen = end->fragments;
    bool has_finished = direct ? direct->transport->advance(direct->state, &end->call, &has_moved)
                               : has_moved && end->fragments == 0;
    end->has_moved |= has_moved;
    *moved |= has_moved;
    /* The progress engine also counts off a fragment that has failed. */
    return has_finished && requests->progress.failure == TUTTI_OK;
}
