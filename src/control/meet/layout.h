/* Which node each of a communicator's ranks is on.

   Nodes are numbered in the order of their lowest ranks. A rank's place is its number among the
   ranks of its node, in rank order. On one node, places are ranks. */
#ifndef CONTROL_MEET_LAYOUT_H
#define CONTROL_MEET_LAYOUT_H

#include <tutti/comm.h>

#include "base/text.h"

struct layout {
    int rank, size;
    int node, nodes;            /* this rank's, and how many there are */
    int local_rank, local_size; /* this rank's, and how many its node has */
    int min_local_size, max_local_size;
    int *node_of, *local_rank_of; /* by rank */
    int *ranks;                   /* node by node, each in the order of its places */
    int *starts;                  /* of each node in `ranks`, and of their end */
};

/* `labels` has a number from 0 to size - 1 for each rank, the same for those that share a node.
   Others are refused, and NULL means one node. layout_free follows; it takes a zeroed layout too.
 */
tutti_status layout_make(struct layout *layout, int rank, int size, const int *labels);
void layout_free(struct layout *layout);

size_t layout_bytes(const struct layout *layout);

static inline int layout_local_size(const struct layout *layout, int node) {
    return layout->starts[node + 1] - layout->starts[node];
}

/* A bit for each. */
static inline uint64_t layout_local_mask(const struct layout *layout, int node) {
    return UINT64_MAX >> (64 - layout_local_size(layout, node));
}

/* By place. */
static inline const int *layout_ranks(const struct layout *layout, int node) {
    return layout->ranks + layout->starts[node];
}

/* The rank at a place of this rank's node. */
static inline int layout_global_rank(const struct layout *layout, int place) {
    return layout_ranks(layout, layout->node)[place];
}

/* Such as "rank 4" or "ranks 0-3, 8". The ranks ascend. */
void text_add_ranks(struct text *text, const int *ranks, int count);

/* Logs that `rank` has been kept waiting by those, in the public `function`. */
void warn_of_absence(int rank, int64_t waited, const char *function, const int *ranks, int count);

enum { NODE_TEXT_SIZE = 80 };

/* Such as "ranks 8-15 (node 1)". */
const char *layout_name(const struct layout *layout, int node, char name[NODE_TEXT_SIZE]);

#endif
