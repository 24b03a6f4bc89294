/* A process's communicators share one control thread and its connections, and still fail apart. */
#include <stdlib.h>

#include <tutti/transport.h>

#include "process/suite.h"
#include "support/footprint.h"
#include "support/random.h"
#include "support/test_clock.h"
#include "support/worker.h"

enum { COMMS = 50, SIBLINGS = 4, SPLITS = 40, ROUNDS = 48 };

/* Of all ranks in their order: from an id, or else by a split. */
static tutti_comm *make_comm(struct rank *rank, tutti_comm *parent) {
    const tutti_config config = rank_config();
    tutti_comm *comm = NULL;
    if (parent) {
        CHECK_OK(tutti_comm_split(parent, 0, 0, &config, &comm));
        return comm;
    }
    const tutti_id id = rank_new_id(rank);
    CHECK_OK(tutti_comm_create(&id, rank->index, rank->size, TUTTI_HOST, &config, &comm));
    return comm;
}

/* Two jobs, and a split of each. */
static void make_siblings(struct rank *rank, tutti_comm *comms[SIBLINGS]) {
    for (int i = 0; i < SIBLINGS; i++)
        comms[i] = make_comm(rank, i % 2 ? comms[i - 1] : NULL);
}

static struct rank with_comm(const struct rank *rank, tutti_comm *comm) {
    struct rank view = *rank;
    view.comm = comm;
    return view;
}

/* A split needs the node's shared memory and the links, where a call might not. */
static void check_works(struct rank *rank, tutti_comm *comm) {
    tutti_comm *child = make_comm(rank, comm);
    check_sum(comm, 1);
    check_sum(child, 2);
    tutti_comm_destroy(child);
}

/* A joined thread stays in /proc for a moment, and a connection until its peer has closed it. */
static void await_at_most(long threads, long descriptors) {
    struct footprint now = footprint_now();
    for (int tries = 0; (now.threads > threads || now.descriptors > descriptors) && tries < 500;
         tries++) {
        clock_sleep_ms(10);
        now = footprint_now();
    }
    CHECK_THAT(now.threads <= threads, "%ld threads, and not %ld", now.threads, threads);
    CHECK_THAT(now.descriptors <= descriptors, "%ld descriptors, and not %ld", now.descriptors,
               descriptors);
}

static tutti_status open_nothing(void *context, const tutti_services *services, void **state) {
    return TUTTI_OK;
}

static void close_nothing(void *state) {}

static tutti_status refuse_move(void *state, tutti_move *move) {
    return TUTTI_ERR_BACKEND;
}

/* It lets communicators span nodes. The sockets of a real transport would be counted too. */
static const tutti_transport idle_transport = {TUTTI_TRANSPORT_INIT, .name = "idle",
                                               .open = open_nothing, .close = close_nothing,
                                               .advance = refuse_move};

/* They are destroyed first to last, last to first, and then in an order of each rank's own. */
static void many_cost_as_much_as_one(struct rank *rank) {
    CHECK_OK(tutti_transport_register(&idle_transport));
    const struct footprint start = footprint_now();
    struct footprint warm = start;
    for (int order = 0; order < 3; order++) {
        tutti_comm *comms[COMMS] = {make_comm(rank, NULL)};
        const long descriptors = footprint_now().descriptors;
        for (size_t i = 1; i < COMMS; i++)
            comms[i] =
                make_comm(rank, rank->data ? comms[random_below(&rank->shared_random, i)] : NULL);
        await_at_most(start.threads + 1, descriptors);
        rank_barrier(rank);
        for (size_t i = 1; order == 2 && i < COMMS; i++) {
            tutti_comm **other = &comms[random_below(&rank->own_random, i + 1)], *moved = *other;
            *other = comms[i];
            comms[i] = moved;
        }
        for (size_t i = 0; i < COMMS; i++) {
            tutti_comm *next = comms[order == 0 ? i : COMMS - 1 - i];
            CHECK_OK(tutti_comm_status(next));
            tutti_comm_destroy(next);
        }
        await_at_most(start.threads, start.descriptors);
        warm = order == 1 ? footprint_now() : warm;
        rank_barrier(rank);
    }
    footprint_check_flat(warm, COMMS);
}

static void fail_by(struct rank *rank, tutti_status how) {
    const int last = rank->size - 1;
    int values[2] = {0};
    if (how == TUTTI_ERR_TIMEOUT)
        test_clock_skip_when_blocked(rank, PAST_THE_TIMEOUT_MS);
    if (how == TUTTI_ERR_ABORTED && rank->index == last)
        tutti_comm_abort(rank->comm);
    else if (how == TUTTI_ERR_MISMATCH || rank->index != last)
        CHECK_STATUS(tutti_allreduce(rank->comm, values, values, 1 + (rank->index == last),
                                     TUTTI_I32, TUTTI_SUM, NULL),
                     how);
    expect_failure(rank, how, RANK(last));
}

/* A parent fails, and then the child of another. */
static void one_fails_alone(struct rank *rank) {
    tutti_comm *comms[SIBLINGS];
    make_siblings(rank, comms);
    for (int failing = 0; failing < SIBLINGS; failing += SIBLINGS - 1) {
        struct rank doomed = with_comm(rank, comms[failing]);
        rank_barrier(rank);
        fail_by(&doomed, *(const tutti_status *)rank->data);
        rank_barrier(rank);
        check_works(rank, comms[1]);
        tutti_comm_destroy(doomed.comm);
        check_works(rank, comms[2]);
    }
    tutti_comm_destroy(comms[1]);
    tutti_comm_destroy(comms[2]);
}

static void kill_last_rank(struct rank *rank, tutti_comm **comms, int count) {
    rank_barrier(rank);
    if (rank->index == rank->size - 1)
        worker_die();
    for (int i = 0; i < count; i++) {
        const struct rank view = with_comm(rank, comms[i]);
        expect_failure(&view, TUTTI_ERR_PEER_LOST, RANK(rank->size - 1));
        CHECK_ERROR_SAYS("died");
        tutti_comm_destroy(comms[i]);
    }
}

static void a_death_fails_all(struct rank *rank) {
    tutti_comm *comms[SIBLINGS];
    make_siblings(rank, comms);
    kill_last_rank(rank, comms, SIBLINGS);
}

static void a_child_outlives_its_parent(struct rank *rank) {
    tutti_comm *comm = make_comm(rank, NULL);
    for (int generation = 0; generation < 2; generation++) {
        tutti_comm *child = make_comm(rank, comm);
        tutti_comm_destroy(comm);
        comm = child;
        rank_barrier(rank);
        check_works(rank, comm);
    }
    kill_last_rank(rank, &comm, 1);
}

static void allocate(tutti_comm *comm, size_t count) {
    tutti_buffer *buffer;
    CHECK_OK(tutti_buffer_create(comm, count, TUTTI_I32, &buffer));
    tutti_buffer_destroy(buffer);
}

/* With rank->data, the last rank starts only after the others' aborts, so those are out of turn. */
static void many_splits_at_once(struct rank *rank) {
    tutti_comm *parent = make_comm(rank, NULL), *children[SPLITS];
    tutti_config config = rank_config();
    const bool is_late = rank->data && rank->index == rank->size - 1;
    int aborters[SPLITS]; /* from rank->size on, nobody */
    config.nonblocking = true;
    if (is_late)
        rank_barrier(rank);
    for (int i = 0; i < SPLITS; i++) {
        aborters[i] = i % 4 == 1 ? i / 4 % rank->size
                                 : (int)random_below(&rank->shared_random, 8 * (size_t)rank->size);
        CHECK(tutti_comm_split(parent, 0, (rank->index + i) % rank->size, &config, &children[i]) ==
              TUTTI_IN_PROGRESS);
        if (aborters[i] == rank->index)
            tutti_comm_abort(children[i]);
        if (!rank->data && i % 8 == 0)
            allocate(parent, (size_t)1 << (i / 2));
    }
    if (rank->data && !is_late)
        rank_barrier(rank);
    allocate(parent, 1 << 20);
    for (int i = 0; i < SPLITS; i++) {
        const struct rank child = with_comm(rank, children[i]);
        const tutti_status status = tutti_comm_wait(child.comm);
        if (aborters[i] < rank->size) {
            CHECK_STATUS(await_failure(&child), TUTTI_ERR_ABORTED);
        } else {
            CHECK_OK(status);
            CHECK(tutti_comm_rank(child.comm) == (rank->index + i) % rank->size);
            check_sum(child.comm, i);
        }
        tutti_comm_destroy(child.comm);
    }
    check_works(rank, parent);
    tutti_comm_destroy(parent);
}

/* Each rank in turn is the hasty one, with the new communicator or its parent. The others may
   still be creating it, and make_comm checks that they succeed. */
static void a_hasty_rank_fails_no_creation(struct rank *rank) {
    for (int round = 0; round < ROUNDS; round++) {
        const int way = round / rank->size;
        const bool is_hasty = round % rank->size == rank->index, aborts = way % 2;
        tutti_comm *parent = way % 3 ? make_comm(rank, NULL) : NULL;
        tutti_comm *comm = make_comm(rank, parent), **first = way % 3 == 2 ? &parent : &comm;
        if (is_hasty && aborts)
            tutti_comm_abort(*first);
        if (is_hasty) {
            tutti_comm_destroy(*first);
            *first = NULL;
        }
        rank_barrier(rank);
        tutti_comm_destroy(comm);
        tutti_comm_destroy(parent);
    }
}

/* The children form a job of their own, across the same nodes. */
static void forked_children_make_their_own(struct rank *rank) {
    tutti_comm *comms[SIBLINGS];
    make_siblings(rank, comms);
    const pid_t child = fork_child();
    if (child == 0) {
        tutti_comm *own = make_comm(rank, NULL);
        check_works(rank, own);
        tutti_comm_destroy(own);
        exit(EXIT_SUCCESS);
    }
    await_child(child);
    for (int i = 0; i < SIBLINGS; i++) {
        check_works(rank, comms[i]);
        tutti_comm_destroy(comms[i]);
    }
}

/* The id names only the rendezvous, which is free again once all have met. */
static void one_id_makes_two(struct rank *rank) {
    const tutti_config config = rank_config();
    const tutti_id id = rank_new_id(rank);
    tutti_comm *comms[2];
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_comm_create(&id, rank->index, rank->size, TUTTI_HOST, &config, &comms[i]));
    for (int i = 0; i < 2; i++) {
        check_works(rank, comms[i]);
        tutti_comm_destroy(comms[i]);
        rank_barrier(rank);
    }
}

/* The last rank never comes. The first has cancelled a split, which must not count as made. */
static void a_cancelled_split_blames_nobody(struct rank *rank) {
    tutti_config config = rank_config();
    tutti_comm *child;
    rank->comm = make_comm(rank, NULL);
    config.timeout_ms = rank->index == 0 ? 700 : config.timeout_ms;
    if (rank->index == 0) {
        CHECK_OK(tutti_group_begin());
        CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &child) == TUTTI_IN_PROGRESS);
        tutti_group_cancel();
        tutti_comm_destroy(child);
    }
    rank_barrier(rank);
    if (rank->index < rank->size - 1)
        CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, &config, &child), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(rank->size - 1));
    rank_leave(rank);
}

#define CONTEXT(name, body, ...)                                                                   \
    { "context: " name, body, 4, BASE_FLAGS | LIGHT, .settings = __VA_ARGS__ }
#define ALONE(name, status)                                                                        \
    CONTEXT(name " leaves the siblings working", one_fails_alone, QUIET,                           \
            .data = &(const tutti_status){status})

const struct test context_tests[] = {
    CONTEXT("50 communicators cost as much as one", many_cost_as_much_as_one, "TUTTI_PLUGINS="),
    CONTEXT("50 splits cost as much as one", many_cost_as_much_as_one,
            "TUTTI_PLUGINS=", .data = "splits"),
    ALONE("an abort", TUTTI_ERR_ABORTED),
    ALONE("a timeout", TUTTI_ERR_TIMEOUT),
    ALONE("a mismatch", TUTTI_ERR_MISMATCH),
    CONTEXT("SIGKILL fails every communicator", a_death_fails_all, QUIET),
    CONTEXT("SIGKILL is found by a child that outlives its parent", a_child_outlives_its_parent,
            QUIET),
    CONTEXT("many splits at once, some aborted", many_splits_at_once, QUIET),
    CONTEXT("many splits at once, some aborted out of turn", many_splits_at_once, QUIET,
            .data = "one is late"),
    CONTEXT("a hasty abort or destroy fails no creation", a_hasty_rank_fails_no_creation, QUIET),
    CONTEXT("one id makes two communicators", one_id_makes_two, NULL),
    CONTEXT("a cancelled split blames nobody", a_cancelled_split_blames_nobody, QUIET),
    CONTEXT("forked children make their own", forked_children_make_their_own, NULL),
    {0},
};
