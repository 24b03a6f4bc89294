/* Results that are too large for the caches, and so are written past them. */
#include "shm/suite.h"

enum { COUNT = 530001 };

static void every_collective(struct rank *rank) {
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++) {
        struct call call = call_of(rank, i, COUNT, TUTTI_I32);
        call_scatter(&call, rank);
        call.in_place = false;
        batch_run(rank, &call, 1);
    }
}

const struct test streaming_tests[] = {
    {"streaming: two ranks", every_collective, 2, .settings = SMALL_CHUNKS},
    {"streaming: three ranks", every_collective, 3, .settings = SMALL_CHUNKS},
    {0},
};
