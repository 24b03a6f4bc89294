/* Nodes with more ranks than a word has bits. */
#ifndef CROWDED_SUITE_H
#define CROWDED_SUITE_H

#include "support/cluster.h"
#include "support/fatal.h"
#include "support/test.h"

extern const struct test call_tests[], failure_tests[], limit_tests[];

/* The highest rank but one. On the last node its local rank is above 63, as --ranks must see to. */
static inline int high_rank(const struct rank *rank) {
    return rank->size - 2;
}

static inline bool is_one_node(void) {
    return cluster_ranks() == 0;
}

#endif
