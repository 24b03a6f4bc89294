/* A rank that only sends returns before its receivers have called. */
#include "shm/suite.h"
#include "support/test_clock.h"

enum { CALLS = 8 };

static bool only_sends(const struct rank *rank, enum collective_id id) {
    return (collective_specs[id].users[SENDING] == THE_ROOT) == (rank->index == 0);
}

/* The receivers call only once the senders have returned from all. */
static void before_the_receivers_call(struct rank *rank) {
    static const enum collective_id ids[] = {BROADCAST, SCATTER, GATHER, REDUCE};
    for (size_t i = 0; i < LENGTH(ids); i++) {
        struct call calls[CALLS];
        for (size_t call = 0; call < CALLS; call++)
            calls[call] = (struct call){ids[i], (size_t)3 << call, TUTTI_I32, .root = 0};
        struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, CALLS);
        CHECK_OK(tutti_barrier(rank->comm, NULL));
        if (only_sends(rank, ids[i]))
            batch_issue_all(batch, NULL);
        rank_barrier(rank);
        if (!only_sends(rank, ids[i]))
            batch_issue_all(batch, NULL);
        batch_verify(batch);
        batch_destroy(batch);
    }
}

static void after_the_root_has_left(struct rank *rank) {
    int value = rank->index == 0 ? 77 : 0;
    if (rank->index == 0) {
        CHECK_OK(tutti_broadcast(rank->comm, &value, &value, 1, TUTTI_I32, 0, NULL));
        rank_leave(rank);
    }
    rank_barrier(rank);
    if (rank->index != 0)
        CHECK_OK(tutti_broadcast(rank->comm, &value, &value, 1, TUTTI_I32, 0, NULL));
    CHECK(value == 77);
}

static void after_the_senders_have_left(struct rank *rank) {
    int sum = 0;
    if (rank->index != 0) {
        CHECK_OK(tutti_reduce(rank->comm, &rank->index, NULL, 1, TUTTI_I32, TUTTI_SUM, 0, NULL));
        rank_leave(rank);
    }
    rank_barrier(rank);
    if (rank->index == 0) {
        CHECK_OK(tutti_reduce(rank->comm, &rank->index, &sum, 1, TUTTI_I32, TUTTI_SUM, 0, NULL));
        CHECK(sum == rank->size * (rank->size - 1) / 2);
    }
}

/* Each takes itself for the root of call 1, so neither waits in it. The calls after it are alike.
 */
static void a_mismatch_in_a_call_that_nobody_waited_in(struct rank *rank) {
    int value = 10 + rank->index;
    test_clock_slow_down();
    rank_barrier(rank);
    tutti_status status =
        tutti_broadcast(rank->comm, &value, &value, 1, TUTTI_I32, rank->index, NULL);
    if (status == TUTTI_OK)
        status = tutti_allreduce(rank->comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, NULL);
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("call 1: ");
    CHECK_ERROR_SAYS("broadcast(1 x i32, root 1)");
    CHECK(value == 10 + rank->index);
}

const struct test run_ahead_tests[] = {
    {"run ahead: before the receivers call", before_the_receivers_call, 3, .flags = OWN_COMM},
    {"run ahead: after the root has left", after_the_root_has_left, .flags = OWN_COMM},
    {"run ahead: after the senders have left", after_the_senders_have_left, .flags = OWN_COMM},
    {"run ahead: a mismatch in a call that nobody waited in",
     a_mismatch_in_a_call_that_nobody_waited_in, 2, OWN_COMM, .settings = QUIET},
    {0},
};
