/* Ranks on one GPU under MPS that reach a large call at different times. */
#include "sharing/suite.h"
#include "support/clock.h"
#include "support/cusim.h"
#include "support/gpu.h"

enum { LONGEST_WAIT_MS = 50 };

static const struct call large = {ALLREDUCE, 70000, .type = TUTTI_F32};

/* A call's blocks stage their data before they first wait. */
static void no_block_waits(struct rank *rank) {
    struct batch *batch = batch_create(rank, &gpu_plain_memory, &large, 1);
    if (rank->index == 0) {
        const long stores = CUSIM(cusim_scratch_stores)();
        const int64_t start = clock_ms();
        batch_issue_all(batch, rank->stream);
        while (CUSIM(cusim_scratch_stores)() == stores)
            clock_sleep_ms(1);
        CHECK(clock_ms() - start >= LONGEST_WAIT_MS);
    }
    rank_barrier(rank);
    if (rank->index != 0)
        batch_issue_all(batch, rank->stream);
    batch_verify(batch);
    batch_destroy(batch);
}

/* One rank groups the calls, one makes them back to back, and one pauses between them. */
static void ranks_choose_differently(struct rank *rank) {
    const struct call calls[] = {{ALLREDUCE, 3, .type = TUTTI_F32}, large, large};
    for (int round = 0; round < rank->size; round++) {
        struct batch *batch = batch_create(rank, &gpu_plain_memory, calls, LENGTH(calls));
        const int role = (rank->index + round) % rank->size;
        if (role == 0)
            batch_issue_group(batch, rank->stream);
        for (size_t i = 0; role != 0 && i < LENGTH(calls); i++) {
            if (role == 2)
                clock_sleep_ms(2);
            CHECK_OK(batch_issue(batch, i, rank->stream));
        }
        batch_verify(batch);
        batch_destroy(batch);
    }
}

const struct test arrival_tests[] = {
    {"late peers: a large call's blocks start only after a wait", no_block_waits, 2,
     SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_DEVICES=1 CUSIM_DELAY_US=0 TUTTI_ONE_SHOT_LIMIT=0"},
    {"late peers: the ranks need not wait alike", ranks_choose_differently, 3,
     GPU_ONLY | OWN_PROCESSES, .settings = "CUSIM_DEVICES=1"},
    {0},
};
