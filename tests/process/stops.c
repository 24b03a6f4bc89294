/* Processes that are stopped: the whole job for longer than its timeout, or a rank that serves its
   node's links. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "process/suite.h"
#include "support/clock.h"
#include "support/process.h"

enum { RANKS = 4, TIMEOUT_MS = 2000 };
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

/* Stops rank 0 while the others run `body`. Rank 1 is on its node, and rank 2 is not. */
static void while_the_first_is_stopped(struct rank *rank, void (*body)(struct rank *rank)) {
    pid_t own = getpid(), pids[RANKS];
    const tutti_id id = rank_new_id(rank);
    rank->comm = join(&id, rank);
    check_sum(rank->comm, 1);
    struct rank others = rank_subset(rank, rank->index > 0, rank->index);
    rank_allgather(rank, &own, pids, sizeof own);
    if (rank->index == 0) {
        raise(SIGSTOP);
    } else {
        process_await_stop(pids[0]);
        body(rank);
        rank_barrier(&others);
        kill(pids[0], SIGCONT);
    }
    rank_barrier(rank);
}

static void abort_from_afar(struct rank *rank) {
    if (rank->index == 2)
        tutti_comm_abort(rank->comm);
    expect_failure(rank->comm, TUTTI_ERR_ABORTED, 1 << 2);
}

static void time_out_from_afar(struct rank *rank) {
    if (rank->index == 2)
        CHECK_STATUS(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, 0, NULL), TUTTI_ERR_TIMEOUT);
    expect_failure(rank->comm, TUTTI_ERR_TIMEOUT, 1 << 0);
    CHECK_ERROR_SAYS(") stopped, and last made call 1");
}

static void a_failure_gets_past(struct rank *rank) {
    while_the_first_is_stopped(rank, abort_from_afar);
}

static void only_it_is_blamed(struct rank *rank) {
    while_the_first_is_stopped(rank, time_out_from_afar);
}

const struct test stop_tests[] = {
    {"stops: a suspended job goes on", a_suspended_job, RANKS, BASE_FLAGS | LIGHT,
     .settings = "TUTTI_LOG=warn"},
    {"stops: a failure gets past a stopped rank", a_failure_gets_past, RANKS, BASE_FLAGS | LIGHT,
     .settings = QUIET},
    {"stops: a stopped rank alone is blamed", only_it_is_blamed, RANKS, BASE_FLAGS | LIGHT,
     .settings = QUIET},
    {0},
};
