/* A rank that dies is named with its process and host, whether or not the others are in a call. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "failures/suite.h"
#include "support/experts_case.h"

static void kill_idle_rank(struct rank *rank, int victim) {
    char host[64] = "";
    if (!process_may_signal())
        return;
    CHECK(gethostname(host, sizeof host - 1) == 0);
    const pid_t pid = process_of(rank, victim);
    if (rank->index == victim)
        worker_die();
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(victim));
    CHECK_ERROR_SAYS("rank %d (process %d on %s) died", victim, (int)pid, host);
}

static void rank_2_is_killed(struct rank *rank) {
    kill_idle_rank(rank, 2);
}

/* The child inherits the rank's descriptors. The cluster ends it. */
static void a_forked_child_lives_on(struct rank *rank) {
    if (rank->index == 1 && fork() == 0) {
        sleep((unsigned)options.timeout_s * 10);
        _exit(0);
    }
    kill_idle_rank(rank, 1);
}

static void a_node_is_killed(struct rank *rank) {
    rank_barrier(rank);
    if (rank->index >= 2)
        worker_die();
    /* One of them may live to see the other die, so the ranks at fault vary. */
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("died");
}

static void *die_soon(void *unused) {
    clock_sleep_ms(PAUSE_MS);
    kill(getpid(), SIGKILL);
    return unused;
}

void die_after_a_pause(void) {
    pthread_t thread;
    worker_announce_death();
    CHECK(pthread_create(&thread, NULL, die_soon, NULL) == 0);
}

/* All ranks make calls without pause, so the victim is almost always inside one. */
static void kill_in_calls(struct rank *rank, int victim) {
    if (!process_may_signal())
        return;
    struct batch *batch = fatal_prepare(rank, rank->data);
    rank_barrier(rank);
    if (rank->index == victim)
        die_after_a_pause();
    while (fatal_attempt(rank, batch) == TUTTI_OK)
        continue;
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(victim));
    finish_failed(rank, batch);
}

static void first_is_killed(struct rank *rank) {
    kill_in_calls(rank, 0);
}

static void last_is_killed(struct rank *rank) {
    kill_in_calls(rank, rank->size - 1);
}

/* Ranks 0 and 1 have a communicator of their own, beside the one that they share with rank 2. */
static void sibling_is_killed(struct rank *rank) {
    if (!process_may_signal())
        return;
    struct batch *doomed = fatal_prepare(rank, &large_sum);
    struct rank pair = rank_subset(rank, rank->index / 2, 0);
    if (rank->index < 2)
        rank_join(&pair);
    rank_barrier(rank);
    if (rank->index == 2)
        worker_die();

    CHECK_STATUS(fatal_attempt(rank, doomed), TUTTI_ERR_PEER_LOST);
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(2));
    batch_run_sample(&pair);
    batch_destroy(doomed);
    rank_leave(rank);
    batch_run_sample(&pair);
    rank_leave(&pair);
}

/* The others have their plan, and wait in the rounds. */
static void killed_before_a_combine(struct rank *rank) {
    if (!process_may_signal())
        return;
    struct experts_case own = experts_case_create(
        rank, (struct experts_case){4, 64, 2, 2, 1, .type = TUTTI_BF16, .is_bounded = true});
    CHECK_OK(experts_case_dispatch(&own, false, rank->stream));
    experts_case_verify(&own, ARRAY_ROWS, ARRAY_ROW_CHOICES);
    rank_barrier(rank);
    if (rank->index == 2)
        worker_die();
    experts_case_combine(&own, rank->stream);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_PEER_LOST);
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(2));
    rank_leave(rank);
    experts_case_destroy(&own);
}

const struct test death_tests[] = {
    {"SIGKILL: of an idle rank", rank_2_is_killed, 3, OWN_COMM | LIGHT, .settings = QUIET},
    {"SIGKILL: of rank 0 in small calls", first_is_killed, 3, OWN_COMM, QUIET, .data = &small_sum},
    {"SIGKILL: in large calls", last_is_killed, 3, OWN_COMM | LIGHT, QUIET, .data = &large_sum},
    {"SIGKILL: in a sibling communicator", sibling_is_killed, 3, OWN_COMM, .settings = QUIET},
    {"SIGKILL: before a combine", killed_before_a_combine, 3, OWN_COMM | LONG_ON_SIM,
     .settings = QUIET},
    ON_HOST_NODES("SIGKILL of a node's first rank", rank_2_is_killed, "0011", OWN_COMM),
    ON_HOST_NODES("SIGKILL of the first of several", rank_2_is_killed, "001111", OWN_COMM),
    ON_HOST_NODES("SIGKILL of a node's second rank", rank_2_is_killed, "0110", OWN_COMM),
    ON_HOST_NODES("SIGKILL of a node's only rank", rank_2_is_killed, TWELVE_NODES, OWN_COMM),
    ON_HOST_NODES("SIGKILL of a whole node", a_node_is_killed, "0122", OWN_COMM),
    ON_HOST_NODES("SIGKILL of a rank whose child lives on", a_forked_child_lives_on, "01",
                  OWN_COMM),
    {0},
};
