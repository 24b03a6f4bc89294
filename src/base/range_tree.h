/* An interval tree: ranges ordered by their start, which may overlap. Every operation takes time in
   proportion to the logarithm of their number, and none allocates. */
#ifndef BASE_RANGE_TREE_H
#define BASE_RANGE_TREE_H

#include <stdint.h>

/* It lies inside its owner, which sets the first three fields while it is in no tree. */
struct range_node {
    uint64_t start, end;
    uint64_t weight;
    uint64_t max_end, max_weight; /* of its subtree */
    uint64_t priority;
    struct range_node *parent, *children[2];
};

/* A zeroed one is empty. */
struct range_tree {
    struct range_node *root;
    uint64_t insertions;
};

/* It goes after those that have the same start. */
void range_tree_insert(struct range_tree *tree, struct range_node *node);
void range_tree_remove(struct range_tree *tree, struct range_node *node);

/* Matches the nodes that start before `before`, and end after `after`. */
struct range_query {
    uint64_t after, before;
};

static inline struct range_query ranges_overlapping(uint64_t start, uint64_t end) {
    return (struct range_query){start, end};
}

/* `end` is not 0. */
static inline struct range_query ranges_containing(uint64_t start, uint64_t end) {
    return (struct range_query){end - 1, start + 1};
}

/* These four give NULL if there is no such node. The first two go through the matches backwards. */
struct range_node *range_tree_last(const struct range_tree *tree, struct range_query query);
struct range_node *range_tree_previous(struct range_node *node, struct range_query query);
/* The heaviest match, if it weighs more than `weight`. */
struct range_node *range_tree_heaviest(const struct range_tree *tree, struct range_query query,
                                       uint64_t weight);
/* The first node of at least that weight. */
struct range_node *range_tree_first_fit(const struct range_tree *tree, uint64_t weight);

#endif
