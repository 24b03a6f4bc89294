/* The helpers of core/flow.h, on seeded random ranges and extents, against plain lists. */
#include <tutti/comm.h>

#include "core/call.h"
#include "support/random.h"
#include "unit/suite.h"

enum { ROUNDS = 5000 };

/* Half of the worlds are tiny, where empty, full and wrapping ranges are common. */
static int random_ranks(uint64_t *random) {
    return 1 + (int)random_below(random, random_one_in(random, 2) ? 4 : TUTTI_MAX_NODE_RANKS);
}

static struct rank_range random_range(uint64_t *random, int ranks) {
    const int first = (int)random_below(random, (size_t)ranks);
    return (struct rank_range){first, (int)random_below(random, (size_t)ranks + 1)};
}

static bool is_listed(struct rank_range range, int rank, int ranks) {
    for (int position = 0; position < range.count; position++)
        if ((range.first + position) % ranks == rank)
            return true;
    return false;
}

static void a_range_wraps_around(void **state) {
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        const int ranks = random_ranks(&random);
        const struct rank_range range = random_range(&random, ranks);
        for (int position = 0; position < range.count; position++) {
            const int rank = (range.first + position) % ranks;
            assert_int_equal(range_rank(range, position, ranks), rank);
            assert_int_equal(range_position(range, rank, ranks), position);
        }
        for (int rank = 0; rank < ranks; rank++)
            assert_int_equal(range_holds(range, rank, ranks), is_listed(range, rank, ranks));
    }
}

static void the_others_start_after_the_skipped_rank(void **state) {
    uint64_t random = 2;
    for (int round = 0; round < ROUNDS; round++) {
        const int ranks = random_ranks(&random);
        const int skipped = (int)random_below(&random, (size_t)ranks);
        const struct rank_range range = random_range(&random, ranks);
        int index = 0;
        for (int distance = 1; distance < ranks; distance++) {
            const int rank = (skipped + distance) % ranks;
            if (!is_listed(range, rank, ranks))
                continue;
            assert_int_equal(range_rank_without(range, index, skipped, ranks), rank);
            assert_int_equal(range_index_without(range, rank, skipped, ranks), index);
            index++;
        }
        assert_int_equal(range_count_without(range, skipped, ranks), index);
    }
}

static void shares_cover_the_buffer_once(void **state) {
    uint64_t random = 3;
    for (int round = 0; round < ROUNDS; round++) {
        const int ranks = 2 + (int)random_below(&random, TUTTI_MAX_NODE_RANKS - 1);
        const size_t unit = (size_t)1 << random_below(&random, 12);
        const size_t bytes = 1 + random_below(&random, (size_t)1 << random_below(&random, 40));
        struct call call = {.signature.kind = round % 2 ? ALLREDUCE : BROADCAST, .bytes = bytes};
        call.signature.root = (int)random_below(&random, (size_t)ranks);
        struct flow flow = call_lower(&call, ranks);
        flow_cut_into_shares(&flow, ranks, unit);

        size_t covered = 0;
        for (int position = 0; position < flow.receivers.count; position++) {
            const struct extent share =
                flow_share(&flow, range_rank(flow.receivers, position, ranks), ranks);
            assert_int_equal(share.offset, covered);
            assert_true(share.bytes == 0 || share.offset % unit == 0);
            assert_true(share.bytes <= flow.bytes);
            covered += share.bytes;
        }
        assert_int_equal(covered, bytes);
    }
}

int test_flow(void) {
    static const struct CMUnitTest flow[] = {
        cmocka_unit_test(a_range_wraps_around),
        cmocka_unit_test(the_others_start_after_the_skipped_rank),
        cmocka_unit_test(shares_cover_the_buffer_once),
    };
    return cmocka_run_group_tests(flow, NULL, NULL);
}
