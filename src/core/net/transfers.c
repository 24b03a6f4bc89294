/* Sends and receives: those to oneself, and those of a polled transport. */
#include "core/net/compose.h"

static const struct call *next_with_self(const struct call *call, const struct call *end,
                                         collective kind, int rank) {
    while (call < end && (call->signature.kind != kind || call->signature.root != rank))
        call++;
    return call;
}

tutti_status transfers_with_self(const struct net *net, const struct call *calls, size_t count,
                                 tutti_stream stream) {
    tutti_status status = TUTTI_OK;
    const struct call *end = calls + count, *send = calls, *recv = calls;
    int rank = net->layout->rank;
    for (;; send++, recv++) {
        send = next_with_self(send, end, SEND, rank);
        recv = next_with_self(recv, end, RECV, rank);
        if (send == end || recv == end)
            break;
        TRY(exchange_with_self(net, message_of_transfer(send), message_of_transfer(recv), stream));
    }
    if (send != recv)
        return label_unpaired(rank, send != end);
done:
    return status;
}

/* Whether each send to oneself has its receive among the calls, so that one copy will do. */
static bool pair_up(struct net *net, const struct call *calls, size_t count) {
    size_t with_self[2] = {0};
    for (const struct call *call = calls; call < calls + count; call++)
        if (call_is_pairwise(call) && call->signature.root == net->layout->rank)
            with_self[call->signature.kind == SEND]++;
    if (with_self[0] == 0 || with_self[0] != with_self[1])
        return false;
    pthread_mutex_lock(&net->port.lock);
    bool none_is_earlier = !net->port.loopback.oldest;
    pthread_mutex_unlock(&net->port.lock);
    return none_is_earlier;
}

tutti_status transfers_post(struct net *net, struct progress *progress, const struct call *calls,
                            size_t count, tutti_stream stream) {
    tutti_status status = TUTTI_OK;
    int rank = net->layout->rank;
    bool are_paired = pair_up(net, calls, count), is_ready = !net->local->staging;
    progress->is_on_stream = stream && !net->local->staging;
    if (are_paired)
        TRY(transfers_with_self(net, calls, count, stream));
    for (const struct call *call = calls; call < calls + count; call++) {
        if (!call_is_pairwise(call) || (are_paired && call->signature.root == rank))
            continue;
        struct message message = message_of_transfer(call);
        struct label label = label_of(&message, rank, 0);
        if (!is_ready)
            TRY(progress_wait_stream(progress, stream));
        is_ready = true;
        TRY(progress_post(progress, &message, &label, &progress->pending[PENDING_TRANSFERS]));
    }
done:
    return status;
}
