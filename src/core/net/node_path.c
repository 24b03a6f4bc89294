/* Turns a move into a direct route's send or receive. */
#include "core/net/node_path.h"

#include "base/numbers.h"

static tutti_status advance(void *state, tutti_move *move) {
    const struct net *net = state;
    const struct route *route = net->routes->open;
    struct call call =
        call_of_bytes(move->sends, net->layout->local_rank_of[move->peer], move->data, move->bytes);
    for (bool moved = true; moved;)
        if (route->transport->advance(route->state, &call, &moved))
            return TUTTI_OK;
    return TUTTI_IN_PROGRESS;
}

/* Only the end of a move counts as progress, and a wait that sees none for long goes to sleep. */
static const tutti_transport direct = {.advance = advance, .piece_bytes = MIB};

struct path node_path_of(struct net *net) {
    bool has_route = net->is_hierarchical && net->device->ordinal == TUTTI_HOST;
    return has_route ? (struct path){&direct, net} : (struct path){net->transport, net->state};
}
