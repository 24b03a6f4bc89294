/* Creation and splits that return at once, and the config that a child gets. */
#include <string.h>

#include "api/suite.h"
#include "support/clock.h"
#include "support/fatal.h"

struct attempt {
    struct rank made;
    tutti_comm *parent; /* NULL: create from the id */
    tutti_id id;
    tutti_config config;
};

/* The timeout is the default, so a wait for a missing peer would pass the test's deadline. */
static struct attempt prepare(struct rank *rank) {
    struct attempt attempt = {rank_subset(rank, 0, 0),
                              *(const bool *)rank->data ? rank->comm : NULL, rank_new_id(rank),
                              TUTTI_CONFIG_INIT};
    attempt.config.nonblocking = true;
    return attempt;
}

static tutti_comm *start(struct attempt *attempt) {
    struct rank *made = &attempt->made;
    const tutti_status status =
        attempt->parent ? tutti_comm_split(attempt->parent, 0, 0, &attempt->config, &made->comm)
                        : tutti_comm_create(&attempt->id, made->index, made->size, made->device,
                                            &attempt->config, &made->comm);
    CHECK_THAT(status == TUTTI_IN_PROGRESS && made->comm, "it gave %s", tutti_status_name(status));
    return made->comm;
}

static tutti_status poll_until_settled(tutti_comm *comm) {
    tutti_status status;
    while ((status = tutti_comm_status(comm)) == TUTTI_IN_PROGRESS)
        clock_sleep_ms(1);
    return status;
}

static void check_unusable(tutti_comm *comm, tutti_status status) {
    tutti_comm *child = NULL;
    tutti_op op = TUTTI_SUM;
    CHECK(tutti_comm_rank(comm) == -1 && tutti_comm_size(comm) == 0);
    CHECK(tutti_comm_device(comm) == TUTTI_HOST && tutti_comm_describe(comm, NULL, 0) == 0);
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++)
        CHECK_STATUS(call_issue(&(struct call){.collective = id},
                                &(struct rank){.size = 1, .comm = comm}, NULL, NULL, NULL),
                     status);
    CHECK_STATUS(tutti_comm_split(comm, 0, 0, NULL, &child), status);
    CHECK_STATUS(tutti_comm_memory(comm, NULL, NULL), status);
    CHECK_STATUS(tutti_op_create_scaled_sum(comm, &op, TUTTI_I32, TUTTI_SCALAR_HOST, &op), status);
}

/* The last rank starts only when the others have returned. Then one polls and the others wait. */
static void succeeds(struct rank *rank) {
    struct attempt attempt = prepare(rank);
    if (rank->index < rank->size - 1) {
        CHECK(tutti_comm_status(start(&attempt)) == TUTTI_IN_PROGRESS);
        check_unusable(attempt.made.comm, TUTTI_ERR_USAGE);
    }
    rank_barrier(rank);
    if (rank->index == rank->size - 1)
        start(&attempt);
    CHECK_OK((rank->index == 0 ? poll_until_settled : tutti_comm_wait)(attempt.made.comm));
    rank_adopt(&attempt.made);
    batch_run_sample(&attempt.made);
    rank_leave(&attempt.made);
}

/* Each rank in turn is the only one that comes. */
static void given_up(struct rank *rank) {
    for (int turn = 0; turn < 2 * rank->size; turn++) {
        struct attempt attempt = prepare(rank);
        /* A split that only some ranks make spoils their parent for further ones. */
        struct rank parent = attempt.parent ? rank_split(rank, 0, 0) : (struct rank){0};
        attempt.parent = parent.comm;
        if (rank->index == turn / 2) {
            tutti_comm *comm = start(&attempt);
            clock_sleep_ms(10);
            if (turn % 2 == 0) {
                tutti_comm_abort(comm);
                CHECK_STATUS(tutti_comm_wait(comm), TUTTI_ERR_ABORTED);
                check_unusable(comm, TUTTI_ERR_ABORTED);
            }
            tutti_comm_destroy(comm);
        }
        rank_barrier(rank);
        rank_leave(&parent);
    }
}

static void times_out(struct rank *rank) {
    struct attempt attempt = prepare(rank);
    attempt.config.timeout_ms = 100;
    if (rank->index == 0) {
        CHECK_STATUS(poll_until_settled(start(&attempt)), TUTTI_ERR_TIMEOUT);
        CHECK_ERROR_SAYS("rank 1 %s",
                         attempt.parent ? "kept rank 0 waiting in a split" : "did not arrive");
    }
    rank_leave(&attempt.made);
    rank_barrier(rank);
    /* The parent's ranks no longer agree on how many splits there have been. */
    CHECK_STATUS(tutti_comm_status(rank->comm), attempt.parent ? TUTTI_ERR_TIMEOUT : TUTTI_OK);
}

static void fails_everywhere(struct rank *rank) {
    for (int fault = 0; fault < 2; fault++) {
        struct attempt attempt = prepare(rank);
        if (rank->index == 1 && fault == 0)
            attempt.config.transports = "pigeon";
        if (rank->index == 1 && fault == 1)
            attempt.config.max_blocks = -1;
        CHECK_STATUS(poll_until_settled(start(&attempt)), TUTTI_ERR_ARGUMENT);
        CHECK_ERROR_SAYS(fault == 0 ? "pigeon" : "max_blocks");
        CHECK_STATUS(tutti_comm_wait(attempt.made.comm), TUTTI_ERR_ARGUMENT);
        check_unusable(attempt.made.comm, TUTTI_ERR_ARGUMENT);
        rank_leave(&attempt.made);
    }
}

static bool error_names_the_heir(tutti_comm *comm) {
    tutti_comm_abort(comm);
    CHECK_STATUS(tutti_comm_status(comm), TUTTI_ERR_ABORTED);
    return strstr(tutti_last_error(), "heirloom") != NULL;
}

/* Rank 0 takes no part in the first child. The parent goes while the second is being made. */
static void inherited_config(struct rank *rank) {
    const tutti_config plain = rank_config();
    struct attempt attempt = prepare(rank);
    tutti_comm *heir = NULL, *stranger = NULL;
    attempt.config.name = "heirloom";
    CHECK_OK(tutti_comm_wait(start(&attempt)));
    CHECK_OK(tutti_comm_split(attempt.made.comm, 0, 0, &plain, &stranger));
    CHECK(tutti_comm_split(attempt.made.comm, rank->index == 0 ? -1 : 0, 0, NULL, &heir) ==
          (rank->index == 0 ? TUTTI_OK : TUTTI_IN_PROGRESS));
    rank_leave(&attempt.made);
    CHECK((heir != NULL) == (rank->index > 0));
    if (heir)
        CHECK_OK(tutti_comm_wait(heir));
    rank_barrier(rank);
    CHECK(!error_names_the_heir(stranger) && (!heir || error_names_the_heir(heir)));
    tutti_comm_destroy(stranger);
    tutti_comm_destroy(heir);
}

/* Rank 1 never splits, so nothing but the parent's failure can free rank 0. */
static void the_parent_fails(struct rank *rank) {
    struct attempt attempt = prepare(rank);
    if (rank->index == 0)
        start(&attempt);
    rank_barrier(rank);
    if (rank->index == 0)
        CHECK_STATUS(tutti_comm_wait(attempt.made.comm), TUTTI_ERR_ABORTED);
    else
        tutti_comm_abort(rank->comm);
    rank_leave(&attempt.made);
}

static void a_peer_leaves_the_parent(struct rank *rank) {
    tutti_comm *child = NULL;
    if (rank->index == 1) {
        rank_leave(rank);
        return;
    }
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank 1 ");
}

static const bool create = false, split = true;

const struct test nonblocking_tests[] = {
    {"non-blocking creation", succeeds, 3, .data = &create},
    {"a non-blocking split", succeeds, 3, .data = &split},
    {"non-blocking creation fails everywhere", fails_everywhere, 3, .data = &create},
    {"a non-blocking split fails everywhere", fails_everywhere, 3, .data = &split},
    {"a child inherits the config", inherited_config, 3, .data = &create},
    {"non-blocking creation is given up", given_up, 2, .data = &create},
    {"a non-blocking split is given up", given_up, 2, .data = &split},
    {"non-blocking creation times out", times_out, 2, .data = &create},
    {"a non-blocking split times out", times_out, 2, OWN_COMM, QUIET, .data = &split},
    {"the parent fails during a split", the_parent_fails, 2, OWN_COMM, QUIET, .data = &split},
    {"a rank leaves before a split", a_peer_leaves_the_parent, 2, OWN_COMM, .settings = QUIET},
    {0},
};
