/* The heap's list of free ranges, on seeded random requests, against a map of every byte. */
#include <stdlib.h>
#include <string.h>

#include "core/memory/holes.h"
#include "support/random.h"
#include "unit/suite.h"

enum { BYTES = 512, MOST_TAKEN = 64, ROUNDS = 20000 };

static size_t find_in_map(const bool *used, size_t least, size_t bytes) {
    for (size_t offset = least; offset + bytes <= BYTES; offset++)
        if (!memchr(used + offset, true, bytes))
            return offset;
    return SIZE_MAX;
}

static void it_finds_the_first_fit(void **state) {
    uint64_t random = 1;
    bool used[BYTES] = {0};
    struct extent taken[MOST_TAKEN];
    size_t count = 0;
    struct holes holes = {0};
    assert_true(holes_reserve(&holes, 0));
    holes_give(&holes, (struct extent){0, BYTES});
    for (int round = 0; round < ROUNDS || count > 0; round++) {
        if (count > 0 && (round >= ROUNDS || count == MOST_TAKEN || random_one_in(&random, 2))) {
            struct extent *freed = &taken[random_below(&random, count)];
            holes_give(&holes, *freed);
            memset(used + freed->offset, false, freed->bytes);
            *freed = taken[--count];
            continue;
        }
        const size_t least = random_one_in(&random, 2) ? 0 : random_below(&random, BYTES);
        const size_t bytes = 1 + random_below(&random, 24),
                     offset = holes_find(&holes, least, bytes);
        assert_int_equal(offset, find_in_map(used, least, bytes));
        if (offset == SIZE_MAX)
            continue;
        assert_true(holes_reserve(&holes, count + 1));
        holes_take(&holes, taken[count++] = (struct extent){offset, bytes});
        memset(used + offset, true, bytes);
    }
    assert_int_equal(holes.count, 1);
    assert_int_equal(holes.list[0].bytes, BYTES);
    free(holes.list);
}

int test_holes(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_first_fit)};
    return cmocka_run_group_tests_name("holes", tests, NULL, NULL);
}
