/* NCCL's errors become the communicator's, and its waits end. These also run on real NCCL, unless
   they need the double. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "nccl/suite.h"
#include "support/clock.h"
#include "support/graph.h"

static const struct call allreduce = {ALLREDUCE, MANY, .type = TUTTI_F32};

static void expect_aborted_nccl(struct rank *rank) {
    if (options.platform == PLATFORM_SIM)
        await_all(&control()->aborted);
    rank_barrier(rank);
}

struct mishap {
    enum nccl_fault fault;
    const char *words;
    int version;
};

static void an_error_on_one_rank(struct rank *rank) {
    const struct mishap *mishap = rank->data;
    control()->version = mishap->version;
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, &allreduce);
    control()->fault = rank->index == 1 ? mishap->fault : NCCL_WORKS;
    CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_BACKEND);
    CHECK_ERROR_SAYS("%s", mishap->words);
    fatal_check_sticky(rank, batch, TUTTI_ERR_BACKEND);
    GPU(cuStreamSynchronize(rank->stream));
    expect_aborted_nccl(rank);
    batch_destroy(batch);
}

/* The timeout bounds creation too, which may take longer on a busy machine. */
static int64_t join_with_short_timeout(struct rank *rank, int64_t least_ms) {
    tutti_config config = rank_config();
    for (config.timeout_ms = options.platform == PLATFORM_SIM ? least_ms : 2000;;
         config.timeout_ms *= 2) {
        const tutti_status status = rank_try_join(rank, &config);
        if (!rank_any(rank, status != TUTTI_OK))
            return config.timeout_ms;
        CHECK(rank_any(rank, status == TUTTI_ERR_TIMEOUT));
        rank_leave(rank);
    }
}

/* Rank 1 never calls. A first receive waits on the host, and an allreduce in its kernel. */
static struct batch *prepare_lonely_call(struct rank *rank) {
    const struct call receive = {RECV, FEW, TUTTI_F32, .root = !rank->index};
    return fatal_prepare(rank, rank->data ? rank->data : &receive);
}

static void finish_lonely_call(struct rank *rank, struct batch *batch, tutti_status status) {
    GPU(cuStreamSynchronize(rank->stream));
    if (rank->index == 0)
        CHECK_STATUS(tutti_comm_status(rank->comm), status);
    if (rank->index == 0 && status == TUTTI_ERR_TIMEOUT)
        CHECK_ERROR_SAYS("rank 1 kept rank 0 waiting in ");
    expect_aborted_nccl(rank);
    batch_destroy(batch);
    rank_leave(rank);
    rank_join(rank);
    batch_run(rank, &allreduce, 1);
}

static void a_timeout(struct rank *rank) {
    join_with_short_timeout(rank, 400);
    struct batch *batch = prepare_lonely_call(rank);
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    finish_lonely_call(rank, batch, TUTTI_ERR_TIMEOUT);
}

static void a_timeout_in_a_graph(struct rank *rank) {
    join_with_short_timeout(rank, 400);
    struct batch *batch = prepare_lonely_call(rank);
    CUgraphExec graph = capture(batch, rank->stream);
    rank_barrier(rank);
    for (int launch = rank->index; launch < 2; launch++)
        GPU(cuGraphLaunch(graph, rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    GPU(cuGraphExecDestroy(graph));
    finish_lonely_call(rank, batch, TUTTI_ERR_TIMEOUT);
}

/* Rank 1's graph ends one call too soon. */
static void a_timeout_later_in_a_graph(struct rank *rank) {
    const struct call calls[] = {{ALLREDUCE, FEW, .type = TUTTI_F32}, {BARRIER, .count = 0}};
    join_with_short_timeout(rank, 400);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    begin_capture(rank->stream);
    for (size_t i = 0; i < LENGTH(calls) - (size_t)rank->index; i++)
        CHECK_OK(batch_issue(batch, i, rank->stream));
    CUgraphExec graph = end_capture(rank->stream);
    rank_barrier(rank);
    GPU(cuGraphLaunch(graph, rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    GPU(cuGraphExecDestroy(graph));
    finish_lonely_call(rank, batch, TUTTI_ERR_TIMEOUT);
}

static void *abort_soon(void *comm) {
    clock_sleep_ms(50);
    tutti_comm_abort(comm);
    return NULL;
}

static void an_abort(struct rank *rank) {
    pthread_t thread = 0;
    rank_join(rank);
    struct batch *batch = prepare_lonely_call(rank);
    if (rank->index == 0) {
        CHECK(pthread_create(&thread, NULL, abort_soon, rank->comm) == 0);
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_ABORTED);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    finish_lonely_call(rank, batch, TUTTI_ERR_ABORTED);
}

static void an_abort_in_an_old_version(struct rank *rank) {
    control()->version = 21903;
    an_abort(rank);
}

static void a_timeout_in_a_capture(struct rank *rank) {
    join_with_short_timeout(rank, 400);
    struct batch *batch = prepare_lonely_call(rank);
    if (rank->index == 0) {
        CUgraph graph = NULL;
        begin_capture(rank->stream);
        CHECK_STATUS(batch_issue(batch, 0, rank->stream), TUTTI_ERR_TIMEOUT);
        if (gpu.cuStreamEndCapture(rank->stream, &graph) == CUDA_SUCCESS)
            GPU(cuGraphDestroy(graph));
    }
    finish_lonely_call(rank, batch, TUTTI_ERR_TIMEOUT);
}

/* An NCCL that is aborted passes garbage on, and rank 1 cannot hear of the failure while it is
   stopped. */
static void the_peers_hear_first(struct rank *rank) {
    pid_t own = getpid(), pids[2];
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, &allreduce);
    rank_allgather(rank, &own, pids, sizeof own);
    if (rank->index == 0) {
        CHECK(kill(pids[1], SIGSTOP) == 0);
        CHECK_OK(batch_issue(batch, 0, rank->stream));
        clock_sleep_ms(50);
        tutti_comm_abort(rank->comm);
        clock_sleep_ms(800);
        const bool is_held = !tutti_comm_is_idle(rank->comm) && control()->aborted == 0;
        CHECK(kill(pids[1], SIGCONT) == 0 && is_held);
    }
    finish_lonely_call(rank, batch, TUTTI_ERR_ABORTED);
}

static void a_replay_needs_a_rank_that_left(struct rank *rank) {
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, &allreduce);
    CUgraphExec graph = capture(batch, rank->stream);
    for (int launch = rank->index; launch < 3; launch++)
        GPU(cuGraphLaunch(graph, rank->stream));
    CHECK_STATUS(tutti_comm_wait(rank->comm), rank->index ? TUTTI_OK : TUTTI_ERR_PEER_LOST);
    if (rank->index == 0)
        CHECK_ERROR_SAYS("destroyed its communicator, but rank 0 needs it for call 3");
    GPU(cuStreamSynchronize(rank->stream));
    GPU(cuGraphExecDestroy(graph));
    rank_leave(rank);
    batch_destroy(batch);
}

static void hold_the_stream(void *gate) {
    while (sem_wait(gate) < 0)
        continue;
}

/* The first connection fails on the host, while the call's first kernel still waits in the stream.
 */
static void a_failed_call_is_waited_for(struct rank *rank) {
    sem_t gate;
    rank_join(rank);
    struct batch *batch = prepare_lonely_call(rank);
    CHECK(sem_init(&gate, 0, 0) == 0);
    if (rank->index == 1) {
        clock_sleep_ms(300);
        tutti_comm_abort(rank->comm);
    } else {
        GPU(cuLaunchHostFunc(rank->stream, hold_the_stream, &gate));
        const bool was_refused = tutti_comm_status(rank->comm) != TUTTI_OK;
        CHECK_STATUS(batch_issue(batch, 0, rank->stream), TUTTI_ERR_ABORTED);
        const bool is_idle = tutti_comm_is_idle(rank->comm);
        sem_post(&gate);
        CHECK(was_refused || !is_idle);
    }
    finish_lonely_call(rank, batch, TUTTI_ERR_ABORTED);
}

static void issue_barriers(struct rank *rank, int count) {
    for (int i = 0; i < count; i++)
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
}

/* Rank 1 leaves out the last of the calls behind the gate, whose wait must still end. */
static void own_work_is_no_timeout(struct rank *rank) {
    const int64_t timeout_ms = join_with_short_timeout(rank, 1500);
    sem_t gate;
    CHECK(sem_init(&gate, 0, 0) == 0);
    issue_barriers(rank, 3);
    GPU(cuLaunchHostFunc(rank->stream, hold_the_stream, &gate));
    issue_barriers(rank, 10 - rank->index);
    clock_sleep_ms((int)timeout_ms + 300);
    const tutti_status behind_gate = tutti_comm_status(rank->comm);
    rank_barrier(rank);
    sem_post(&gate);
    CHECK_OK(behind_gate);
    GPU(cuStreamSynchronize(rank->stream));
    if (rank->index == 0)
        CHECK_STATUS(tutti_comm_status(rank->comm), TUTTI_ERR_TIMEOUT);
    rank_barrier(rank);
}

static void *release_soon(void *unused) {
    clock_sleep_ms(100);
    control()->fault = NCCL_WORKS;
    return unused;
}

/* The process exits at once. Unless that waits for NCCL, the driver reports what is left. */
static void destroy_does_not_hang(struct rank *rank) {
    pthread_t thread = 0;
    rank_join(rank);
    control()->fault = NCCL_DESTROY_HANGS;
    rank_leave(rank);
    CHECK(control()->destroyed == 0);
    CHECK(pthread_create(&thread, NULL, release_soon, NULL) == 0 && pthread_detach(thread) == 0);
}

/* As when a peer of the node keeps its communicator. The test ends long before this timeout. */
static void the_exit_is_not_held(struct rank *rank) {
    tutti_config config = TUTTI_CONFIG_INIT;
    CHECK_OK(rank_try_join(rank, &config));
    control()->fault = NCCL_DESTROY_HANGS;
    rank_leave(rank);
}

static const struct mishap network = {NCCL_NETWORK_FAILS,
                                      .words = "remote error: the simulated network"},
                           old_network = {NCCL_NETWORK_FAILS, .words = "remote error",
                                          .version = 21903},
                           call = {NCCL_CALL_FAILS, .words = "ncclAllReduce failed: system error"};

const struct test failure_tests[] = {
    {"an asynchronous error", an_error_on_one_rank, 3, ALONE, .settings = FORCED, .data = &network},
    {"an asynchronous error in 2.19", an_error_on_one_rank, 2, ALONE, .settings = FORCED,
     .data = &old_network},
    {"a call that fails", an_error_on_one_rank, 3, ALONE, .settings = FORCED, .data = &call},
    {"a timeout in a kernel", a_timeout, 2, ANY_NCCL, .settings = FORCED, .data = &allreduce},
    {"a timeout in a first connection", a_timeout, 2, ANY_NCCL, .settings = FORCED},
    {"a timeout in a graph", a_timeout_in_a_graph, 2, ANY_NCCL, .settings = FORCED,
     .data = &allreduce},
    {"a timeout later in a graph", a_timeout_later_in_a_graph, 2, ANY_NCCL, .settings = FORCED},
    {"a timeout in a captured first connection", a_timeout_in_a_capture, 2, ANY_NCCL,
     .settings = FORCED},
    {"an abort waits until the peers have heard", the_peers_hear_first, 2, ALONE,
     .settings = FORCED},
    {"an abort in a first connection of 2.19", an_abort_in_an_old_version, 2, ALONE,
     .settings = FORCED},
    {"a call needs a rank that has left", a_replay_needs_a_rank_that_left, 2, ANY_NCCL,
     .settings = FORCED},
    {"a call that failed on the host is waited for", a_failed_call_is_waited_for, 2, ANY_NCCL,
     .settings = FORCED},
    {"the exit does not wait for long", the_exit_is_not_held, 1, ALONE,
     .settings = FORCED " CUSIM_CHECK_LEAKS=0"},
    {"an abort in a kernel", an_abort, 2, ANY_NCCL, .settings = FORCED, .data = &allreduce},
    {"an abort in a first connection", an_abort, 2, ANY_NCCL, .settings = FORCED},
    {"the caller's own work is no timeout", own_work_is_no_timeout, 2, ANY_NCCL,
     .settings = FORCED},
    {"the exit waits for NCCL, and destroy does not", destroy_does_not_hang, 1, ALONE,
     .settings = FORCED},
    {0},
};
