/* Compares an alltoallv's counts through a sum over the ranks, with no message to each.

   A pair's sender adds terms of its length to a few words, and its receiver takes those of its own
   length away. So all sums are 0 if the two ends of every pair agree. If not, the words to which
   only one such pair has added tell which pair that is, and both of its lengths. */
#ifndef CORE_NET_COUNT_SKETCH_H
#define CORE_NET_COUNT_SKETCH_H

#include "core/flow.h"

enum { MAX_SKETCH_WORDS = 384 };

struct unequal_pair {
    int sender, receiver;
    uint64_t sent, expected; /* in elements */
};

size_t sketch_words(int ranks);

/* `table` has the rank's sends, and then its receives. */
void sketch_make(const struct extent *table, size_t element, int rank, int ranks, uint64_t *words);

/* False if no pair stands alone, which is unlikely, and impossible with up to 8 ranks. */
bool sketch_find(const uint64_t *sums, int ranks, struct unequal_pair *pair);

#endif
