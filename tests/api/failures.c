/* A rank that never calls, aborts, leaves or dies ends the waits of the others, and is named. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "api/suite.h"
#include "support/clock.h"
#include "support/fatal.h"
#include "support/gpu.h"
#include "support/worker.h"

/* Long enough that the other ranks are usually waiting by then. Nothing depends on it. */
enum { PAUSE_MS = 30 };

static void expect_failure(struct rank *rank, const struct batch *batch, tutti_status status,
                           int culprit) {
    CHECK_STATUS(fatal_attempt(rank, batch), status);
    CHECK_ERROR_SAYS("rank %d ", culprit);
    fatal_check_sticky(rank, batch, status);
}

/* The timeout bounds creation too, which may take longer on a busy machine. */
static void join_with_short_timeout(struct rank *rank) {
    tutti_config config = rank_config();
    config.name = "impatient";
    for (config.timeout_ms = 300;; config.timeout_ms *= 2) {
        const tutti_status status = rank_try_join(rank, &config);
        if (!rank_any(rank, status != TUTTI_OK))
            return;
        CHECK(rank_any(rank, status == TUTTI_ERR_TIMEOUT));
        rank_leave(rank);
    }
}

/* With two ranks, a slow machine cannot shift the blame. */
static void never_calls(struct rank *rank) {
    join_with_short_timeout(rank);
    struct batch *batch = fatal_prepare(rank, rank->data);
    if (rank->index == 1)
        rank_barrier(rank);
    expect_failure(rank, batch, TUTTI_ERR_TIMEOUT, 1);
    CHECK_ERROR_SAYS("impatient");
    if (rank->index == 0)
        rank_barrier(rank);
    batch_destroy(batch);
}

static void *abort_soon(void *comm) {
    clock_sleep_ms(PAUSE_MS);
    tutti_comm_abort(comm);
    return NULL;
}

/* Rank 2 stays away until the others have been freed. */
static void aborted_from_another_thread(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, rank->data);
    pthread_t thread = 0;
    if (rank->index == 1)
        CHECK(pthread_create(&thread, NULL, abort_soon, rank->comm) == 0);
    if (rank->index == 2)
        rank_barrier(rank);
    expect_failure(rank, batch, TUTTI_ERR_ABORTED, 1);
    if (rank->index != 2)
        rank_barrier(rank);
    if (rank->index == 1)
        CHECK(pthread_join(thread, NULL) == 0);
    batch_destroy(batch);
}

static void leaves_while_needed(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, rank->data);
    if (rank->index == 2) {
        clock_sleep_ms(PAUSE_MS);
        rank_leave(rank);
    } else {
        expect_failure(rank, batch, TUTTI_ERR_PEER_LOST, 2);
    }
    batch_destroy(batch);
}

/* The root destroys its handle with the call still queued, before the others have made theirs. */
static void leaves_when_done(struct rank *rank) {
    struct call call = *(const struct call *)rank->data;
    call.collective = BROADCAST;
    struct batch *batch = fatal_prepare(rank, &call);
    if (rank->index != call.root)
        clock_sleep_ms(PAUSE_MS);
    CHECK_OK(batch_issue(batch, 0, rank->stream));
    if (rank->index == call.root)
        rank_leave(rank);
    rank_barrier(rank);
    if (rank->comm)
        batch_verify(batch);
    batch_destroy(batch);
}

static void leaves_after_sending(struct rank *rank) {
    const struct call call = {rank->index == 0 ? SEND : RECV, FEW, TUTTI_F32, .root = !rank->index};
    struct batch *batch = fatal_prepare(rank, &call);
    if (rank->index == 1)
        clock_sleep_ms(PAUSE_MS);
    CHECK_OK(batch_issue(batch, 0, rank->stream));
    if (rank->index == 0)
        rank_leave(rank);
    else
        batch_verify(batch);
    batch_destroy(batch);
}

static void *die_soon(void *unused) {
    clock_sleep_ms(PAUSE_MS);
    kill(getpid(), SIGKILL);
    return unused;
}

static void start_dying(void) {
    pthread_t thread = 0;
    worker_announce_death();
    CHECK(pthread_create(&thread, NULL, die_soon, NULL) == 0);
}

static bool may_kill(void) {
    const bool unsafe = options.platform != PLATFORM_HOST && gpu_may_be_hurt();
    if (unsafe)
        worker_skip("killing a client is not safe under MPS");
    return !unsafe;
}

/* All ranks make calls without pause, so the victim is almost always inside one. */
static void killed(struct rank *rank, int victim) {
    if (!may_kill())
        return;
    struct batch *batch = fatal_prepare(rank, rank->data);
    if (rank->index == victim)
        start_dying();
    while (fatal_attempt(rank, batch) == TUTTI_OK)
        continue;
    expect_failure(rank, batch, TUTTI_ERR_PEER_LOST, victim);
    batch_destroy(batch);
}

static void first_is_killed(struct rank *rank) {
    killed(rank, 0);
}

static void last_is_killed(struct rank *rank) {
    killed(rank, rank->size - 1);
}

/* Ranks 0 and 1 have a communicator of their own, beside the one that they share with rank 2. */
static void sibling_is_killed(struct rank *rank) {
    if (!may_kill())
        return;
    const struct call call = {ALLREDUCE, MANY, .type = TUTTI_I32};
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    struct batch *doomed = fatal_prepare(rank, &call);
    struct rank pair = rank_subset(rank, rank->index / 2, 0);
    if (rank->index < 2)
        CHECK_OK(tutti_comm_create(&id, pair.index, pair.size, pair.device, &config, &pair.comm));
    rank_barrier(rank);
    if (rank->index == 2)
        worker_die();

    expect_failure(rank, doomed, TUTTI_ERR_PEER_LOST, 2);
    batch_run_sample(&pair);
    batch_destroy(doomed);
    rank_leave(rank);
    batch_run_sample(&pair);
    rank_leave(&pair);
}

static const struct call small = {ALLREDUCE, FEW, .type = TUTTI_F32},
                         large = {ALLREDUCE, MANY, .type = TUTTI_F32};

/* The sends are longer than any pipe. */
static const struct call recv_from_1 = {RECV, FEW, TUTTI_F32, .root = 1},
                         send_to_1 = {SEND, 4 << 20, TUTTI_F32, .root = 1},
                         recv_from_2 = {RECV, MANY, TUTTI_F32, .root = 2},
                         send_to_2 = {SEND, 4 << 20, TUTTI_F32, .root = 2};

const struct test failure_tests[] = {
    {"a rank never makes a small call", never_calls, 2, NO_COMM | LIGHT, QUIET, .data = &small},
    {"a rank never makes a large call", never_calls, 2, NO_COMM, QUIET, .data = &large},
    {"a rank never sends", never_calls, 2, NO_COMM, QUIET, .data = &recv_from_1},
    {"a rank never receives", never_calls, 2, NO_COMM, QUIET, .data = &send_to_1},
    {"abort in a receive", aborted_from_another_thread, 3, OWN_COMM, QUIET, .data = &recv_from_2},
    {"a rank leaves before it sends", leaves_while_needed, 3, OWN_COMM, QUIET,
     .data = &recv_from_2},
    {"a rank leaves before it receives", leaves_while_needed, 3, OWN_COMM, QUIET,
     .data = &send_to_2},
    {"a rank leaves after it sends", leaves_after_sending, 2, .flags = OWN_COMM},
    {"abort in a small call", aborted_from_another_thread, 3, OWN_COMM, QUIET, .data = &small},
    {"abort in a large call", aborted_from_another_thread, 3, OWN_COMM | LIGHT, QUIET,
     .data = &large},
    {"a rank leaves before a small call", leaves_while_needed, 3, OWN_COMM, QUIET, .data = &small},
    {"a rank leaves before a large call", leaves_while_needed, 3, OWN_COMM, QUIET, .data = &large},
    {"a rank leaves after a small call", leaves_when_done, 3, OWN_COMM, .data = &small},
    {"a rank leaves after a large call", leaves_when_done, 3, OWN_COMM, .data = &large},
    {"SIGKILL of rank 0 in small calls", first_is_killed, 3, OWN_COMM, QUIET, .data = &small},
    {"SIGKILL in large calls", last_is_killed, 3, OWN_COMM | LIGHT, QUIET, .data = &large},
    {"SIGKILL in a sibling communicator", sibling_is_killed, 3, OWN_COMM | LIGHT,
     .settings = QUIET},
    {0},
};
