/* A message holds the blocks of a run of nodes, which may wrap around from the last to the first.
   So that it lies in one piece, a leader keeps the blocks of the nodes before its own behind the
   last node's while the rounds last. */
#include "core/net/rounds.h"

#include <sys/param.h>

#include "core/net/compose.h"

int rounds_leader(const struct plan *plan, int node) {
    return node == plan->root_node ? plan->call->signature.root : plan_rank(plan, node, 0);
}

/* With the node at that distance from this one, which may be negative. */
static void post(struct net *net, const struct plan *plan, int distance, bool sends, char *data,
                 size_t bytes) {
    int peer = rounds_leader(plan, peer_after(plan->node, plan->nodes + distance, plan->nodes));
    compose_post(net, (struct message){plan->call, peer, sends, data, bytes, true});
}

static char *block_after(const struct plan *plan, char *blocks, size_t bytes, int distance) {
    return blocks + (size_t)(plan->node + distance) * bytes;
}

static void wrap(struct net *net, const struct plan *plan, char *blocks, size_t bytes) {
    compose_copy(net, blocks + (size_t)plan->nodes * bytes, blocks, (size_t)plan->node * bytes);
}

static void unwrap(struct net *net, const struct plan *plan, char *blocks, size_t bytes) {
    compose_copy(net, blocks, blocks + (size_t)plan->nodes * bytes, (size_t)plan->node * bytes);
}

/* A node's children lie at each power of two below `size` after it. */
struct subtree {
    int size;   /* this node, and those after it that are reached through it */
    int parent; /* lies so far before it; 0 for the root */
};

static struct subtree subtree_of(const struct plan *plan) {
    int place = peer_after(plan->node, plan->nodes - plan->root_node, plan->nodes);
    int parent = place & -place;
    return (struct subtree){place ? MIN(parent, plan->nodes - place) : plan->nodes, parent};
}

/* Of a message for a subtree of `nodes`, whose blocks lie `stride` apart. */
static size_t span(int nodes, size_t bytes, size_t stride) {
    return (size_t)(nodes - 1) * stride + bytes;
}

static void swap_with_parent(struct net *net, const struct plan *plan, bool sends, char *own,
                             size_t bytes, size_t stride) {
    struct subtree tree = subtree_of(plan);
    if (tree.parent == 0)
        return;
    post(net, plan, -tree.parent, sends, own, span(tree.size, bytes, stride));
    compose_finish(net);
}

/* The largest subtree goes first, since it has the most rounds left. */
static void swap_with_children(struct net *net, const struct plan *plan, bool sends, char *own,
                               size_t bytes, size_t stride) {
    int size = subtree_of(plan).size, child = 1;
    while (child < size)
        child *= 2;
    while ((child /= 2) > 0) {
        post(net, plan, child, sends, own + (size_t)child * stride,
             span(MIN(child, size - child), bytes, stride));
        if (sends)
            compose_flush(net);
    }
    compose_finish(net);
}

void rounds_broadcast(struct net *net, const struct plan *plan, char *data, size_t bytes) {
    swap_with_parent(net, plan, false, data, bytes, 0);
    swap_with_children(net, plan, true, data, bytes, 0);
}

void rounds_scatter(struct net *net, const struct plan *plan, char *blocks, size_t bytes) {
    char *own = block_after(plan, blocks, bytes, 0);
    if (plan->node == plan->root_node)
        wrap(net, plan, blocks, bytes);
    swap_with_parent(net, plan, false, own, bytes, bytes);
    swap_with_children(net, plan, true, own, bytes, bytes);
}

void rounds_gather(struct net *net, const struct plan *plan, char *blocks, size_t bytes) {
    char *own = block_after(plan, blocks, bytes, 0);
    swap_with_children(net, plan, false, own, bytes, bytes);
    swap_with_parent(net, plan, true, own, bytes, bytes);
    if (plan->node == plan->root_node)
        unwrap(net, plan, blocks, bytes);
}

/* Before the round at distance d, a leader has the blocks of d nodes, from its own on. */
void rounds_allgather(struct net *net, const struct plan *plan, char *blocks, size_t bytes) {
    for (int distance = 1; distance < plan->nodes; distance *= 2) {
        size_t run = (size_t)MIN(distance, plan->nodes - distance) * bytes;
        post(net, plan, distance, false, block_after(plan, blocks, bytes, distance), run);
        post(net, plan, -distance, true, block_after(plan, blocks, bytes, 0), run);
        compose_finish(net);
    }
    unwrap(net, plan, blocks, bytes);
}

/* Copies the blocks whose way has a step of `distance` to `packed`, or back. Gives their bytes. */
static size_t pack(struct net *net, const struct plan *plan, char *blocks, size_t bytes,
                   int distance, char *packed, bool unpacks) {
    size_t done = 0;
    for (int way = distance; way < plan->nodes; way = (way + 1) | distance, done += bytes) {
        char *block = blocks + (size_t)peer_after(plan->node, way, plan->nodes) * bytes;
        compose_copy(net, unpacks ? block : packed + done, unpacks ? packed + done : block, bytes);
    }
    return done;
}

/* A block that must go `way` nodes on takes a step for each bit of that number. On every node it
   lies in the place of the node that is `way` on from there. */
char *rounds_alltoall(struct net *net, const struct plan *plan, char *blocks, size_t bytes,
                      char *room) {
    int nodes = plan->nodes;
    char *arrived = blocks + (size_t)nodes * bytes;
    for (int distance = 1; distance < nodes; distance *= 2) {
        size_t packed = pack(net, plan, blocks, bytes, distance, room, false);
        post(net, plan, -distance, false, arrived, packed);
        post(net, plan, distance, true, room, packed);
        compose_finish(net);
        pack(net, plan, blocks, bytes, distance, arrived, true);
    }
    for (int way = 0; way < nodes; way++)
        compose_copy(net, arrived + (size_t)peer_after(plan->node, nodes - way, nodes) * bytes,
                     blocks + (size_t)peer_after(plan->node, way, nodes) * bytes, bytes);
    return arrived;
}
