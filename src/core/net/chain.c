/* Float reductions in rank order, where each node holds a run of consecutive ranks.

   A chunk visits the nodes in turn. On each, the rail peers get the node's inputs for their pieces,
   add them to the partial sum from the node before, and pass that on. The last node has the result.
   An allreduce's goes on round the ring, and any other straight to the ranks that want it.

   So a link carries the buffer twice at most, however many ranks a node has. A chunk's visit to a
   node is a stage. Both ends post a message in the same iteration, so no batch waits for a later
   one. */
#include "base/numbers.h"
#include "core/net/compose.h"
#include "core/net/local_phase.h"

/* A batch of moves ends one iteration after it starts. */
enum { STAGE_ITERATIONS = 2 };

static bool is_last(const struct plan *plan) {
    return plan->node == plan->nodes - 1;
}

static bool is_for_all(const struct plan *plan) {
    const struct collective_facts *facts = &collectives[plan->call->signature.kind];
    return !facts->to_root && !facts->send_shares;
}

static struct extent own_piece(const struct plan *plan, size_t chunk) {
    return plan->local_rank < plan->rails ? plan_run(plan, chunk, plan->local_rank, 0)
                                          : (struct extent){0, 0};
}

static size_t partial_bytes(const struct plan *plan, size_t bytes) {
    return plan->widens ? reduce_partial_bytes(bytes) : bytes;
}

static char *outbox_of(const struct net *net, size_t chunk) {
    return compose_area(net, chunk % 2);
}

/* The partial sum that arrives, and then each local rank's input. */
static char *inbox_of(const struct net *net, size_t chunk) {
    return compose_area(net, 2 + chunk % 2);
}

/* The partial sum's, which is 1, and then each local rank's. */
static uint64_t *scalars_of(const struct net *net, const struct plan *plan) {
    return (uint64_t *)(outbox_of(net, 0) + partial_bytes(plan, plan->piece_bytes));
}

static void gather_scalars(struct net *net, const struct plan *plan) {
    uint64_t *scalars = scalars_of(net, plan), *own = &scalars[1 + plan->local_rank];
    const uint64_t one =
        plan->call->signature.type == TUTTI_F64 ? UINT64_C(0x3ff0000000000000) : 0x3f800000;
    compose_write(net, scalars, &one, sizeof one);
    compose_scalar(net, plan->call, own);
    if (plan->local_size > 1)
        local_phase_rooted(net, plan, ALLGATHER, layout_global_rank(plan->layout, 0), own,
                           scalars + 1, sizeof *own);
}

/* To this rail's rank on the next node, or from that on the node before. */
static void post_on_ring(struct net *net, const struct plan *plan, size_t chunk, bool sends,
                         char *data, size_t bytes) {
    int node = peer_after(plan->node, sends ? 1 : plan->nodes - 1, plan->nodes);
    if (bytes > 0)
        compose_post(net, (struct message){plan->call, plan_rank(plan, node, plan->local_rank),
                                           sends, data, bytes, chunk == 0});
}

static void post_result(struct net *net, const struct plan *plan, size_t chunk, bool sends) {
    struct extent own = own_piece(plan, chunk);
    post_on_ring(net, plan, chunk, sends, (char *)plan->call->recv + own.offset, own.bytes);
}

static void add_inputs(struct net *net, const struct plan *plan, size_t chunk, char *out) {
    const struct call *call = plan->call;
    struct extent own = own_piece(plan, chunk);
    char *inbox = inbox_of(net, chunk), *inputs = inbox + partial_bytes(plan, plan->piece_bytes);
    bool is_partial_average = call->signature.op == TUTTI_AVG && !is_last(plan);
    int earlier = plan->node > 0 && !plan->widens; /* a partial sum that is like an input */
    struct reduce_args args = {.out = out,
                               .inputs = earlier ? inbox : inputs,
                               .own_input = (const char *)call->send + own.offset,
                               .scalars = scalars_of(net, plan) + !earlier,
                               .stride = plan->piece_bytes,
                               .bytes = own.bytes,
                               .count = earlier + plan->local_size,
                               .own = earlier + plan->local_rank,
                               .divisor = plan->layout->size,
                               .type = call->signature.type,
                               .op = is_partial_average ? TUTTI_SUM : call->signature.op};
    local_phase_exchange(net, plan, chunk, inputs);
    if (plan->widens)
        compose_reduce_partial(net, &args, plan->node > 0 ? inbox : NULL, is_last(plan));
    else
        compose_reduce(net, &args);
}

/* The part of a piece that a rank gets from a reduce or a reduce-scatter, within the whole. */
static struct extent wanted_by(const struct plan *plan, int rank, struct extent piece) {
    const struct call *call = plan->call;
    if (call->signature.kind == REDUCE)
        return rank == call->signature.root ? piece : (struct extent){0, 0};
    size_t start = max_size(piece.offset, (size_t)rank * call->bytes);
    size_t end = min_size(piece.offset + piece.bytes, (size_t)(rank + 1) * call->bytes);
    return (struct extent){start, end > start ? end - start : 0};
}

static void send_parts(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    struct extent own = own_piece(plan, chunk);
    for (int rank = 0; rank < plan->layout->size; rank++) {
        struct extent part = wanted_by(plan, rank, own);
        if (part.bytes == 0)
            continue;
        char *data = outbox_of(net, chunk) + (part.offset - own.offset);
        if (rank == plan->layout->rank)
            compose_copy(net, (char *)call->recv + part.offset % call->bytes, data, part.bytes);
        else
            compose_post(net, (struct message){call, rank, true, data, part.bytes, true});
    }
}

static void receive_parts(struct net *net, const struct plan *plan, size_t chunk) {
    const struct call *call = plan->call;
    int rank = plan->layout->rank;
    for (int rail = 0; rail < plan->rails; rail++) {
        struct extent part = wanted_by(plan, rank, plan_run(plan, chunk, rail, 0));
        int sender = plan_rank(plan, plan->nodes - 1, rail);
        if (part.bytes > 0 && sender != rank)
            compose_post(net, (struct message){call, sender, false,
                                               (char *)call->recv + part.offset % call->bytes,
                                               part.bytes, true});
    }
}

static void reduce_and_send(struct net *net, const struct plan *plan, size_t chunk) {
    struct extent own = own_piece(plan, chunk);
    bool is_in_recv = is_last(plan) && is_for_all(plan);
    char *out = is_in_recv ? (char *)plan->call->recv + own.offset : outbox_of(net, chunk);
    add_inputs(net, plan, chunk, out);
    if (!is_last(plan))
        post_on_ring(net, plan, chunk, true, out, partial_bytes(plan, own.bytes));
    else if (is_in_recv)
        post_result(net, plan, chunk, true);
    else
        send_parts(net, plan, chunk);
}

/* Whether a chunk is at that stage in this iteration, and which. */
static bool is_at(const struct plan *plan, size_t iteration, int stage, size_t *chunk) {
    *chunk = iteration - (size_t)stage * STAGE_ITERATIONS;
    return *chunk < plan->chunks;
}

void chain_run(struct net *net, const struct call *call) {
    const struct plan whole = plan_of_chain(net, call), *plan = &whole;
    bool for_all = is_for_all(plan);
    int node = plan->node, last = plan->nodes - 1;
    int result_stage = is_last(plan) ? last : plan->nodes + node;
    size_t lag = (size_t)(for_all ? result_stage : last) * STAGE_ITERATIONS, chunk;
    if (call->signature.op == OP_SCALED_SUM)
        gather_scalars(net, plan);
    compose_overlap(net, true);
    for (size_t iteration = 0; iteration < plan->chunks + lag && compose_is_ok(net); iteration++) {
        if (is_at(plan, iteration, node, &chunk))
            reduce_and_send(net, plan, chunk);
        if (node > 0 && is_at(plan, iteration, node - 1, &chunk))
            post_on_ring(net, plan, chunk, false, inbox_of(net, chunk),
                         partial_bytes(plan, own_piece(plan, chunk).bytes));
        if (for_all && node < last - 1 && is_at(plan, iteration, result_stage, &chunk))
            post_result(net, plan, chunk, true);
        if (for_all && node < last && is_at(plan, iteration, result_stage - 1, &chunk))
            post_result(net, plan, chunk, false);
        if (!for_all && is_at(plan, iteration, last, &chunk))
            receive_parts(net, plan, chunk);
        compose_flush(net);
        if (for_all && is_at(plan, iteration, result_stage, &chunk))
            local_phase_gather(net, plan, chunk);
    }
}
