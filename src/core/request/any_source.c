/* Receives from any source. Once one meets a send, it becomes a receive from that rank. */
#include "core/request/protocol.h"

void any_source_post(struct requests *requests, struct transfer *receive) {
    int size = requests->comm->size;
    for (int i = 0; i < size; i++) {
        int rank = (requests->next_source + i) % size;
        struct peer *peer = peer_activate(requests, rank);
        if (peer && peer_has_sent(requests, peer, receive->signature.tag)) {
            requests->next_source = rank + 1;
            receive->signature.root = rank;
            peer_post(requests, peer, receive);
            return;
        }
    }
    TAILQ_INSERT_TAIL(&requests->from_any, receive, link);
}

struct transfer *any_source_take(struct requests *requests, int source, uint64_t tag,
                                 const struct transfer *rival) {
    struct transfer *receive = transfers_find(&requests->from_any, tag);
    if (!receive || (rival && rival->number < receive->number))
        return NULL;
    TAILQ_REMOVE(&requests->from_any, receive, link);
    receive->signature.root = source;
    return receive;
}

void any_source_end(struct requests *requests, tutti_status status) {
    if (TAILQ_EMPTY(&requests->from_any))
        return;
    struct error error = error_of(status);
    for (struct transfer *receive; (receive = TAILQ_FIRST(&requests->from_any));) {
        TAILQ_REMOVE(&requests->from_any, receive, link);
        transfer_end(requests, receive, error_raise(&error));
    }
}
