/* Chooses a call's rails, pieces and chunks, from what all ranks know. */
#include "core/net/plan.h"

#include "base/numbers.h"

/* Below this, a message costs about the same whatever its length. */
#define MIN_PIECE (8 * KIB)
/* What a rank may send in all, to save a trip across the network. */
#define ONE_SHOT_BYTES (16 * KIB)

/* A sum for each node is rounded to the call's type. That would ruin F8, and would overflow in an
   F16 average whose result is in range. */
static bool needs_rank_order(const struct net *net, const struct signature *signature) {
    tutti_op op = signature->op;
    if (!collectives[signature->kind].reduces || !type_is_float(signature->type) ||
        op_is_min_or_max(op))
        return false;
    return net->settings->deterministic || tutti_type_size(signature->type) == 1 ||
           (signature->type == TUTTI_F16 && op == TUTTI_AVG);
}

static size_t owners_of(const struct plan *plan) {
    return plan->replicated ? 1 : max_size((size_t)plan->nodes - (plan->source < plan->nodes), 1);
}

static void cut_shares(struct plan *plan, size_t area_bytes) {
    const struct layout *layout = plan->layout;
    size_t rails_per_rank =
        plan->is_flat ? 1
                      : divide_up((size_t)layout->max_local_size, (size_t)layout->min_local_size);
    plan->rails = plan->is_flat ? 1 : layout->max_local_size;
    plan->piece_bytes =
        collectives[plan->call->signature.kind].reduces
            ? round_down(area_bytes / (size_t)plan->nodes / rails_per_rank, PIECE_UNIT)
            : area_bytes;
    plan->chunks = divide_up(plan->call->bytes, plan->piece_bytes);
}

static void cut_whole(struct plan *plan, const struct net *net) {
    size_t bytes = plan->call->bytes, peers = max_size((size_t)plan->nodes - 1, 1);
    size_t room = round_down(net->area_bytes / (size_t)plan->nodes, PIECE_UNIT);
    size_t least = min_size(room, MIN_PIECE);
    plan->replicated = plan->call->signature.kind != REDUCE && bytes <= room &&
                       bytes <= setting_or(net->settings->one_shot_limit, ONE_SHOT_BYTES / peers);
    size_t owners = owners_of(plan);
    size_t rails = plan->is_flat || plan->replicated ? 1 : (size_t)plan->layout->min_local_size;
    rails = min_size(rails, divide_up(bytes, least * owners));
    plan->rails = (int)rails;
    plan->chunks = divide_up(bytes, room * owners * rails);
    plan->piece_bytes =
        max_size(round_up(divide_up(bytes, plan->chunks * owners * rails), PIECE_UNIT), least);
}

struct plan plan_of_layout(const struct layout *layout, const struct call *call, bool is_flat) {
    const struct collective_facts *facts = &collectives[call->signature.kind];
    int root = call->signature.root, root_node = is_flat ? root : layout->node_of[root];
    return (struct plan){.call = call,
                         .layout = layout,
                         .is_flat = is_flat,
                         .node = is_flat ? layout->rank : layout->node,
                         .nodes = is_flat ? layout->size : layout->nodes,
                         .local_rank = is_flat ? 0 : layout->local_rank,
                         .local_size = is_flat ? 1 : layout->local_size,
                         .root_node = collective_has_root(call->signature.kind) ? root_node : -1,
                         .by_rank = facts->send_shares || facts->recv_shares,
                         .whole_bytes = call->bytes};
}

struct plan plan_of_nodes(const struct net *net, const struct call *call) {
    return plan_of_layout(net->layout, call,
                          !net->is_hierarchical || needs_rank_order(net, &call->signature));
}

/* A piece that the other of two nodes reduced for the root would cross the network twice. */
static int source_of(const struct plan *plan) {
    collective kind = plan->call->signature.kind;
    if (kind == REDUCE && plan->nodes == 2)
        return !plan->root_node;
    return kind == BROADCAST ? plan->root_node : plan->nodes;
}

struct plan plan_make(const struct net *net, const struct call *call) {
    struct plan plan = plan_of_nodes(net, call);
    plan.source = source_of(&plan);
    if (plan.by_rank)
        cut_shares(&plan, net->area_bytes);
    else
        cut_whole(&plan, net);
    return plan;
}

static bool lies_in_blocks(const struct layout *layout) {
    int rank = 0;
    while (rank < layout->size && layout->ranks[rank] == rank)
        rank++;
    return rank == layout->size;
}

/* A flat plan sends a node's inputs, and a chain one partial sum, which must be less. Only the host
   can widen that. */
static bool may_chain(const struct net *net, const struct call *call) {
    const struct signature *signature = &call->signature;
    size_t element = tutti_type_size(signature->type);
    if (!net->is_hierarchical || net->layout->nodes == 1 || !needs_rank_order(net, signature) ||
        collectives[signature->kind].variable)
        return false;
    if (element >= sizeof(float))
        return net->layout->max_local_size > 1;
    return element == 2 && net->layout->max_local_size > 2 && net->device->ordinal == TUTTI_HOST;
}

struct plan plan_of_chain(const struct net *net, const struct call *call) {
    const struct layout *layout = net->layout;
    struct plan plan = plan_of_layout(layout, call, false);
    if (!may_chain(net, call))
        return plan;
    plan.whole_bytes *= plan.by_rank ? (size_t)layout->size : 1;
    plan.by_rank = false;
    plan.replicated = true;
    plan.widens = tutti_type_size(call->signature.type) < sizeof(float);
    size_t pieces_in_area = (size_t)layout->max_local_size + 1 + plan.widens;
    size_t room = round_down(net->area_bytes / pieces_in_area, PIECE_UNIT);
    size_t least = min_size(room, MIN_PIECE), stages = 2 * (size_t)plan.nodes;
    size_t least_rail = stages * least;
    if (least_rail == 0 || plan.whole_bytes < least_rail || !lies_in_blocks(layout))
        return plan;
    /* Links are idle until the first chunk has passed all stages, so chunks are many. */
    size_t rails = min_size((size_t)layout->min_local_size, plan.whole_bytes / least_rail);
    size_t wanted = round_up(divide_up(plan.whole_bytes, 2 * stages * rails), PIECE_UNIT);
    plan.rails = (int)rails;
    plan.piece_bytes = min_size(max_size(wanted, least), room);
    plan.chunks = divide_up(plan.whole_bytes, rails * plan.piece_bytes);
    return plan;
}

const char *plan_name(const struct plan *plan) {
    if (plan->is_flat)
        return plan->replicated ? "one-shot" : "pipelined";
    return plan->replicated ? "hierarchical one-shot" : "hierarchical";
}

struct reduce_args plan_reduction(const struct plan *plan, char *out, const char *inputs,
                                  size_t stride, size_t bytes) {
    const struct signature *signature = &plan->call->signature;
    bool was_scaled = signature->op == OP_SCALED_SUM && !plan->is_flat;
    return (struct reduce_args){.out = out,
                                .inputs = inputs,
                                .own_input = inputs + (size_t)plan->node * stride,
                                .stride = stride,
                                .bytes = bytes,
                                .count = plan->nodes,
                                .own = plan->node,
                                .divisor = plan->layout->size,
                                .type = signature->type,
                                .op = was_scaled ? TUTTI_SUM : signature->op};
}

int plan_rank(const struct plan *plan, int node, int rail) {
    if (plan->is_flat)
        return node;
    return layout_ranks(plan->layout, node)[rail % layout_local_size(plan->layout, node)];
}

static struct extent share_of(const struct plan *plan, int rank) {
    const struct call *call = plan->call;
    if (!call->table)
        return (struct extent){(size_t)rank * call->bytes, call->bytes};
    return call
        ->table[collectives[call->signature.kind].send_shares ? rank : plan->layout->size + rank];
}

struct extent plan_chunk(const struct plan *plan, size_t chunk) {
    size_t bytes = (size_t)plan->rails * owners_of(plan) * plan->piece_bytes;
    return extent_part((struct extent){0, plan->whole_bytes}, chunk * bytes, bytes);
}

int plan_runs(const struct plan *plan) {
    return plan->by_rank ? plan->nodes : 1;
}

struct extent plan_run(const struct plan *plan, size_t chunk, int rail, int run) {
    size_t piece = plan->piece_bytes, bytes = owners_of(plan) * piece;
    if (!plan->by_rank)
        return extent_part(plan_chunk(plan, chunk), (size_t)rail * bytes, bytes);
    if (rail >= (plan->is_flat ? 1 : layout_local_size(plan->layout, run)))
        return (struct extent){0, 0};
    return extent_part(share_of(plan, plan_rank(plan, run, rail)), chunk * piece, piece);
}

struct extent plan_piece(const struct plan *plan, size_t chunk, int rail, int node) {
    if (plan->by_rank)
        return plan_run(plan, chunk, rail, node);
    if (node == plan->source)
        return (struct extent){0, 0};
    return extent_part(plan_run(plan, chunk, rail, 0), plan_owner(plan, node) * plan->piece_bytes,
                       plan->piece_bytes);
}
