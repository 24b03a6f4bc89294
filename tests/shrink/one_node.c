/* Shrinks and grows on one node: the forms of the call, its refusals, and losses. */
#include "shrink/suite.h"
#include "support/footprint.h"

static void refusals(struct rank *rank) {
    tutti_comm *child = rank->comm;
    CHECK_STATUS(tutti_comm_shrink(NULL, NULL, 0, NULL, &child), TUTTI_ERR_ARGUMENT);
    CHECK(!child);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 1, NULL, &child), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, (int[]){0}, -1, NULL, &child), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, (int[]){-1}, 1, NULL, &child), TUTTI_ERR_RANK);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, &rank->size, 1, NULL, &child), TUTTI_ERR_RANK);

    tutti_config config = rank_config();
    config.transports = rank->index == 1 ? "pigeon" : NULL;
    CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, &config, &child), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("pigeon");
    batch_run_sample(rank);
}

static void after_a_mismatch(struct rank *rank) {
    struct rank all = rank_subset(rank, 0, 0);
    struct batch *batch =
        fatal_prepare(rank, &(struct call){ALLREDUCE, FEW + (rank->index == 1), .type = TUTTI_I32});
    CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_MISMATCH);
    batch_destroy(batch);
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &all.comm));
    CHECK_STATUS(tutti_comm_status(rank->comm), TUTTI_ERR_MISMATCH);
    check_successor(&all);
}

/* Each successor is aborted, and loses its rank 0. */
static void down_to_one(struct rank *rank) {
    struct rank current = rank_subset(rank, 0, 0);
    rank_join(&current);
    while (current.size > 1) {
        struct rank next = rank_subset(&current, current.index == 0, 0);
        tutti_comm_abort(current.comm);
        CHECK_OK(tutti_comm_shrink(current.comm, (int[]){0, 0}, 2, NULL, &next.comm));
        rank_leave(&current);
        if (current.index == 0)
            return;
        current = next;
        rank_adopt(&current);
        batch_run_sample(&current);
    }
    rank_leave(&current);
}

static void in_a_group(struct rank *rank) {
    struct rank child = rank_subset(rank, 0, 0);
    tutti_comm *another;
    tutti_group_begin();
    CHECK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child.comm) == TUTTI_IN_PROGRESS);
    CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &another), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_comm_wait(child.comm), TUTTI_ERR_USAGE);
    tutti_comm_destroy(child.comm);

    tutti_group_begin();
    CHECK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child.comm) == TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_group_end());
    check_successor(&child);
    child = rank_split(rank, 0, 0);
    check_successor(&child);
}

/* Rank 1 never comes. */
static void given_up(struct rank *rank) {
    tutti_config config = rank_config();
    config.nonblocking = true;
    for (int of_parent = 0; of_parent < 2 && rank->index == 0; of_parent++) {
        tutti_comm *child;
        CHECK(tutti_comm_shrink(rank->comm, NULL, 0, &config, &child) == TUTTI_IN_PROGRESS);
        CHECK(tutti_comm_status(child) == TUTTI_IN_PROGRESS);
        tutti_comm_abort(of_parent ? rank->comm : child);
        CHECK_STATUS(tutti_comm_wait(child), TUTTI_ERR_ABORTED);
        tutti_comm_destroy(child);
    }
    rank_barrier(rank);
    struct rank all = rank_subset(rank, 0, 0);
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &all.comm));
    check_successor(&all);
}

static void of_a_local_communicator(struct rank *rank) {
    const int devices[] = {rank->device, rank->device, rank->device};
    tutti_comm *parent, *child;
    tutti_buffer *buffer;
    int32_t sum = 0;
    CHECK_OK(tutti_comm_create_local(devices, 3, NULL, &parent));
    CHECK_STATUS(tutti_comm_shrink(parent, (int[]){2, 0, 1}, 3, NULL, &child),
                 TUTTI_ERR_EMPTY_WORLD);
    tutti_comm_abort(parent);
    CHECK_OK(tutti_comm_shrink(parent, (int[]){0}, 1, NULL, &child));
    tutti_comm_destroy(parent);
    CHECK(tutti_comm_member_count(child) == 2);
    CHECK_OK(tutti_buffer_create(child, 1, TUTTI_I32, &buffer));
    for (int member = 0; member < 2; member++)
        CHECK_OK(tutti_buffer_upload(buffer, member, &(int32_t){3 + member}, 1));
    CHECK_OK(tutti_buffer_allreduce(child, buffer, buffer, TUTTI_SUM, NULL));
    CHECK_OK(tutti_buffer_download(buffer, 1, &sum, 1));
    CHECK(sum == 7);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(child);
}

static void leaves_nothing_behind(struct rank *rank) {
    enum { WARM_UP = 3, CYCLES = 20 };
    struct footprint before = {0};
    for (int cycle = 0; cycle < WARM_UP + CYCLES; cycle++) {
        tutti_comm *child;
        if (cycle == WARM_UP)
            before = footprint_now();
        CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child));
        tutti_comm_destroy(child);
    }
    footprint_check_flat(before, CYCLES);
}

#define SCENARIO(...)                                                                              \
    .data = &(const struct scenario) {                                                             \
        __VA_ARGS__                                                                                \
    }

const struct test one_node_tests[] = {
    {"refusals", refusals, 2, OWN_COMM, .settings = QUIET},
    {"after a mismatch", after_a_mismatch, 3, OWN_COMM, .settings = QUIET},
    {"down to one rank", down_to_one, 3, NO_COMM, .settings = QUIET},
    {"in a group", in_a_group, 2, .flags = OWN_COMM},
    {"a shrink is given up", given_up, 2, OWN_COMM, .settings = QUIET},
    {"a local communicator", of_a_local_communicator, 1, NO_COMM | LIGHT, .settings = QUIET},
    {"nothing is left behind", leaves_nothing_behind, 2, .flags = OWN_COMM | HOST_ONLY},
    {"listed ranks", victims_are_listed, 4, NO_COMM | LIGHT, QUIET,
     SCENARIO(.victims = RANK(0) | RANK(2))},
    {"stale messages", stale_messages, 2, NO_COMM, QUIET, SCENARIO(.victims = 0)},
    {"lists that differ", lists_differ, 3, NO_COMM, QUIET, SCENARIO(.victims = RANK(2))},
    {"a stopped rank", victims_are_stopped, 3, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.victims = RANK(0))},
    {"SIGKILL of rank 0", victims_are_killed, 3, NO_COMM | LIGHT, QUIET,
     SCENARIO(.victims = RANK(0))},
    {"SIGKILL of all but one", victims_are_killed, 3, NO_COMM, QUIET,
     SCENARIO(.victims = RANK(0) | RANK(1))},
    {"SIGKILL during the shrink", killed_during_the_shrink, 4, NO_COMM, QUIET,
     SCENARIO(.victims = RANK(2), .second_victims = RANK(0))},
    {"SIGKILL during a split", killed_during_a_split, 3, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.victims = RANK(1))},
    {"an abort during a split", aborted_during_a_split, 2, NO_COMM | HOST_ONLY | OWN_PROCESSES,
     QUIET, SCENARIO(.victims = RANK(1))},
    {"an abort after a split", aborted_after_a_split, 3, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.victims = RANK(0))},
    {"creation warns of a missing rank", creation_warns, 1,
     .flags = NO_COMM | HOST_ONLY | OWN_PROCESSES},
    {"a shrink warns of a missing rank", shrink_warns, 2, NO_COMM | HOST_ONLY | OWN_PROCESSES,
     SCENARIO(.victims = RANK(1))},
    {"refusals of a grow", grow_refusals, 2, OWN_COMM | HOST_ONLY, .settings = QUIET},
    {"a grow", grows, 4, NO_COMM | LIGHT, QUIET, SCENARIO(.new_ranks = 2)},
    {"a single rank grows", grows, 2, NO_COMM, QUIET, SCENARIO(.new_ranks = 1)},
    {"SIGKILL of rank 0, and a replacement", replaces_a_victim, 4, NO_COMM, QUIET,
     SCENARIO(.victims = RANK(0), .new_ranks = 1)},
    {"a new rank lacks the secret", a_new_rank_lacks_the_secret, 3, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.new_ranks = 1)},
    {"a new rank never comes", a_new_rank_never_comes, 4, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.new_ranks = 2)},
    {"a new rank has other settings", a_new_rank_differs, 3, NO_COMM, QUIET,
     SCENARIO(.new_ranks = 1)},
    {"SIGKILL of a new rank", killed_during_a_grow, 4, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.victims = RANK(3), .new_ranks = 2)},
    {"SIGKILL of an old rank during a grow", killed_during_a_grow, 4, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.victims = RANK(0), .new_ranks = 1)},
    {"SIGKILL of a new rank at the end", killed_at_the_end_of_a_grow, 4,
     NO_COMM | HOST_ONLY | OWN_PROCESSES, "TUTTI_LOG=info",
     SCENARIO(.victims = RANK(3), .new_ranks = 2)},
    {"SIGKILL of an old rank at the end", killed_at_the_end_of_a_grow, 4,
     NO_COMM | HOST_ONLY | OWN_PROCESSES, "TUTTI_LOG=info",
     SCENARIO(.victims = RANK(0), .new_ranks = 1)},
    {"a grow is given up", a_grow_is_given_up, 3, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.new_ranks = 1)},
    {"grows leave nothing behind", grows_leave_nothing_behind, 2, NO_COMM | HOST_ONLY, QUIET,
     SCENARIO(.new_ranks = 1)},
    {0},
};
