/* How a reduction, a broadcast or an allgather is cut up among the ranks.

   The data is cut into chunks, and a chunk into pieces. A rail is the set of ranks that have the
   same local rank, one on each node (on a node with fewer ranks, the rail's number wraps around).
   Each piece belongs to one rail, and one rank of that rail owns it. The others are the piece's
   rail peers. Only ranks of one rail talk across nodes, so a piece crosses once for each node and
   direction.

   A flat plan takes every rank for a node of its own. An owner then gets every rank's input, and
   reduces in rank order. */
#ifndef CORE_NET_PLAN_H
#define CORE_NET_PLAN_H

#include "core/net/net.h"

struct plan {
    const struct call *call;
    const struct layout *layout;
    bool is_flat;
    int node, nodes, local_rank, local_size;
    int root_node; /* or -1 */
    bool by_rank;  /* the call has a share for each rank, whose pieces that rank owns */
    /* The pieces. */
    int rails;
    bool replicated; /* the call is small, and every node owns a copy of its one piece */
    int source;      /* a node that only gives its data, and owns nothing; or else `nodes` */
    bool widens;     /* a chain's partial sums are F32, and its inputs are shorter */
    size_t whole_bytes, piece_bytes, chunks;
};

/* These two leave out the pieces. The second is flat where the call needs that. */
struct plan plan_of_layout(const struct layout *layout, const struct call *call, bool is_flat);
struct plan plan_of_nodes(const struct net *net, const struct call *call);
struct plan plan_make(const struct net *net, const struct call *call);
/* For chain.c. A rail has one piece in each chunk. Without chunks, a chain does not suit the call.
 */
struct plan plan_of_chain(const struct net *net, const struct call *call);
const char *plan_name(const struct plan *plan);

/* Of the nodes' contributions, which lie `stride` apart. It lacks a flat plan's scalars. */
struct reduce_args plan_reduction(const struct plan *plan, char *out, const char *inputs,
                                  size_t stride, size_t bytes);

/* The rank of `node` that is on `rail`. */
int plan_rank(const struct plan *plan, int node, int rail);

/* The place of that node's piece among a rail's pieces. */
static inline size_t plan_owner(const struct plan *plan, int node) {
    return plan->replicated ? 0 : (size_t)node - (node > plan->source);
}

/* In the buffer that holds the whole. It may be empty, and is longest in chunk 0. */
struct extent plan_piece(const struct plan *plan, size_t chunk, int rail, int node);

/* A rail's pieces of one chunk lie in this many runs of adjacent bytes. */
int plan_runs(const struct plan *plan);
struct extent plan_run(const struct plan *plan, size_t chunk, int rail, int run);

/* All rails' pieces, if the plan is not by rank. */
struct extent plan_chunk(const struct plan *plan, size_t chunk);

#endif
