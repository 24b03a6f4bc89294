/* Reductions, broadcast and allgather. A chunk passes through up to five stages:

     prepare   within the node: reduce each piece to its rail peer
     collect   across nodes: rail peers send pieces to their owners
     combine   the owner reduces what it got, in the order of the nodes
     spread    across nodes: owners send results to the rail peers
     share     within the node: every rank gets every piece

   Each iteration runs all five, on different chunks, so that the local phases overlap the moves. A
   batch of moves ends one iteration after it starts, so scratch has two areas for each of the first
   two stages. */
#include "core/net/compose.h"
#include "core/net/local_phase.h"

/* How many iterations after `prepare` a chunk reaches these stages. */
enum { COMBINE_LAG = 1, SPREAD_LAG = 2, SHARE_LAG = 3 };

static bool reduces(const struct plan *plan) {
    return collectives[plan->call->signature.kind].reduces;
}

static struct extent own_piece(const struct plan *plan, size_t chunk) {
    return plan_piece(plan, chunk, plan->local_rank, plan->node);
}

static char *partials_of(const struct net *net, size_t chunk) {
    return compose_area(net, chunk % 2);
}

static char *inbox_of(const struct net *net, const struct plan *plan, size_t chunk, int node) {
    return compose_area(net, 2 + chunk % 2) + (size_t)node * plan->piece_bytes;
}

/* A flat plan has no partial results, so their area is free. */
static uint64_t *scalars_of(const struct net *net) {
    return (uint64_t *)partials_of(net, 0);
}

static char *in_recv(const struct plan *plan, struct extent piece) {
    return (char *)plan->call->recv + piece.offset;
}

/* What this node adds to a piece on one of this rank's rails. It is not empty. */
static char *contribution(const struct net *net, const struct plan *plan, size_t chunk, int rail,
                          int node) {
    struct extent piece = plan_piece(plan, chunk, rail, node);
    if (!reduces(plan))
        return in_recv(plan, piece);
    return plan->is_flat ? (char *)plan->call->send + piece.offset
                         : partials_of(net, chunk) + local_call_offset(plan, rail, node);
}

/* Where the result of this rank's own piece goes, if that is not empty. */
static char *result(const struct net *net, const struct plan *plan, size_t chunk) {
    const struct signature *signature = &plan->call->signature;
    if (plan->by_rank && reduces(plan))
        return (char *)plan->call->recv + chunk * plan->piece_bytes;
    if (signature->kind == REDUCE && signature->root != plan->layout->rank)
        return inbox_of(net, plan, chunk, plan->node);
    return in_recv(plan, own_piece(plan, chunk));
}

static void post(struct net *net, const struct plan *plan, size_t chunk, int peer, bool sends,
                 char *data, size_t bytes) {
    compose_post(net, (struct message){plan->call, peer, sends, data, bytes, chunk == 0});
}

static void swap_scalars(struct net *net, const struct plan *plan) {
    uint64_t *scalars = scalars_of(net), *own = &scalars[plan->node];
    compose_scalar(net, plan->call, own);
    for (int i = 1; i < plan->nodes; i++) {
        int peer = peer_after(plan->node, i, plan->nodes);
        post(net, plan, 0, peer, false, (char *)&scalars[peer], sizeof *own);
        post(net, plan, 0, peer, true, (char *)own, sizeof *own);
    }
}

static void prepare(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    if (reduces(plan)) {
        if (!plan->is_flat)
            local_phase_reduce(net, plan, chunk, partials_of(net, chunk));
        else if (chunk == 0 && call->signature.op == OP_SCALED_SUM)
            swap_scalars(net, plan);
    } else if (plan->node == plan->source && !plan->is_flat) {
        local_phase_broadcast(net, plan, chunk);
    } else if (plan->node == plan->source || plan->by_rank) {
        struct extent own = plan->by_rank ? own_piece(plan, chunk) : plan_chunk(plan, chunk);
        size_t offset = plan->by_rank ? chunk * plan->piece_bytes : own.offset;
        if (own.bytes > 0)
            compose_copy(net, in_recv(plan, own), (const char *)call->send + offset, own.bytes);
    }
}

static void collect(struct net *net, const struct plan *plan, size_t chunk) {
    struct extent own = own_piece(plan, chunk);
    bool contributes = reduces(plan) || plan->node == plan->source;
    for (int i = 1; i < plan->nodes; i++) {
        int node = peer_after(plan->node, i, plan->nodes);
        if (own.bytes > 0 && (reduces(plan) || node == plan->source))
            post(net, plan, chunk, plan_rank(plan, node, plan->local_rank), false,
                 reduces(plan) ? inbox_of(net, plan, chunk, node) : in_recv(plan, own), own.bytes);
        for (int rail = plan->local_rank; contributes && rail < plan->rails;
             rail += plan->local_size) {
            size_t bytes = plan_piece(plan, chunk, rail, node).bytes;
            if (bytes > 0)
                post(net, plan, chunk, plan_rank(plan, node, rail), true,
                     contribution(net, plan, chunk, rail, node), bytes);
        }
    }
}

static void combine(struct net *net, const struct plan *plan, size_t chunk) {
    size_t bytes = own_piece(plan, chunk).bytes;
    if (bytes == 0)
        return;
    struct reduce_args args = plan_reduction(
        plan, result(net, plan, chunk), inbox_of(net, plan, chunk, 0), plan->piece_bytes, bytes);
    args.own_input = contribution(net, plan, chunk, plan->local_rank, plan->node);
    args.scalars = scalars_of(net);
    compose_reduce(net, &args);
}

static void spread_to_root(struct net *net, const struct plan *plan, size_t chunk) {
    int rank = plan->layout->rank, root = plan->call->signature.root;
    size_t own_bytes = own_piece(plan, chunk).bytes;
    if (rank != root && own_bytes > 0)
        post(net, plan, chunk, root, true, result(net, plan, chunk), own_bytes);
    for (int rail = 0; rank == root && rail < plan->rails; rail++)
        for (int node = 0; node < plan->nodes; node++) {
            struct extent piece = plan_piece(plan, chunk, rail, node);
            int owner = plan_rank(plan, node, rail);
            if (piece.bytes > 0 && owner != rank)
                post(net, plan, chunk, owner, false, in_recv(plan, piece), piece.bytes);
        }
}

static void spread(struct net *net, const struct plan *plan, size_t chunk) {
    struct extent own = own_piece(plan, chunk);
    for (int i = 1; i < plan->nodes; i++) {
        int node = peer_after(plan->node, i, plan->nodes);
        for (int rail = plan->local_rank; rail < plan->rails; rail += plan->local_size) {
            struct extent piece = plan_piece(plan, chunk, rail, node);
            if (piece.bytes > 0)
                post(net, plan, chunk, plan_rank(plan, node, rail), false, in_recv(plan, piece),
                     piece.bytes);
        }
        if (own.bytes > 0 && node != plan->source)
            post(net, plan, chunk, plan_rank(plan, node, plan->local_rank), true,
                 in_recv(plan, own), own.bytes);
    }
}

void pipeline_run(struct net *net, const struct call *call) {
    const struct plan whole = plan_make(net, call), *plan = &whole;
    bool to_root = call->signature.kind == REDUCE;
    bool to_all = !to_root && !(plan->by_rank && reduces(plan)) && plan->node != plan->source;
    if (plan->chunks > 1)
        compose_overlap(net, !plan->is_flat);
    /* Before a chunk's first iteration, its number wraps around to one that is too high. */
    for (size_t iteration = 0; iteration < plan->chunks + SHARE_LAG && compose_is_ok(net);
         iteration++) {
        if (iteration < plan->chunks) {
            prepare(net, plan, iteration);
            collect(net, plan, iteration);
        }
        if (iteration - SPREAD_LAG < plan->chunks && to_root)
            spread_to_root(net, plan, iteration - SPREAD_LAG);
        if (iteration - SPREAD_LAG < plan->chunks && to_all && !plan->replicated)
            spread(net, plan, iteration - SPREAD_LAG);
        compose_flush(net);
        if (iteration - COMBINE_LAG < plan->chunks && reduces(plan))
            combine(net, plan, iteration - COMBINE_LAG);
        if (iteration - SHARE_LAG < plan->chunks && to_all)
            local_phase_gather(net, plan, iteration - SHARE_LAG);
    }
}
