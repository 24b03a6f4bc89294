/* Processes that are stopped: the whole job for longer than its timeout, or a rank that serves its
   node's links. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "failures/suite.h"

enum { RANKS = 4, TIMEOUT_MS = 2000 };
/* Heartbeats go by real time. A rank counts as stopped once it has been silent for this long. */
enum { SILENCE_MS = 500 };
enum { IN_CALL, IN_ALLOCATION, IN_SPLIT, IN_SHRINK, IN_CREATION, KINDS };

static tutti_comm *join(const tutti_id *id, const struct rank *rank) {
    tutti_config config = rank_config();
    tutti_comm *comm;
    config.timeout_ms = TIMEOUT_MS;
    CHECK_OK(tutti_comm_create(id, rank->index, rank->size, TUTTI_HOST, &config, &comm));
    return comm;
}

struct wait {
    const struct rank *rank;
    tutti_id id;
    tutti_comm *comm;
    pthread_t thread;
    int kind;
};

static void *make_call(void *argument) {
    const struct wait *wait = argument;
    tutti_comm *made = NULL;
    tutti_buffer *buffer = NULL;
    switch (wait->kind) {
    case IN_CALL: check_sum(wait->comm, 1); break;
    case IN_ALLOCATION: CHECK_OK(tutti_buffer_create(wait->comm, 1, TUTTI_I32, &buffer)); break;
    case IN_SPLIT: CHECK_OK(tutti_comm_split(wait->comm, 0, 0, NULL, &made)); break;
    case IN_SHRINK: CHECK_OK(tutti_comm_shrink(wait->comm, NULL, 0, NULL, &made)); break;
    default: made = join(&wait->id, wait->rank); break;
    }
    CHECK(!made || tutti_comm_size(made) == RANKS);
    check_sum(made ? made : wait->comm, 2);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(made);
    return NULL;
}

static _Noreturn void suspend_all(const pid_t *pids) {
    for (int i = 0; i < RANKS; i++)
        kill(pids[i], SIGSTOP);
    clock_sleep_ms(2 * TIMEOUT_MS + 500);
    for (int i = 0; i < RANKS; i++)
        kill(pids[i], SIGCONT);
    _exit(0);
}

static void refuse_warning(void *context, tutti_log_level level, const char *text) {
    FAIL("the log says: %s", text);
}

/* One suspension serves every kind of wait, each on a communicator and a thread of its own. */
static void a_suspended_job(struct rank *rank) {
    struct wait waits[KINDS];
    pid_t own = getpid(), pids[RANKS];
    rank_allgather(rank, &own, pids, sizeof own);
    for (int kind = 0; kind < KINDS; kind++) {
        const tutti_id id = rank_new_id(rank);
        waits[kind] = (struct wait){rank, rank_new_id(rank), join(&id, rank), .kind = kind};
    }
    CHECK_OK(tutti_log_set_callback(refuse_warning, NULL));
    rank_barrier(rank);
    if (rank->index == RANKS - 1) {
        clock_sleep_ms(150);
        const pid_t child = fork_child();
        if (child == 0)
            suspend_all(pids);
        await_child(child);
        clock_sleep_ms(150);
    }
    for (int kind = 0; kind < KINDS; kind++)
        CHECK(pthread_create(&waits[kind].thread, NULL, make_call, &waits[kind]) == 0);
    for (int kind = 0; kind < KINDS; kind++)
        pthread_join(waits[kind].thread, NULL);
    rank_barrier(rank);
    for (int kind = 0; kind < KINDS; kind++)
        tutti_comm_destroy(waits[kind].comm);
}

/* Stops rank 0, and returns there once the others have called continue_first. Between nodes, rank 3
   is on the other one. */
static pid_t stop_first(struct rank *rank) {
    const pid_t first = process_of(rank, 0);
    if (rank->index == 0)
        raise(SIGSTOP);
    else
        process_await_stop(first);
    return first;
}

static void continue_first(const struct rank *others, pid_t first) {
    rank_barrier(others);
    if (others->index == 0)
        CHECK(kill(first, SIGCONT) == 0);
}

static void an_abort_gets_past(struct rank *rank) {
    if (!process_may_signal())
        return;
    struct rank others = rank_subset(rank, rank->index > 0, 0);
    const pid_t first = stop_first(rank);
    abort_from(rank, 3);
    if (rank->index > 0)
        continue_first(&others, first);
}

/* All the others wait in a collective, or rank 3 alone in a receive. */
static void only_it_is_blamed(struct rank *rank) {
    const struct call *call = rank->data;
    if (!process_may_signal())
        return;
    if (call->collective == RECV)
        connect_pairs(rank);
    make_two_barriers(rank);
    struct batch *batch = fatal_prepare(rank, call);
    struct rank others = rank_subset(rank, rank->index > 0, 0);
    const pid_t first = stop_first(rank);
    if (rank->index > 0) {
        clock_sleep_ms(SILENCE_MS);
        expire_waits(&others);
        if (rank->index == 3 || call->collective != RECV)
            CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
        await_failure(rank);
        continue_first(&others, first);
    }
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(0));
    CHECK_ERROR_SAYS("rank 0 (process %d on ", (int)first);
    CHECK_ERROR_SAYS(") stopped, and last made call 2, barrier()");
    finish_failed(rank, batch);
}

static const struct call recv_from_0 = {RECV, FEW, TUTTI_F32, .root = 0};

static bool on_unforced_route(void) {
    return !getenv("TUTTI_TRANSPORTS");
}

const struct test stop_tests[] = {
    {"stop: an abort gets past a stopped rank", an_abort_gets_past, RANKS, OWN_COMM,
     .settings = QUIET},
    {"stop: the rank alone is blamed in a collective", only_it_is_blamed, RANKS, OWN_COMM, QUIET,
     .data = &small_sum},
    {"stop: the rank alone is blamed in a receive", only_it_is_blamed, RANKS, OWN_COMM, QUIET,
     .data = &recv_from_0},
    {"stop: a suspended job goes on", a_suspended_job, RANKS,
     HOST_ONLY | NO_COMM | OWN_PROCESSES | NOT_UNDER_MPI, "TUTTI_LOG=warn",
     .applies = on_unforced_route},
    {0},
};
