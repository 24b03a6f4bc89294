/* Local phases: the parts of a hierarchical call that stay within a node. */
#ifndef CORE_NET_LOCAL_PHASE_H
#define CORE_NET_LOCAL_PHASE_H

#include "core/net/plan.h"

/* Where a rail peer keeps its node's reduction of a piece, from the start of an area. */
static inline size_t local_call_offset(const struct plan *plan, int rail, int node) {
    size_t index = (size_t)(rail / plan->local_size) * (size_t)plan->nodes + plan_owner(plan, node);
    return index * plan->piece_bytes;
}

/* Reduces each piece of the chunk over the node, into its rail peer's `area`. */
void local_phase_reduce(struct net *net, const struct plan *plan, size_t chunk, char *area);

/* Gives each rail peer of a chain the other local ranks' inputs for its piece, a piece apart. */
void local_phase_exchange(struct net *net, const struct plan *plan, size_t chunk, char *inputs);

/* Gives the root's chunk to its node. */
void local_phase_broadcast(struct net *net, const struct plan *plan, size_t chunk);

/* Copies each piece of the chunk from its rail peer's `recv` to the whole node's. */
void local_phase_gather(struct net *net, const struct plan *plan, size_t chunk);

/* A call of that kind with `bytes` for each rank. The buffers that a rank does not use are ignored.
 */
void local_phase_rooted(struct net *net, const struct plan *plan, collective kind, int root,
                        const void *send, void *recv, size_t bytes);

/* On the host, for a call that had no other local phase. The node's ranks pair their phases by
   order, and a rank that only sent may be in its next call before they are in this one. */
void local_phase_skip(struct net *net, const struct call *call);

#endif
