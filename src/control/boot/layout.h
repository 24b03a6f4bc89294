/* Which node each of a communicator's ranks is on, and the tree that the nodes form.

   Nodes are numbered in the order of their lowest ranks, and a node's local ranks in rank order. A
   rank_set holds local ranks of one node. */
#ifndef CONTROL_BOOT_LAYOUT_H
#define CONTROL_BOOT_LAYOUT_H

#include <sys/param.h>

#include <tutti/comm.h>

#include "base/clock.h"
#include "base/rank_set.h"
#include "base/text.h"

struct layout {
    int rank, size;
    int node, nodes;            /* this rank's, and how many there are */
    int local_rank, local_size; /* on this rank's node */
    int min_local_size, max_local_size;
    int *node_of, *local_rank_of; /* by rank */
    int *ranks;                   /* node by node */
    int *starts;                  /* of each node in `ranks`, and of their end */
};

/* `labels` has a number from 0 to size - 1 for each rank, the same for those that share a node.
   Others are refused, and NULL means one node. layout_free follows, and takes a zeroed one too. */
tutti_status layout_make(struct layout *layout, int rank, int size, const int *labels);
/* Of `size` of a parent's ranks, which include its own. */
tutti_status layout_of_child(struct layout *layout, const struct layout *parent, const int *ranks,
                             int size);
void layout_free(struct layout *layout);
size_t layout_bytes(const struct layout *layout);

static inline int layout_local_size(const struct layout *layout, int node) {
    return layout->starts[node + 1] - layout->starts[node];
}

static inline struct rank_set layout_all(const struct layout *layout, int node) {
    return rank_set_below(layout_local_size(layout, node));
}

static inline bool layout_is_local(const struct layout *layout, int rank) {
    return layout->node_of[rank] == layout->node;
}

/* By local rank. */
static inline const int *layout_ranks(const struct layout *layout, int node) {
    return layout->ranks + layout->starts[node];
}

/* Of a local rank of this rank's node. */
static inline int layout_global_rank(const struct layout *layout, int local_rank) {
    return layout_ranks(layout, layout->node)[local_rank];
}

/* Fills `ranks` with those that a set of the node holds, and counts them. */
int layout_list(const struct layout *layout, int node, struct rank_set set, int *ranks);

/* Node 0 is the root. A node's edge 0 leads to its parent, and the others to its children. */
enum { TREE_FAN_OUT = 8, TREE_EDGES = 1 + TREE_FAN_OUT };

static inline int tree_parent(int node) {
    return node == 0 ? -1 : (node - 1) / TREE_FAN_OUT;
}

/* The node at the other end, or -1. */
static inline int tree_neighbour(const struct layout *layout, int node, int edge) {
    int other = edge == 0 ? tree_parent(node) : node * TREE_FAN_OUT + edge;
    return other < layout->nodes ? other : -1;
}

static inline int tree_children(const struct layout *layout) {
    return MAX(0, MIN(layout->nodes - 1 - layout->node * TREE_FAN_OUT, TREE_FAN_OUT));
}

static inline bool tree_has_edge(const struct layout *layout, int node) {
    return node == tree_parent(layout->node) || tree_parent(node) == layout->node;
}

/* Such as "ranks 0-3,8", with so many runs at most. The ranks ascend. */
void text_add_ranks(struct text *text, const int *ranks, int count, int runs);
/* For errors, such as "ranks 0-3,8 and 40 more" and "ranks 8-15 (node 1)". */
struct phrase name_ranks(const int *ranks, int count);
struct phrase name_node(const struct layout *layout, int node);

/* After this long, a wait logs whom it is for. */
static inline int64_t warning_time(int64_t timeout_ms) {
    return time_clamp(timeout_ms / 2 * MILLISECOND, 0, 60 * SECOND);
}

/* Logs that `rank` has been kept waiting by those, in the public `function`. */
void warn_of_absence(int rank, int64_t waited, const char *function, const int *ranks, int count);

#endif
