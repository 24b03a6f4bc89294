/* News crosses the nodes without any call: aborts, deaths, departures and cut links. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "nodes/suite.h"
#include "support/clock.h"
#include "support/cluster.h"
#include "support/worker.h"

static void join_and_meet(struct rank *rank) {
    take_place(rank);
    rank_join(rank);
    rank_barrier(rank);
}

static void abort_from(struct rank *rank, int culprit) {
    char words[32];
    snprintf(words, sizeof words, "rank %d aborted", culprit);
    if (rank->index == culprit)
        tutti_comm_abort(rank->comm);
    if (rank->comm)
        await_failure(rank, TUTTI_ERR_ABORTED, words);
}

static void last_aborts(struct rank *rank) {
    join_and_meet(rank);
    abort_from(rank, rank->size - 1);
}

static void aborts_and_leaves_at_once(struct rank *rank) {
    join_and_meet(rank);
    if (rank->index == 1) {
        tutti_comm_abort(rank->comm);
        rank_leave(rank);
    }
    abort_from(rank, 1);
}

/* Three ranks on each node. The last of each must then hear, and speak, for its node. */
static void leaders_leave_first(struct rank *rank) {
    join_and_meet(rank);
    for (int place = 0; place < 2; place++) {
        if (rank->index % 3 == place)
            rank_leave(rank);
        rank_barrier(rank);
    }
    abort_from(rank, rank->size - 1);
}

/* Rank 0 stays, and gives a false alarm some time to arrive. */
static void leaving_is_no_fault(struct rank *rank) {
    for (int round = 0; round < 10; round++) {
        join_and_meet(rank);
        if (rank->index > 0)
            rank_leave(rank);
        rank_barrier(rank);
        clock_sleep_ms(5);
        if (rank->comm)
            CHECK_OK(tutti_comm_status(rank->comm));
        rank_leave(rank);
    }
}

static void last_leaves(struct rank *rank) {
    join_and_meet(rank);
    if (rank->index == rank->size - 1)
        rank_leave(rank);
}

static void leaves_before_a_split(struct rank *rank) {
    tutti_comm *child = NULL;
    last_leaves(rank);
    if (!rank->comm)
        return;
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank %d ", rank->size - 1);
}

static void leaves_before_an_allocation(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    last_leaves(rank);
    if (!rank->comm)
        return;
    CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank %d ", rank->size - 1);
}

/* Rank 1 aborts only its own part in the split, and the parent stays healthy. */
static void a_split_is_given_up(struct rank *rank) {
    tutti_config config = rank_config();
    tutti_comm *child = NULL;
    config.nonblocking = true;
    join_and_meet(rank);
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

/* Rank 2 has no descriptor with which to reach the others, so to them it is only late. They wait
   until it tries again, or leaves. */
static void a_lone_rank_is_short(struct rank *rank) {
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    for (int leaves = 0; leaves < 2; leaves++) {
        tutti_comm *child = NULL;
        join_and_meet(rank);
        if (rank->index == 2) {
            CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){STDERR_FILENO + 1, usual.rlim_max}) ==
                  0);
            const tutti_status status = tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child);
            CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
            CHECK_STATUS(status, TUTTI_ERR_SYSTEM);
        }
        if (rank->index < 2 || !leaves) {
            const int64_t start = clock_ms();
            CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child));
            CHECK(tutti_comm_size(child) == rank->size - leaves);
            CHECK(clock_ms() - start < rank_config().timeout_ms);
        }
        tutti_comm_destroy(child);
        rank_leave(rank);
    }
}

static void rank_2_is_killed(struct rank *rank) {
    join_and_meet(rank);
    if (rank->index == 2)
        worker_die();
    await_failure(rank, TUTTI_ERR_PEER_LOST, "rank 2 ");
    CHECK_ERROR_SAYS("died");
}

static void a_node_is_killed(struct rank *rank) {
    join_and_meet(rank);
    if (rank->index >= 2)
        worker_die();
    /* One of them may live to see the other die. */
    await_failure(rank, TUTTI_ERR_PEER_LOST, "died");
}

/* The cluster ends the child. */
static void a_forked_child_lives_on(struct rank *rank) {
    join_and_meet(rank);
    if (rank->index == 1 && fork() == 0) {
        sleep((unsigned)options.timeout_s * 10);
        _exit(0);
    }
    if (rank->index == 1)
        worker_die();
    await_failure(rank, TUTTI_ERR_PEER_LOST, "rank 1 ");
}

/* The first node then has bytes that nobody acknowledges, and the second has none. */
static void a_link_is_cut(struct rank *rank) {
    tutti_config config = rank_config();
    config.timeout_ms = 10000;
    take_place(rank);
    CHECK_OK(rank_try_join(rank, &config));
    rank_barrier(rank);
    if (rank->index == 2)
        cluster_set_link(false);
    rank_barrier(rank);
    make_news(rank, 0);
    await_failure(rank, TUTTI_ERR_PEER_LOST, "lost its link to");
    rank_barrier(rank);
    if (rank->index == 2)
        cluster_set_link(true);
}

#define FAILS .flags = NO_COMM | HOST_ONLY, .settings = QUIET

const struct test parting_tests[] = {
    ON_NODES("an abort", last_aborts, "0011", .flags = NO_COMM | LIGHT, .settings = QUIET),
    ON_NODES("an abort, on 12 nodes", last_aborts, TWELVE_NODES, FAILS),
    ON_NODES("an abort by a rank that leaves at once", aborts_and_leaves_at_once, "012", FAILS),
    ON_NODES("an abort after the leaders have left", leaders_leave_first, "000111222", FAILS),
    ON_NODES("leaving is no fault", leaving_is_no_fault, "001112", FAILS),
    ON_NODES("a rank leaves before a split", leaves_before_a_split, "0011", FAILS),
    ON_NODES("a node leaves before a split", leaves_before_a_split, "012", FAILS),
    ON_NODES("a rank leaves before an allocation", leaves_before_an_allocation, "0011", FAILS),
    ON_NODES("a node leaves before an allocation", leaves_before_an_allocation, "012", FAILS),
    ON_NODES("a split is given up", a_split_is_given_up, "011", FAILS),
    ON_NODES("a lone rank is short in a shrink", a_lone_rank_is_short, "001", FAILS),
    ON_NODES("SIGKILL of a leader", rank_2_is_killed, "0011", FAILS),
    ON_NODES("SIGKILL of the leader of several", rank_2_is_killed, "001111", FAILS),
    ON_NODES("SIGKILL of a follower", rank_2_is_killed, "0110", FAILS),
    ON_NODES("SIGKILL of a lone rank, on 12 nodes", rank_2_is_killed, TWELVE_NODES, FAILS),
    ON_NODES("SIGKILL of a whole node", a_node_is_killed, "0122", FAILS),
    ON_NODES("SIGKILL of a rank whose child lives on", a_forked_child_lives_on, "01", FAILS),
    ON_NODES("a cut link", a_link_is_cut, "00a", FAILS),
    {0},
};
