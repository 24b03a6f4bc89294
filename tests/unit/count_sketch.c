/* The sum that compares an alltoallv's counts. */
#include "core/net/count_sketch.h"

#include <stdlib.h>

#include "support/random.h"
#include "unit/suite.h"

/* Gives the count that one end of a pair has. The ends of `odds` pairs in 1024 differ. */
static uint64_t count_of(uint64_t seed, int ranks, int sender, int receiver, bool sends, int odds) {
    uint64_t pair = (uint64_t)sender * (uint64_t)ranks + (uint64_t)receiver,
             random = random_derive(seed, pair);
    const uint64_t count = random_one_in(&random, 3) ? 0 : random_below(&random, UINT64_C(1) << 31);
    const bool is_chosen = pair == seed % ((uint64_t)ranks * (uint64_t)ranks);
    const bool differs = (odds >= 0 && is_chosen) || (int)random_below(&random, 1024) < odds;
    const uint64_t more = UINT64_C(1) << random_below(&random, 30);
    return count + (differs && sends == random_one_in(&random, 2) ? more : 0);
}

static void sum_sketches(uint64_t seed, int ranks, int odds, uint64_t *sums) {
    struct extent *table = calloc(2 * (size_t)ranks, sizeof *table);
    uint64_t words[MAX_SKETCH_WORDS];
    for (int rank = 0; rank < ranks; rank++) {
        for (int peer = 0; peer < ranks; peer++) {
            table[peer].bytes = 4 * count_of(seed, ranks, rank, peer, true, odds);
            table[ranks + peer].bytes = 4 * count_of(seed, ranks, peer, rank, false, odds);
        }
        sketch_make(table, 4, rank, ranks, words);
        for (size_t i = 0; i < sketch_words(ranks); i++)
            sums[i] += words[i];
    }
    free(table);
}

/* How many of 50 seeds name a pair. One that is named must be right. */
static int count_named(int ranks, int odds) {
    int named = 0;
    for (uint64_t seed = 1000; seed < 1050; seed++) {
        uint64_t sums[MAX_SKETCH_WORDS] = {0}, any = 0;
        struct unequal_pair pair;
        sum_sketches(seed, ranks, odds, sums);
        for (size_t i = 0; i < COUNT_OF(sums); i++)
            any |= sums[i];
        assert_int_equal(any != 0, odds >= 0);
        if (!sketch_find(sums, ranks, &pair))
            continue;
        named++;
        assert_int_not_equal(pair.sent, pair.expected);
        assert_int_equal(pair.sent, count_of(seed, ranks, pair.sender, pair.receiver, true, odds));
        assert_int_equal(pair.expected,
                         count_of(seed, ranks, pair.sender, pair.receiver, false, odds));
    }
    return named;
}

static void equal_counts_cancel(void **state) {
    for (int ranks = 1; ranks < 40; ranks += 7)
        assert_int_equal(count_named(ranks, -1), 0);
}

static void one_pair_is_always_named(void **state) {
    for (int ranks = 2; ranks < 100; ranks += 1 + ranks / 2)
        assert_int_equal(count_named(ranks, 0), 50);
}

static void one_of_many_is_named(void **state) {
    assert_int_equal(count_named(8, 1024), 50);
    for (int odds = 1; odds <= 1024; odds *= 4)
        assert_in_range(count_named(100, odds), 44, 50);
}

int test_count_sketch(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(equal_counts_cancel),
                                       cmocka_unit_test(one_pair_is_always_named),
                                       cmocka_unit_test(one_of_many_is_named)};
    return cmocka_run_group_tests_name("count sketch", tests, NULL, NULL);
}
