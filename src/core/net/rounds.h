/* Exchanges among the nodes, in as many rounds as the logarithm of their number. One rank of each
   node, its leader, takes part. Every message has a label.

   `blocks` has a block of `bytes` for each node, in the nodes' order, and room for as many again.
 */
#ifndef CORE_NET_ROUNDS_H
#define CORE_NET_ROUNDS_H

#include "core/net/plan.h"

/* A rooted call's root, or else the node's first rank. */
int rounds_leader(const struct plan *plan, int node);

/* Binomial trees, from or to the root's node. */
void rounds_broadcast(struct net *net, const struct plan *plan, char *data, size_t bytes);
void rounds_scatter(struct net *net, const struct plan *plan, char *blocks, size_t bytes);
void rounds_gather(struct net *net, const struct plan *plan, char *blocks, size_t bytes);

/* Bruck's algorithms. An allgather of no bytes is a barrier. */
void rounds_allgather(struct net *net, const struct plan *plan, char *blocks, size_t bytes);
/* `room` is as long as all blocks. Gives those that were meant for this node, which lie behind the
   others. */
char *rounds_alltoall(struct net *net, const struct plan *plan, char *blocks, size_t bytes,
                      char *room);

#endif
