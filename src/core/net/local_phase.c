/* Turns the local phases of a hierarchical call into calls for the direct routes. */
#include "core/net/local_phase.h"

#include "base/numbers.h"
#include "core/net/compose.h"

/* A local phase carries the hash of the whole call, so the node's ranks compare that, and errors
   name it. */
static struct call local_call_of(const struct net *net, const struct call *call, collective kind) {
    tutti_op op = call->signature.op == TUTTI_AVG ? TUTTI_SUM : call->signature.op;
    return (struct call){
        .signature = {kind, call->signature.type, .op = collectives[kind].reduces ? op : 0},
        .scalar = call->scalar,
        .stream = net->stream,
        .hash = call->hash,
        .number = net->number};
}

/* Gives each local rank its run of the rails from `first` on, and returns where the last one
   ends. */
static size_t assign_runs(const struct plan *plan, size_t chunk, int first, int run,
                          struct extent *shares, struct call *phase) {
    size_t end = 0;
    for (int local_rank = 0; local_rank < plan->local_size; local_rank++) {
        struct extent share = plan_run(plan, chunk, first + local_rank, run);
        shares[local_rank] = share.bytes > 0 ? share : (struct extent){0, 0};
        end = max_size(end, shares[local_rank].offset + share.bytes);
        phase->bytes = max_size(phase->bytes, share.bytes);
        phase->signature.count += share.bytes / tutti_type_size(phase->signature.type);
    }
    return end;
}

static void repeat(struct extent *extents, int count, size_t bytes) {
    for (int i = 0; i < count; i++)
        extents[i] = (struct extent){0, bytes};
}

void local_phase_reduce(struct net *net, const struct plan *plan, size_t chunk, char *area) {
    const struct call *call = plan->call;
    struct extent table[2 * TUTTI_MAX_NODE_RANKS];
    for (int first = 0; first < plan->rails; first += plan->local_size)
        for (int run = 0; run < plan_runs(plan); run++) {
            struct call phase = local_call_of(net, call, REDUCE_SCATTERV);
            phase.table = table;
            phase.send = call->send;
            phase.send_region = call->send_region;
            phase.send_bytes = assign_runs(plan, chunk, first, run, table, &phase);
            phase.recv_bytes = table[plan->local_rank].bytes;
            phase.recv = phase.recv_bytes > 0 ? area + local_call_offset(plan, first, run) : NULL;
            repeat(table + plan->local_size, plan->local_size, phase.recv_bytes);
            compose_local_phase(net, &phase);
        }
}

void local_phase_exchange(struct net *net, const struct plan *plan, size_t chunk, char *inputs) {
    const struct call *call = plan->call;
    struct extent table[2 * TUTTI_MAX_NODE_RANKS], *incoming = table + plan->local_size;
    struct call phase = local_call_of(net, call, ALLTOALLV);
    if (plan->local_size == 1)
        return;
    phase.table = table;
    phase.send = call->send;
    phase.send_bytes = assign_runs(plan, chunk, 0, 0, table, &phase);
    phase.signature.count = 0;
    size_t bytes = table[plan->local_rank].bytes;
    for (int sender = 0; sender < plan->local_size; sender++)
        incoming[sender] =
            (struct extent){bytes > 0 ? (size_t)sender * plan->piece_bytes : 0, bytes};
    phase.recv = bytes > 0 ? inputs : NULL;
    phase.recv_bytes = incoming[plan->local_size - 1].offset + bytes;
    table[plan->local_rank] = incoming[plan->local_rank] = (struct extent){0, 0};
    compose_local_phase(net, &phase);
}

void local_phase_broadcast(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    struct extent part = plan_chunk(plan, chunk);
    struct call phase = local_call_of(net, call, BROADCAST);
    phase.signature.root = plan->layout->local_rank_of[call->signature.root];
    phase.signature.count = part.bytes / tutti_type_size(call->signature.type);
    phase.bytes = phase.recv_bytes = part.bytes;
    phase.recv = (char *)call->recv + part.offset;
    phase.recv_region = call->recv_region;
    if (call->send) {
        phase.send = (const char *)call->send + part.offset;
        phase.send_bytes = part.bytes;
        phase.send_region = call->send_region;
    }
    compose_local_phase(net, &phase);
}

void local_phase_gather(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    struct extent table[2 * TUTTI_MAX_NODE_RANKS], *shares = table + plan->local_size;
    for (int first = 0; first < plan->rails && plan->local_size > 1; first += plan->local_size)
        for (int run = 0; run < plan_runs(plan); run++) {
            struct call phase = local_call_of(net, call, ALLGATHERV);
            phase.table = table;
            phase.recv = call->recv;
            phase.recv_region = call->recv_region;
            phase.recv_bytes = assign_runs(plan, chunk, first, run, shares, &phase);
            phase.send_bytes = shares[plan->local_rank].bytes;
            if (phase.send_bytes > 0) {
                phase.send = (char *)call->recv + shares[plan->local_rank].offset;
                phase.send_region = call->recv_region;
            }
            repeat(table, plan->local_size, phase.send_bytes);
            compose_local_phase(net, &phase);
        }
}

void local_phase_rooted(struct net *net, const struct plan *plan, collective kind, int root,
                        const void *send, void *recv, size_t bytes) {
    const struct collective_facts *facts = &collectives[kind];
    struct call phase = local_call_of(net, plan->call, kind);
    bool is_root = root == plan->layout->rank;
    phase.signature.type = facts->reduces ? phase.signature.type : TUTTI_U8;
    phase.signature.root = plan->layout->local_rank_of[root];
    phase.signature.count = bytes / tutti_type_size(phase.signature.type);
    phase.bytes = bytes;
    if (is_root || !facts->from_root) {
        phase.send = send;
        phase.send_bytes = bytes * (facts->send_shares ? (size_t)plan->local_size : 1);
    }
    if (is_root || !facts->to_root) {
        phase.recv = recv;
        phase.recv_bytes = bytes * (facts->recv_shares ? (size_t)plan->local_size : 1);
    }
    compose_local_phase(net, &phase);
}

void local_phase_skip(struct net *net, const struct call *call) {
    const struct route *route = net->routes->open;
    struct call phase = local_call_of(net, call, BARRIER);
    if (compose_is_ok(net) && net->is_hierarchical && net->layout->local_size > 1)
        net->status = route->transport->skip(route->state, &phase);
}
