/* Lowers the collectives that do not reduce. */
#include "core/move.h"

#include "core/call.h"

struct move move_of(const struct call *call, int ranks) {
    struct rank_range all = {0, ranks}, root = {call->signature.root, 1};
    if (call->signature.kind == BROADCAST)
        return (struct move){call->send, call->recv, call->bytes, 0, root, all};
    return (struct move){call->send, call->recv, call->bytes, call->bytes, all, root};
}
