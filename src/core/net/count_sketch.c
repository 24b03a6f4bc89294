/* The words of a sketch come in buckets. All arithmetic is modulo 2^64. */
#include "core/net/count_sketch.h"

#include <string.h>

#include "control/health/call_log.h"

/* Each pair has an even bucket, and in a large job a sparse one too. Those get ever fewer pairs, so
   that however many differ, some bucket is likely to have just one. */
enum { EVEN_BUCKETS = 64, SPARSE_BUCKETS = 64 };

/* A pair adds its weighted count, and that times its number, and times its count. */
struct bucket {
    uint64_t count, pair, square;
};

_Static_assert((EVEN_BUCKETS + SPARSE_BUCKETS) * sizeof(struct bucket) ==
                   MAX_SKETCH_WORDS * sizeof(uint64_t),
               "the buckets fill the words");

static size_t bucket_count(int ranks) {
    size_t pairs = (size_t)ranks * (size_t)ranks;
    return pairs <= EVEN_BUCKETS ? pairs : EVEN_BUCKETS + SPARSE_BUCKETS;
}

size_t sketch_words(int ranks) {
    return bucket_count(ranks) * sizeof(struct bucket) / sizeof(uint64_t);
}

static uint64_t weight_of(uint64_t pair) {
    return digest_add(0, pair) | 1;
}

static size_t bucket_of(uint64_t pair, int ranks, bool sparse) {
    uint64_t bits = weight_of(pair);
    if (sparse)
        return EVEN_BUCKETS + 2 * (size_t)__builtin_clz((uint32_t)bits) + (bits >> 32 & 1);
    return bucket_count(ranks) <= EVEN_BUCKETS ? pair : (bits >> 40) % EVEN_BUCKETS;
}

void sketch_make(const struct extent *table, size_t element, int rank, int ranks, uint64_t *words) {
    struct bucket *buckets = memset(words, 0, sketch_words(ranks) * sizeof *words);
    for (int end = 0; end < 2 * ranks; end++) {
        bool sends = end < ranks;
        uint64_t count = table[end].bytes / element,
                 pair = (uint64_t)(sends ? rank : end - ranks) * (uint64_t)ranks +
                        (uint64_t)(sends ? end : rank),
                 term = (sends ? count : -count) * weight_of(pair);
        for (int sparse = 0; sparse <= (bucket_count(ranks) > EVEN_BUCKETS); sparse++) {
            struct bucket *bucket = &buckets[bucket_of(pair, ranks, sparse)];
            bucket->count += term;
            bucket->pair += term * pair;
            bucket->square += term * count;
        }
    }
}

/* Each of Newton's steps doubles the right bits, of which an odd number starts with three. */
static uint64_t inverse(uint64_t odd) {
    uint64_t result = odd;
    for (int step = 0; step < 5; step++)
        result *= 2 - odd * result;
    return result;
}

/* The least number whose product with `divisor` is `product`, if there is one. */
static uint64_t divide(uint64_t product, uint64_t divisor) {
    int zeroes = __builtin_ctzll(divisor);
    return (product >> zeroes) * inverse(divisor >> zeroes) & UINT64_MAX >> zeroes;
}

bool sketch_find(const uint64_t *sums, int ranks, struct unequal_pair *found) {
    const struct bucket *buckets = (const struct bucket *)sums;
    for (size_t i = 0; i < bucket_count(ranks); i++) {
        if (buckets[i].count == 0)
            continue;
        uint64_t pair = divide(buckets[i].pair, buckets[i].count);
        if (pair / (uint64_t)ranks >= (uint64_t)ranks ||
            bucket_of(pair, ranks, i >= EVEN_BUCKETS) != i)
            continue;
        uint64_t difference = buckets[i].count * inverse(weight_of(pair)),
                 sum = divide(buckets[i].square, buckets[i].count);
        *found = (struct unequal_pair){(int)(pair / (uint64_t)ranks), (int)(pair % (uint64_t)ranks),
                                       (sum + difference) / 2, (sum - difference) / 2};
        return true;
    }
    return false;
}
