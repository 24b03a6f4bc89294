/* Small collectives on host memory. A node's ranks give their data to its leader, the leaders
   exchange it in rounds, and each passes the result on.

   The nodes' contributions meet on one leader, which reduces them all at once and in order. So a
   result has the bits that the pipeline gives. Where the ranks have shares, a node's block has a
   place as long as the longest share for each rank that the largest node has. */
#include "base/numbers.h"
#include "core/net/compose.h"
#include "core/net/local_phase.h"
#include "core/net/rounds.h"

/* Beyond these, a message for each node costs less than to pass the data through the leaders. */
#define LONGEST_BLOCK (32 * KIB)
#define LONGEST_PIECE (8 * KIB) /* of an alltoall, which forwards each piece several times */

/* Up to here, to reach all nodes at once takes no more messages than rounds do. */
enum { FEW_NODES = 3 };

/* The blocks take two areas. */
enum { BLOCKS_AREA = 0, PACKING_AREA = 2, LOCAL_AREA = 3 };

static const struct collective_facts *facts_of(const struct plan *plan) {
    return &collectives[plan->call->signature.kind];
}

static size_t places_of(const struct plan *plan) {
    return plan->is_flat ? 1 : (size_t)plan->layout->max_local_size;
}

/* One leader reduces it all, or each does. Otherwise each reduces a piece. */
static bool is_one_shot(const struct net *net, const struct plan *plan) {
    size_t bytes = plan->call->bytes, nodes = (size_t)plan->nodes;
    return bytes <= net->area_bytes / nodes &&
           bytes <=
               setting_or(net->settings->one_shot_limit, LONGEST_BLOCK / max_size(nodes - 1, 1));
}

static size_t block_bytes(const struct net *net, const struct plan *plan) {
    const struct collective_facts *facts = facts_of(plan);
    size_t bytes = plan->call->bytes, places = places_of(plan);
    if (plan->by_rank)
        return bytes * (facts->send_shares ? places : 1) * (facts->recv_shares ? places : 1);
    return is_one_shot(net, plan) ? bytes
                                  : round_up(divide_up(bytes, (size_t)plan->nodes), PIECE_UNIT);
}

bool small_takes(const struct net *net, const struct call *call) {
    if (net->device->ordinal != TUTTI_HOST || call->bytes > net->area_bytes)
        return false;
    struct plan plan = plan_of_nodes(net, call);
    if (plan.is_flat && plan.nodes <= FEW_NODES)
        return false;
    const struct collective_facts *facts = facts_of(&plan);
    size_t nodes = (size_t)plan.nodes, block = block_bytes(net, &plan);
    if (call->signature.kind == BROADCAST)
        return call->bytes <= max_size(LONGEST_BLOCK, nodes * LONGEST_PIECE);
    if (!plan.by_rank && is_one_shot(net, &plan))
        return true;
    bool forwards = (facts->reduces || call->signature.kind == ALLTOALL) && nodes > FEW_NODES;
    return block <= (forwards ? LONGEST_PIECE : LONGEST_BLOCK) && nodes * block <= net->area_bytes;
}

static bool leads(const struct plan *plan) {
    return rounds_leader(plan, plan->node) == plan->layout->rank;
}

static char *own_block(const struct net *net, const struct plan *plan, size_t block) {
    return compose_area(net, BLOCKS_AREA) + (size_t)plan->node * block;
}

/* A rooted call among the node's ranks, with its leader as the root. */
static void within_node(struct net *net, const struct plan *plan, collective kind, const void *send,
                        void *recv, size_t bytes) {
    if (plan->is_flat)
        compose_copy(net, recv, send, bytes);
    else
        local_phase_rooted(net, plan, kind, rounds_leader(plan, plan->node), send, recv, bytes);
}

/* Copies the call's input to the places of the ranks that it is for, or its result from there. */
static void copy_shares(struct net *net, const struct plan *plan, char *places, bool is_result) {
    const struct call *call = plan->call;
    const struct layout *layout = plan->layout;
    struct flow flow = call_lower(call, layout->size);
    for (int rank = 0; rank < layout->size; rank++) {
        size_t index = plan->is_flat ? (size_t)rank
                                     : (size_t)layout->node_of[rank] * places_of(plan) +
                                           (size_t)layout->local_rank_of[rank];
        char *place = places + index * call->bytes;
        struct extent share =
            is_result ? flow_incoming(&flow, call->table, rank, layout->rank, layout->size)
                      : flow_outgoing(&flow, call->table, rank, layout->size);
        if (share.bytes > 0)
            compose_copy(net, is_result ? (char *)call->recv + share.offset : place,
                         is_result ? place : (const char *)call->send + share.offset, share.bytes);
    }
}

/* A share that is shorter than its place must pass through one that is as long. */
static void gather_shares(struct net *net, const struct plan *plan, char *block) {
    const struct call *call = plan->call;
    const char *share = call->send;
    if (call->send_bytes < call->bytes) {
        compose_copy(net, compose_area(net, LOCAL_AREA), share, call->send_bytes);
        share = compose_area(net, LOCAL_AREA);
    }
    within_node(net, plan, GATHER, share, block, call->bytes);
}

static void scatter_shares(struct net *net, const struct plan *plan, const char *block) {
    const struct call *call = plan->call;
    char *share = call->recv_bytes < call->bytes ? compose_area(net, LOCAL_AREA) : call->recv;
    within_node(net, plan, SCATTER, block, share, call->bytes);
    compose_copy(net, call->recv, share, call->recv_bytes);
}

/* Where there are no local phases to scale the inputs, and the local area is therefore free. */
static void gather_scalars(struct net *net, const struct plan *plan) {
    if (!plan->is_flat || plan->call->signature.op != OP_SCALED_SUM)
        return;
    uint64_t *scalars = (uint64_t *)compose_area(net, LOCAL_AREA);
    compose_scalar(net, plan->call, &scalars[plan->node]);
    rounds_allgather(net, plan, (char *)scalars, sizeof *scalars);
}

static void reduce_blocks(struct net *net, const struct plan *plan, char *out, const char *blocks,
                          size_t bytes) {
    struct reduce_args args = plan_reduction(plan, out, blocks, bytes, bytes);
    args.scalars = (const uint64_t *)compose_area(net, LOCAL_AREA);
    compose_reduce(net, &args);
}

/* Leaves this node's piece of the result in its block. */
static void reduce_pieces(struct net *net, const struct plan *plan, size_t block) {
    const char *pieces = rounds_alltoall(net, plan, compose_area(net, BLOCKS_AREA), block,
                                         compose_area(net, PACKING_AREA));
    reduce_blocks(net, plan, own_block(net, plan, block), pieces, block);
}

static void run_reduction(struct net *net, const struct plan *plan, size_t block) {
    const struct call *call = plan->call;
    char *blocks = compose_area(net, BLOCKS_AREA);
    bool one_shot = is_one_shot(net, plan), to_root = facts_of(plan)->to_root;
    gather_scalars(net, plan);
    within_node(net, plan, REDUCE, call->send, one_shot ? own_block(net, plan, block) : blocks,
                call->bytes);
    if (leads(plan)) {
        if (!one_shot)
            reduce_pieces(net, plan, block);
        (to_root ? rounds_gather : rounds_allgather)(net, plan, blocks, block);
        if (call->recv && one_shot)
            reduce_blocks(net, plan, call->recv, blocks, block);
        else if (call->recv)
            compose_copy(net, call->recv, blocks, call->bytes);
    }
    if (!to_root)
        within_node(net, plan, BROADCAST, call->recv, call->recv, call->bytes);
}

static void run_reduce_scatter(struct net *net, const struct plan *plan, size_t block) {
    char *blocks = compose_area(net, BLOCKS_AREA);
    char *input = plan->is_flat ? blocks : compose_area(net, PACKING_AREA);
    gather_scalars(net, plan);
    copy_shares(net, plan, input, false);
    within_node(net, plan, REDUCE, input, blocks, (size_t)plan->nodes * block);
    if (leads(plan))
        reduce_pieces(net, plan, block);
    scatter_shares(net, plan, own_block(net, plan, block));
}

static void run_broadcast(struct net *net, const struct plan *plan) {
    const struct call *call = plan->call;
    char *data = call->send ? (char *)call->send : call->recv;
    if (leads(plan))
        rounds_broadcast(net, plan, data, call->bytes);
    within_node(net, plan, BROADCAST, data, call->recv, call->bytes);
}

static void run_scatter(struct net *net, const struct plan *plan, size_t block) {
    char *blocks = compose_area(net, BLOCKS_AREA);
    if (plan->call->signature.root == plan->layout->rank)
        copy_shares(net, plan, blocks, false);
    if (leads(plan))
        rounds_scatter(net, plan, blocks, block);
    scatter_shares(net, plan, own_block(net, plan, block));
}

static void run_gather(struct net *net, const struct plan *plan, size_t block) {
    char *blocks = compose_area(net, BLOCKS_AREA);
    bool to_root = facts_of(plan)->to_root;
    gather_shares(net, plan, own_block(net, plan, block));
    if (leads(plan))
        (to_root ? rounds_gather : rounds_allgather)(net, plan, blocks, block);
    if (!to_root)
        within_node(net, plan, BROADCAST, blocks, blocks, (size_t)plan->nodes * block);
    if (!to_root || plan->call->signature.root == plan->layout->rank)
        copy_shares(net, plan, blocks, true);
}

/* Of cells of `bytes`. */
static void transpose(struct net *net, char *to, const char *from, size_t rows, size_t columns,
                      size_t bytes) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            compose_copy(net, to + (column * rows + row) * bytes,
                         from + (row * columns + column) * bytes, bytes);
}

/* A block has a row of places for each sender. */
static void run_alltoall(struct net *net, const struct plan *plan, size_t block) {
    char *blocks = compose_area(net, BLOCKS_AREA), *own = compose_area(net, LOCAL_AREA),
         *by_rank = compose_area(net, PACKING_AREA);
    size_t nodes = (size_t)plan->nodes, places = places_of(plan), bytes = plan->call->bytes;
    copy_shares(net, plan, own, false);
    within_node(net, plan, GATHER, own, by_rank, nodes * places * bytes);
    if (leads(plan)) {
        transpose(net, blocks, by_rank, places, nodes, places * bytes);
        const char *arrived = rounds_alltoall(net, plan, blocks, block, by_rank);
        transpose(net, by_rank, arrived, nodes * places, places, bytes);
    }
    within_node(net, plan, SCATTER, by_rank, own, nodes * places * bytes);
    copy_shares(net, plan, own, true);
}

void small_run(struct net *net, const struct call *call) {
    const struct plan whole = plan_of_nodes(net, call), *plan = &whole;
    const struct collective_facts *facts = facts_of(plan);
    size_t block = block_bytes(net, plan);
    if (facts->reduces)
        (plan->by_rank ? run_reduce_scatter : run_reduction)(net, plan, block);
    else if (!plan->by_rank)
        run_broadcast(net, plan);
    else if (facts->send_shares)
        (facts->recv_shares ? run_alltoall : run_scatter)(net, plan, block);
    else
        run_gather(net, plan, block);
}

/* A local phase needs a byte. On a GPU it would wait for the stream, and so there is none. */
void small_barrier(struct net *net, const struct call *call) {
    struct plan plan = plan_of_layout(net->layout, call,
                                      !net->is_hierarchical || net->device->ordinal != TUTTI_HOST);
    char *blocks = compose_area(net, BLOCKS_AREA), *byte = compose_area(net, LOCAL_AREA);
    if (!plan.is_flat)
        within_node(net, &plan, GATHER, byte, blocks, 1);
    if (leads(&plan))
        rounds_allgather(net, &plan, blocks, 0);
    if (!plan.is_flat)
        within_node(net, &plan, BROADCAST, byte, byte, 1);
}
