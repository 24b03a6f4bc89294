/* An abort ends the waits of every rank, and is reported to those that make no call. */
#include "failures/suite.h"

static void check_healthy(const struct rank *rank) {
    tutti_failure failure = TUTTI_FAILURE_INIT, sizeless = {0};
    const volatile uint32_t *word = NULL;
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK(failure.status == TUTTI_OK && failure.rank_count == 0 && failure.reason[0] == '\0');
    CHECK_OK(tutti_comm_failure_word(rank->comm, &word));
    CHECK(__atomic_load_n(word, __ATOMIC_RELAXED) == 0);
    CHECK_STATUS(tutti_comm_failure(NULL, &failure), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure(rank->comm, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure(rank->comm, &sizeless), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure_word(NULL, &word), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure_word(rank->comm, NULL), TUTTI_ERR_ARGUMENT);
}

void abort_from(const struct rank *rank, int aborter) {
    if (rank->index == aborter)
        tutti_comm_abort(rank->comm);
    if (!rank->comm)
        return;
    expect_failure(rank, TUTTI_ERR_ABORTED, RANK(aborter));
    CHECK_ERROR_SAYS("rank %d aborted", aborter);
}

static void idle_ranks(struct rank *rank) {
    batch_run(rank, &small_sum, 1);
    check_healthy(rank);
    rank_barrier(rank);
    abort_from(rank, rank->size - 1);
}

/* Rank 2 makes its call only after the failure. */
static void in_a_call(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, rank->data);
    rank_barrier(rank);
    if (rank->index < 2)
        CHECK_STATUS((rank->index == 1 ? attempt_and_abort : fatal_attempt)(rank, batch),
                     TUTTI_ERR_ABORTED);
    expect_failure(rank, TUTTI_ERR_ABORTED, RANK(1));
    finish_failed(rank, batch);
}

static void aborts_and_leaves_at_once(struct rank *rank) {
    rank_barrier(rank);
    if (rank->index == 1) {
        tutti_comm_abort(rank->comm);
        rank_leave(rank);
    }
    abort_from(rank, 1);
}

/* Rank 1 aborts only its own part in the split, and the parent stays healthy. */
static void a_split_is_aborted(struct rank *rank) {
    tutti_config config = rank_config();
    tutti_comm *child = NULL;
    config.nonblocking = true;
    rank_barrier(rank);
    if (rank->index < 2)
        CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &child) == TUTTI_IN_PROGRESS);
    if (rank->index == 1)
        tutti_comm_abort(child);
    if (child)
        CHECK_STATUS(tutti_comm_wait(child), TUTTI_ERR_ABORTED);
    tutti_comm_destroy(child);
    CHECK_OK(tutti_comm_status(rank->comm));
    rank_barrier(rank);
}

#define IN_A_CALL(name, flags, call)                                                               \
    { "abort: in " name, in_a_call, 3, OWN_COMM | (flags), QUIET, .data = &(call) }

const struct test abort_tests[] = {
    {"abort: of idle ranks", idle_ranks, 4, OWN_COMM | LIGHT, .settings = QUIET},
    IN_A_CALL("a small call", 0, small_sum),
    IN_A_CALL("a large call", LIGHT, large_sum),
    IN_A_CALL("a receive", 0, recv_from_2),
    {"abort: by a rank that leaves at once", aborts_and_leaves_at_once, 3, OWN_COMM,
     .settings = QUIET},
    ON_HOST_NODES("an abort", idle_ranks, TWELVE_NODES, OWN_COMM),
    ON_HOST_NODES("an abort by a node that leaves at once", aborts_and_leaves_at_once, "012",
                  OWN_COMM),
    ON_HOST_NODES("a split is aborted", a_split_is_aborted, "011", OWN_COMM),
    {0},
};
