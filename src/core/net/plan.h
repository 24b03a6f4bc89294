/* How a reduction, a broadcast or an allgather is cut up among the ranks.

   The data is cut into chunks, and a chunk into pieces. Each piece has one owner, which is named by
   its node and its lane: the owner's place on that node. On every other node, the rank whose place
   is the lane, modulo that node's ranks, is the piece's carrier. Only owners and carriers talk
   across nodes, so a piece crosses once for each node and direction.

   A flat plan takes every rank for a node of its own. An owner then gets every rank's input, and
   reduces in rank order. */
#ifndef CORE_NET_PLAN_H
#define CORE_NET_PLAN_H

#include "core/net/net.h"

struct plan {
    const struct call *call;
    const struct layout *layout;
    bool is_flat;
    int node, nodes, place, places;
    int lanes;
    bool by_rank;    /* the call has a share for each rank, whose pieces that rank owns */
    bool replicated; /* the call is small, and every node owns a copy of its one piece */
    int source;      /* a broadcast's root's node, which owns nothing; or else `nodes` */
    size_t piece_bytes, chunks;
};

struct plan plan_make(const struct net *net, const struct call *call);
const char *plan_name(const struct plan *plan);

/* The rank of `node` that owns or carries `lane`. */
int plan_rank(const struct plan *plan, int node, int lane);

/* In the buffer that holds the whole. It may be empty, and is longest in chunk 0. */
struct extent plan_piece(const struct plan *plan, size_t chunk, int lane, int node);

/* A lane's pieces of one chunk lie in this many runs of adjacent bytes. */
int plan_runs(const struct plan *plan);
struct extent plan_run(const struct plan *plan, size_t chunk, int lane, int run);

/* All lanes' pieces, if the plan is not by rank. */
struct extent plan_chunk(const struct plan *plan, size_t chunk);

#endif
