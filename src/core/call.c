/* Lowers a collective to a flow. */
#include "core/call.h"

#include "base/numbers.h"

struct flow call_lower(const struct call *call, int ranks) {
    const struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    struct rank_range all = {0, ranks}, root = {signature->root, 1};
    return (struct flow){.send = call->send,
                         .recv = call->recv,
                         .bytes = call->bytes,
                         .send_stride = facts->send_shares ? call->bytes : 0,
                         .recv_stride = facts->recv_shares ? call->bytes : 0,
                         .senders = facts->from_root ? root : all,
                         .receivers = facts->to_root ? root : all,
                         .type = signature->type,
                         .op = signature->op,
                         .reduces = facts->reduces,
                         .same_to_all = !facts->send_shares,
                         .own_lengths = signature->kind == ALLTOALLV};
}

void flow_cut_into_shares(struct flow *flow, int ranks, size_t unit) {
    /* A broadcast's root takes no share: its link is busy enough sending them all once. */
    struct rank_range others = {(flow->senders.first + 1) % ranks, ranks - 1};
    flow->collectors = flow->reduces ? flow->receivers : others;
    flow->receivers = flow->reduces ? flow->senders : others;
    flow->whole_bytes = flow->bytes;
    flow->bytes = round_up(divide_up(flow->bytes, (size_t)flow->receivers.count), unit);
    flow->same_to_all = false;
}
