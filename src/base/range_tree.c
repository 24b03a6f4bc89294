/* The tree is a treap: a node's priority is as good as random, and above its children's. */
#include "base/range_tree.h"

#include <stdbool.h>
#include <stddef.h>

enum { LEFT, RIGHT };

static uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* True if the node's maxima have changed. */
static bool update(struct range_node *node) {
    uint64_t end = node->end, weight = node->weight;
    for (int side = LEFT; side <= RIGHT; side++)
        if (node->children[side]) {
            end = larger(end, node->children[side]->max_end);
            weight = larger(weight, node->children[side]->max_weight);
        }
    bool has_changed = end != node->max_end || weight != node->max_weight;
    node->max_end = end;
    node->max_weight = weight;
    return has_changed;
}

static struct range_node **link_to(struct range_tree *tree, const struct range_node *node) {
    struct range_node *parent = node->parent;
    return parent ? &parent->children[parent->children[RIGHT] == node] : &tree->root;
}

/* The node takes its parent's place. */
static void rotate_up(struct range_tree *tree, struct range_node *node) {
    struct range_node *parent = node->parent;
    int side = parent->children[RIGHT] == node;
    struct range_node *inner = node->children[!side];
    *link_to(tree, parent) = node;
    node->parent = parent->parent;
    node->children[!side] = parent;
    parent->parent = node;
    parent->children[side] = inner;
    if (inner)
        inner->parent = parent;
    update(parent);
    update(node);
}

/* The finaliser of SplitMix64. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

void range_tree_insert(struct range_tree *tree, struct range_node *node) {
    struct range_node **link = &tree->root, *parent = NULL;
    for (; *link; link = &parent->children[node->start >= parent->start]) {
        parent = *link;
        parent->max_end = larger(parent->max_end, node->end);
        parent->max_weight = larger(parent->max_weight, node->weight);
    }
    *link = node;
    node->parent = parent;
    node->children[LEFT] = node->children[RIGHT] = NULL;
    node->max_end = node->end;
    node->max_weight = node->weight;
    node->priority = scramble(++tree->insertions);
    while (node->parent && node->parent->priority < node->priority)
        rotate_up(tree, node);
}

void range_tree_remove(struct range_tree *tree, struct range_node *node) {
    struct range_node **children = node->children;
    while (children[LEFT] && children[RIGHT])
        rotate_up(tree, children[children[RIGHT]->priority > children[LEFT]->priority]);
    struct range_node *child = children[LEFT] ? children[LEFT] : children[RIGHT];
    *link_to(tree, node) = child;
    if (child)
        child->parent = node->parent;
    for (struct range_node *above = node->parent; above && update(above);)
        above = above->parent;
}

static bool matches(const struct range_node *node, struct range_query query) {
    return node->start < query.before && node->end > query.after;
}

/* NOLINTBEGIN(misc-no-recursion): they go as deep as the tree. */
static struct range_node *last_under(struct range_node *node, struct range_query query) {
    for (; node && node->max_end > query.after; node = node->children[LEFT]) {
        if (node->start >= query.before)
            continue;
        struct range_node *found = last_under(node->children[RIGHT], query);
        if (found || matches(node, query))
            return found ? found : node;
    }
    return NULL;
}

static uint64_t max_weight_of(const struct range_node *node) {
    return node ? node->max_weight : 0;
}

struct heaviest {
    struct range_node *node;
    uint64_t weight;
};

/* The heavier side goes first, which leaves little of the other worth a look. */
static void find_heaviest(struct range_node *node, struct range_query query,
                          struct heaviest *best) {
    if (!node || node->max_end <= query.after || node->max_weight <= best->weight)
        return;
    if (matches(node, query) && node->weight > best->weight)
        *best = (struct heaviest){node, node->weight};
    struct range_node *sides[] = {node->children[LEFT],
                                  node->start < query.before ? node->children[RIGHT] : NULL};
    int heavier = max_weight_of(sides[RIGHT]) > max_weight_of(sides[LEFT]);
    find_heaviest(sides[heavier], query, best);
    find_heaviest(sides[!heavier], query, best);
}
/* NOLINTEND(misc-no-recursion) */

struct range_node *range_tree_last(const struct range_tree *tree, struct range_query query) {
    return last_under(tree->root, query);
}

struct range_node *range_tree_previous(struct range_node *node, struct range_query query) {
    struct range_node *found = last_under(node->children[LEFT], query);
    for (struct range_node *parent; !found && (parent = node->parent); node = parent)
        if (parent->children[RIGHT] == node)
            found = matches(parent, query) ? parent : last_under(parent->children[LEFT], query);
    return found;
}

struct range_node *range_tree_heaviest(const struct range_tree *tree, struct range_query query,
                                       uint64_t weight) {
    struct heaviest best = {NULL, weight};
    find_heaviest(tree->root, query, &best);
    return best.node;
}

struct range_node *range_tree_first_fit(const struct range_tree *tree, uint64_t weight) {
    struct range_node *node = tree->root;
    while (node && node->max_weight >= weight) {
        struct range_node *left = node->children[LEFT];
        if (left && left->max_weight >= weight)
            node = left;
        else if (node->weight >= weight)
            return node;
        else
            node = node->children[RIGHT];
    }
    return NULL;
}
