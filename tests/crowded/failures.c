/* A failure names the high rank that is at fault, and not the one 64 below it. */
#include <stdio.h>
#include <string.h>

#include "crowded/suite.h"
#include "support/process.h"
#include "support/test_clock.h"
#include "support/worker.h"

static void expect_fault_of(const struct rank *rank, tutti_status status, int culprit) {
    tutti_failure failure = TUTTI_FAILURE_INIT;
    CHECK_STATUS(await_failure(rank), status);
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK_THAT(failure.rank_count == 1 && failure.ranks[0] == culprit, "%d ranks are at fault",
               failure.rank_count);
    CHECK_ERROR_SAYS("rank %d ", culprit);
}

static tutti_status sum_of(const struct rank *rank, size_t count) {
    int values[2] = {0};
    return tutti_allreduce(rank->comm, values, values, count, TUTTI_I32, TUTTI_SUM, NULL);
}

/* The diagnosis waits only so long for ranks that have not called. */
static void a_mismatch(struct rank *rank) {
    test_clock_slow_down();
    rank_barrier(rank);
    CHECK_STATUS(sum_of(rank, rank->index == high_rank(rank) ? 2 : 1), TUTTI_ERR_MISMATCH);
    expect_fault_of(rank, TUTTI_ERR_MISMATCH, high_rank(rank));
    CHECK_ERROR_SAYS("call 1: rank %d called allreduce(2 x i32, sum)", high_rank(rank));
}

static void a_timeout(struct rank *rank) {
    test_clock_skip_when_blocked(rank, PAST_THE_TIMEOUT_MS);
    if (rank->index != high_rank(rank))
        CHECK_STATUS(sum_of(rank, 1), TUTTI_ERR_TIMEOUT);
    expect_fault_of(rank, TUTTI_ERR_TIMEOUT, high_rank(rank));
    CHECK_ERROR_SAYS("call 1: rank %d kept rank ", high_rank(rank));
}

static void a_departure(struct rank *rank) {
    if (rank->index == high_rank(rank)) {
        rank_leave(rank);
        return;
    }
    CHECK_STATUS(sum_of(rank, 1), TUTTI_ERR_PEER_LOST);
    expect_fault_of(rank, TUTTI_ERR_PEER_LOST, high_rank(rank));
    CHECK_ERROR_SAYS("destroyed its communicator");
}

static void shrink_without(struct rank *rank, int gone, int listed) {
    tutti_comm *successor;
    CHECK_OK(tutti_comm_shrink(rank->comm, &gone, listed, NULL, &successor));
    if (rank->index == gone) {
        CHECK(!successor);
        return;
    }
    CHECK(tutti_comm_size(successor) == rank->size - 1);
    CHECK(tutti_comm_rank(successor) == rank->index - (rank->index > gone));
    check_sum(successor, 1);
    tutti_comm_destroy(successor);
}

static void a_death_and_a_shrink(struct rank *rank) {
    rank_barrier(rank);
    if (rank->index == high_rank(rank))
        worker_die();
    CHECK_STATUS(sum_of(rank, 1), TUTTI_ERR_PEER_LOST);
    expect_fault_of(rank, TUTTI_ERR_PEER_LOST, high_rank(rank));
    CHECK_ERROR_SAYS("died");
    shrink_without(rank, high_rank(rank), 0);
}

static void a_shrink_by_a_list(struct rank *rank) {
    shrink_without(rank, high_rank(rank), 1);
    check_sum(rank->comm, 2);
}

/* The late rank looks at its neighbour's process, which shows the whole node. */
static void status_names_a_late_rank(struct rank *rank) {
    static char shown[1 << 18];
    char wait[64], last[64];
    const pid_t neighbour = process_of(rank, rank->size - 1);
    snprintf(wait, sizeof wait, " s for rank %d in call 1, allreduce", high_rank(rank));
    snprintf(last, sizeof last, "  rank %d (process %d, ", rank->size - 1, (int)neighbour);
    for (const char *at = NULL; rank->index == high_rank(rank) && !(at && strstr(at, wait));) {
        clock_sleep_ms(20);
        CHECK_OK(tutti_process_describe(neighbour, shown, sizeof shown, NULL));
        CHECK_THAT((at = strstr(shown, last)), "no \"%s\" in:\n%s", last, shown);
    }
    CHECK_OK(sum_of(rank, 1));
}

/* Beyond 64 ranks, only summaries make a node send its snapshots. The first rank hears of all. */
static void a_job_names_a_late_rank(struct rank *rank) {
    static char shown[1 << 18];
    char verdict[64];
    const pid_t first = process_of(rank, 0);
    snprintf(verdict, sizeof verdict, "\"at_fault\": [%d], ", high_rank(rank));
    while (rank->index == high_rank(rank) &&
           (!strstr(shown, verdict) || strstr(shown, "unknown"))) {
        clock_sleep_ms(100);
        CHECK_OK(tutti_job_describe(first, TUTTI_JOB_JSON, shown, sizeof shown, NULL));
    }
    CHECK_OK(sum_of(rank, 1));
}

const struct test failure_tests[] = {
    {"a mismatch", a_mismatch, .flags = OWN_COMM | LIGHT, .settings = QUIET},
    {"a timeout", a_timeout, .flags = OWN_COMM | LIGHT, .settings = QUIET},
    {"a departure", a_departure, .flags = OWN_COMM, .settings = QUIET},
    {"a shrink by a list", a_shrink_by_a_list, .flags = OWN_COMM},
    {"status names a late rank", status_names_a_late_rank, .flags = OWN_COMM,
     .applies = is_one_node},
    {"a job names a late rank", a_job_names_a_late_rank, .flags = OWN_COMM | LIGHT},
    {"a death and a shrink", a_death_and_a_shrink, .flags = OWN_COMM | LIGHT, .settings = QUIET},
    {0},
};
