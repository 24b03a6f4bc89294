/* Describes a hierarchical call's legs as calls for the direct routes. */
#include "core/net/legs.h"

#include "base/numbers.h"
#include "core/net/compose.h"

/* A leg carries the hash of the whole call, so the node's ranks compare that, and errors name it.
 */
static struct call leg_of(const struct net *net, const struct call *call, collective kind) {
    return (struct call){.signature = {.kind = kind, .type = call->signature.type},
                         .stream = net->stream,
                         .hash = call->hash,
                         .number = net->number};
}

/* Gives each place its run of the lanes from `first` on, and returns where the last one ends. */
static size_t deal_runs(const struct plan *plan, size_t chunk, int first, int run,
                        struct extent *shares, struct call *leg) {
    size_t end = 0;
    for (int place = 0; place < plan->places; place++) {
        struct extent share = plan_run(plan, chunk, first + place, run);
        shares[place] = share.bytes > 0 ? share : (struct extent){0, 0};
        end = max_size(end, shares[place].offset + share.bytes);
        leg->bytes = max_size(leg->bytes, share.bytes);
        leg->signature.count += share.bytes / tutti_type_size(leg->signature.type);
    }
    return end;
}

static void repeat(struct extent *extents, int count, size_t bytes) {
    for (int i = 0; i < count; i++)
        extents[i] = (struct extent){0, bytes};
}

void leg_reduce(struct net *net, const struct plan *plan, size_t chunk, char *area) {
    const struct call *call = plan->call;
    struct extent table[2 * TUTTI_MAX_NODE_RANKS];
    for (int first = 0; first < plan->lanes; first += plan->places)
        for (int run = 0; run < plan_runs(plan); run++) {
            struct call leg = leg_of(net, call, REDUCE_SCATTERV);
            leg.signature.op = call->signature.op == TUTTI_AVG ? TUTTI_SUM : call->signature.op;
            leg.scalar = call->scalar;
            leg.table = table;
            leg.send = call->send;
            leg.send_region = call->send_region;
            leg.send_bytes = deal_runs(plan, chunk, first, run, table, &leg);
            leg.recv_bytes = table[plan->place].bytes;
            leg.recv = leg.recv_bytes > 0 ? area + leg_offset(plan, first, run) : NULL;
            repeat(table + plan->places, plan->places, leg.recv_bytes);
            compose_leg(net, &leg);
        }
}

void leg_broadcast(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    struct extent part = plan_chunk(plan, chunk);
    struct call leg = leg_of(net, call, BROADCAST);
    leg.signature.root = plan->layout->local_rank_of[call->signature.root];
    leg.signature.count = part.bytes / tutti_type_size(call->signature.type);
    leg.bytes = leg.recv_bytes = part.bytes;
    leg.recv = (char *)call->recv + part.offset;
    leg.recv_region = call->recv_region;
    if (call->send) {
        leg.send = (const char *)call->send + part.offset;
        leg.send_bytes = part.bytes;
        leg.send_region = call->send_region;
    }
    compose_leg(net, &leg);
}

void leg_gather(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    struct extent table[2 * TUTTI_MAX_NODE_RANKS], *shares = table + plan->places;
    for (int first = 0; first < plan->lanes && plan->places > 1; first += plan->places)
        for (int run = 0; run < plan_runs(plan); run++) {
            struct call leg = leg_of(net, call, ALLGATHERV);
            leg.table = table;
            leg.recv = call->recv;
            leg.recv_region = call->recv_region;
            leg.recv_bytes = deal_runs(plan, chunk, first, run, shares, &leg);
            leg.send_bytes = shares[plan->place].bytes;
            if (leg.send_bytes > 0) {
                leg.send = (char *)call->recv + shares[plan->place].offset;
                leg.send_region = call->recv_region;
            }
            repeat(table, plan->places, leg.send_bytes);
            compose_leg(net, &leg);
        }
}
