/* The parts of a hierarchical call that stay within a node. */
#ifndef CORE_NET_LEGS_H
#define CORE_NET_LEGS_H

#include "core/net/plan.h"

/* Where a carrier keeps its node's reduction of a piece, from the start of an area. */
static inline size_t leg_offset(const struct plan *plan, int lane, int node) {
    size_t index = (size_t)(lane / plan->places) * (size_t)plan->nodes + (size_t)node;
    return plan->replicated ? 0 : index * plan->piece_bytes;
}

/* Reduces each piece of the chunk over the node, into its carrier's `area`. */
void leg_reduce(struct net *net, const struct plan *plan, size_t chunk, char *area);

/* Gives the root's chunk to its node. */
void leg_broadcast(struct net *net, const struct plan *plan, size_t chunk);

/* Copies each piece of the chunk from its carrier's `recv` to the whole node's. */
void leg_gather(struct net *net, const struct plan *plan, size_t chunk);

#endif
