/* Shrinks across nodes, in a cluster of 12. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "shrink/suite.h"
#include "support/cluster.h"

/* The victims are cut off. Each side shrinks, and only the other may get a successor. */
static void shrink_on_both_sides(struct rank *rank, bool aborts) {
    const struct scenario *scenario = rank->data;
    struct rank side = join_scenario(rank);
    const bool cuts = is_victim(rank) && side.index == 0;
    tutti_config config = rank_config();
    config.timeout_ms = is_victim(rank) ? 100 : config.timeout_ms;
    /* The parent's own timeout is long, so the ranks say what they have seen by a list. */
    int list[TUTTI_MAX_NODE_RANKS], count = 0;
    for (int index = 0; index < rank->size; index++)
        if (!(scenario->victims & RANK(index)) == is_victim(rank))
            list[count++] = index;
    if (cuts)
        cluster_set_link(false);
    rank_barrier(rank);
    if (aborts)
        tutti_comm_abort(rank->comm);
    if (is_victim(rank))
        test_clock_speed_up();
    else if (!aborts)
        test_clock_skip_when_blocked(&side, 6000); /* it looks for the listed nodes for 5 s */
    const tutti_status status = tutti_comm_shrink(rank->comm, list, count, &config, &side.comm);
    if (is_victim(rank)) {
        CHECK_STATUS(status, TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("no quorum");
    } else {
        CHECK_OK(status);
        test_clock_resume();
        check_successor(&side);
        rank_leave(rank);
    }
    rank_barrier(rank);
    if (cuts)
        cluster_set_link(true);
    /* The others have left the parent, which must not pass for their end. */
    if (is_victim(rank))
        CHECK_STATUS(tutti_comm_shrink(rank->comm, list, count, &config, &side.comm),
                     TUTTI_ERR_PEER_LOST);
    test_clock_resume();
}

static void partition(struct rank *rank) {
    shrink_on_both_sides(rank, true);
}

/* To all ranks the parent seems healthy. */
static void unnoticed_partition(struct rank *rank) {
    shrink_on_both_sides(rank, false);
}

/* The cut is too short for the sibling to fail, and the two share their connections. */
static void a_sibling_outlasts_the_cut(struct rank *rank) {
    struct rank side = join_scenario(rank);
    tutti_comm *sibling, *child;
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &sibling));
    rank_barrier(rank);
    if (is_victim(rank))
        cluster_set_link(false);
    rank_barrier(rank);
    if (!is_victim(rank)) {
        tutti_comm_abort(rank->comm);
        CHECK_OK(tutti_comm_shrink(rank->comm, (int[]){1}, 1, NULL, &side.comm));
        check_successor(&side);
    }
    rank_barrier(rank);
    if (is_victim(rank)) {
        cluster_set_link(true);
        CHECK_STATUS(tutti_comm_shrink(rank->comm, (int[]){0}, 1, NULL, &side.comm),
                     TUTTI_ERR_PEER_LOST);
    }
    CHECK_OK(tutti_comm_split(sibling, 0, 0, NULL, &child));
    tutti_comm_destroy(child);
    tutti_comm_destroy(sibling);
}

/* One node of many drops the others, most of which it has no link to. */
static void a_minority_lists_the_rest(struct rank *rank) {
    int list[TUTTI_MAX_NODE_RANKS];
    struct rank kept = join_scenario(rank);
    for (int index = 0; index < rank->size - 1; index++)
        list[index] = index;
    if (!is_victim(rank)) {
        CHECK_OK(tutti_comm_shrink(rank->comm, list, rank->size - 1, NULL, &kept.comm));
        check_successor(&kept);
    }
    rank_barrier(rank);
    batch_run(rank, &(struct call){ALLREDUCE, 100, .type = TUTTI_I32}, 1);
}

/* The cut lies beyond the listed neighbour of the last rank, which still answers. */
static void a_distant_partition(struct rank *rank) {
    int list[TUTTI_MAX_NODE_RANKS];
    struct rank kept = join_scenario(rank);
    tutti_config config = rank_config();
    config.timeout_ms = 100;
    for (int index = 0; index < rank->size - 1; index++)
        list[index] = index;
    if (rank->index == 0)
        cluster_set_link(false);
    rank_barrier(rank);
    if (!is_victim(rank)) {
        test_clock_speed_up();
        CHECK_STATUS(tutti_comm_shrink(rank->comm, list, rank->size - 1, &config, &kept.comm),
                     TUTTI_ERR_PEER_LOST);
        test_clock_resume();
    }
    rank_barrier(rank);
    if (rank->index == 0)
        cluster_set_link(true);
}

/* Its machine still answers, so the other node may go on although it is not the first. */
static void a_stopped_node_is_listed(struct rank *rank) {
    pid_t own = getpid(), processes[2];
    struct rank kept = join_scenario(rank);
    rank_allgather(rank, &own, processes, sizeof own);
    if (!is_victim(rank)) {
        CHECK(kill(processes[0], SIGSTOP) == 0);
        const tutti_status status = tutti_comm_shrink(rank->comm, (int[]){0}, 1, NULL, &kept.comm);
        CHECK(kill(processes[0], SIGCONT) == 0);
        CHECK_OK(status);
        check_successor(&kept);
    }
    batch_run(rank, &(struct call){ALLREDUCE, 100, .type = TUTTI_I32}, 1);
}

#define SHRINK(name, body, nodes, flags, ...)                                                      \
    {                                                                                              \
        name, body, sizeof nodes - 1, NO_COMM | (flags), QUIET, .data = &(const struct scenario) { \
            nodes, __VA_ARGS__                                                                     \
        }                                                                                          \
    }

const struct test cluster_tests[] = {
    SHRINK("listed ranks", victims_are_listed, "0101", LIGHT, .victims = RANK(0) | RANK(2)),
    SHRINK("stale messages", stale_messages, "01", LIGHT, .victims = 0),
    SHRINK("lists that differ", lists_differ, "011", 0, .victims = RANK(2)),
    SHRINK("SIGKILL of rank 0", victims_are_killed, "0101", LIGHT, .victims = RANK(0)),
    SHRINK("SIGKILL of the first of two nodes", victims_are_killed, "0011", LIGHT,
           .victims = RANK(0) | RANK(1)),
    SHRINK("SIGKILL of both inner nodes of 12", victims_are_killed, "0123456789ab", HOST_ONLY,
           .victims = RANK(0) | RANK(1)),
    SHRINK("SIGKILL of the coordinator during the shrink", killed_during_the_shrink, "01223", 0,
           .victims = RANK(3), .second_victims = RANK(0)),
    SHRINK("a stopped rank that has the links", victims_are_stopped, "0011", HOST_ONLY,
           .victims = RANK(0)),
    SHRINK("a stopped node", victims_are_stopped, "012", HOST_ONLY, .victims = RANK(0)),
    SHRINK("a partition in halves", partition, "00aa", HOST_ONLY, .victims = RANK(2) | RANK(3)),
    SHRINK("a partition that cuts the first node off", partition, "b12", HOST_ONLY,
           .victims = RANK(0)),
    SHRINK("an unnoticed partition", unnoticed_partition, "0099", HOST_ONLY,
           .victims = RANK(2) | RANK(3)),
    SHRINK("an unnoticed partition that cuts the first node off", unnoticed_partition, "812",
           HOST_ONLY, .victims = RANK(0)),
    SHRINK("a partition beyond a listed node", a_distant_partition, "7012345689", HOST_ONLY,
           .victims = RANK(9) - 1),
    SHRINK("a sibling outlasts the cut", a_sibling_outlasts_the_cut, "06", HOST_ONLY,
           .victims = RANK(1)),
    SHRINK("a minority lists the rest", a_minority_lists_the_rest, "01234", HOST_ONLY,
           .victims = RANK(4) - 1),
    SHRINK("a stopped node is listed", a_stopped_node_is_listed, "01", HOST_ONLY,
           .victims = RANK(0)),
    SHRINK("SIGKILL of a rank during a split", killed_during_a_split, "0011", HOST_ONLY,
           .victims = RANK(3)),
    SHRINK("SIGKILL of a node during a split", killed_during_a_split, "012", HOST_ONLY,
           .victims = RANK(1)),
    SHRINK("an abort after a split", aborted_after_a_split, "012", HOST_ONLY, .victims = RANK(0)),
    {"a shrink warns of a missing node", shrink_warns, 2, NO_COMM | HOST_ONLY | OWN_PROCESSES,
     .data = &(const struct scenario){"01", .victims = RANK(1)}},
    SHRINK("a grow on an old node and a new one", grows, "0112", LIGHT | NOT_UNDER_MPI,
           .new_ranks = 2),
    SHRINK("one node grows to two", grows, "001", NOT_UNDER_MPI, .new_ranks = 1),
    SHRINK("SIGKILL of the first node, and a replacement", replaces_a_victim, "0123", NOT_UNDER_MPI,
           .victims = RANK(0), .new_ranks = 1),
    SHRINK("a new node lacks the secret", a_new_rank_lacks_the_secret, "012",
           HOST_ONLY | NOT_UNDER_MPI, .new_ranks = 1),
    SHRINK("a new node never comes", a_new_rank_never_comes, "0123", HOST_ONLY | NOT_UNDER_MPI,
           .new_ranks = 2),
    SHRINK("SIGKILL of a new node", killed_during_a_grow, "0112", HOST_ONLY | NOT_UNDER_MPI,
           .victims = RANK(3), .new_ranks = 2),
    SHRINK("SIGKILL of an old node during a grow", killed_during_a_grow, "0123",
           HOST_ONLY | NOT_UNDER_MPI, .victims = RANK(1), .new_ranks = 1),
    {"SIGKILL of a new node at the end", killed_at_the_end_of_a_grow, 4,
     NO_COMM | HOST_ONLY | OWN_PROCESSES | NOT_UNDER_MPI, "TUTTI_LOG=info",
     .data = &(const struct scenario){"0123", .victims = RANK(3), .new_ranks = 2}},
    {"SIGKILL of an old node at the end", killed_at_the_end_of_a_grow, 4,
     NO_COMM | HOST_ONLY | OWN_PROCESSES | NOT_UNDER_MPI, "TUTTI_LOG=info",
     .data = &(const struct scenario){"0123", .victims = RANK(0), .new_ranks = 1}},
    SHRINK("a grow is given up", a_grow_is_given_up, "012", HOST_ONLY | NOT_UNDER_MPI,
           .new_ranks = 1),
    {0},
};
