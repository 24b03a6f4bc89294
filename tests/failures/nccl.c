/* What only NCCL has: errors of its own, and a first connection that waits on the host. These also
   run on real NCCL, unless they need the double. */
#include <semaphore.h>
#include <signal.h>

#include "failures/suite.h"
#include "support/graph.h"
#include "support/nccl_double.h"

struct error {
    enum nccl_fault fault;
    const char *words;
    int version;
};

static void an_error_on_one_rank(struct rank *rank) {
    const struct error *error = rank->data;
    nccl_double()->version = error->version;
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, &large_sum);
    nccl_double()->fault = rank->index == 1 ? error->fault : NCCL_WORKS;
    CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_BACKEND);
    expect_failure(rank, TUTTI_ERR_BACKEND, 0);
    CHECK_ERROR_SAYS("%s", error->words);
    finish_failed(rank, batch);
}

/* NCCL must work again in a process where it was aborted. */
static void finish_and_start_again(struct rank *rank, struct batch *batch) {
    finish_failed(rank, batch);
    rank_leave(rank);
    rank_join(rank);
    batch_run(rank, &large_sum, 1);
}

static void an_abort_in_an_old_version(struct rank *rank) {
    nccl_double()->version = 21903;
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, &recv_from_1);
    if (rank->index == 0)
        CHECK_STATUS(attempt_and_abort(rank, batch), TUTTI_ERR_ABORTED);
    expect_failure(rank, TUTTI_ERR_ABORTED, RANK(0));
    finish_and_start_again(rank, batch);
}

static void a_timeout_in_a_capture(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, &recv_from_1);
    expire_waits(rank);
    if (rank->index == 0) {
        CUgraph graph = NULL;
        begin_capture(rank->stream);
        CHECK_STATUS(batch_issue(batch, 0, rank->stream), TUTTI_ERR_TIMEOUT);
        if (gpu.cuStreamEndCapture(rank->stream, &graph) == CUDA_SUCCESS)
            GPU(cuGraphDestroy(graph));
    }
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    finish_and_start_again(rank, batch);
}

/* An NCCL that is aborted passes garbage on, and rank 1 cannot hear of the failure while it is
   stopped. */
static void the_peers_hear_first(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, &large_sum);
    const pid_t peer = process_of(rank, 1);
    if (rank->index == 0) {
        CHECK(kill(peer, SIGSTOP) == 0);
        process_await_stop(peer);
        CHECK_OK(batch_issue(batch, 0, rank->stream));
        clock_sleep_ms(50);
        tutti_comm_abort(rank->comm);
        clock_sleep_ms(800);
        const bool is_held = !tutti_comm_is_idle(rank->comm) && nccl_double()->aborted == 0;
        CHECK(kill(peer, SIGCONT) == 0 && is_held);
    }
    expect_failure(rank, TUTTI_ERR_ABORTED, RANK(0));
    finish_failed(rank, batch);
}

/* The first connection fails on the host, while the call's first kernel still waits in the stream.
 */
static void a_failed_call_is_waited_for(struct rank *rank) {
    sem_t gate;
    struct batch *batch = fatal_prepare(rank, &recv_from_1);
    CHECK(sem_init(&gate, 0, 0) == 0);
    if (rank->index == 1) {
        clock_sleep_ms(300);
        tutti_comm_abort(rank->comm);
    } else {
        GPU(cuLaunchHostFunc(rank->stream, hold_stream, &gate));
        const bool was_refused = tutti_comm_status(rank->comm) != TUTTI_OK;
        CHECK_STATUS(batch_issue(batch, 0, rank->stream), TUTTI_ERR_ABORTED);
        const bool is_idle = tutti_comm_is_idle(rank->comm);
        sem_post(&gate);
        CHECK(was_refused || !is_idle);
    }
    expect_failure(rank, TUTTI_ERR_ABORTED, RANK(1));
    finish_and_start_again(rank, batch);
}

static const struct error network = {NCCL_NETWORK_FAILS,
                                     .words = "remote error: the simulated network"},
                          old_network = {NCCL_NETWORK_FAILS, .words = "remote error",
                                         .version = 21903},
                          call = {NCCL_CALL_FAILS, .words = "ncclAllReduce failed: system error"};

/* The double's faults and counts belong to a process. */
#define NCCL(name, body, ranks, flags, given)                                                      \
    {                                                                                              \
        "nccl: " name, body, ranks, OWN_PROCESSES | (flags), QUIET " TUTTI_TRANSPORTS=nccl",       \
            .data = (given), .applies = on_nccl                                                    \
    }

const struct test nccl_tests[] = {
    NCCL("an asynchronous error", an_error_on_one_rank, 3, SIM_ONLY | NO_COMM | LIGHT, &network),
    NCCL("an asynchronous error in 2.19", an_error_on_one_rank, 2, SIM_ONLY | NO_COMM,
         &old_network),
    NCCL("a call that fails", an_error_on_one_rank, 3, SIM_ONLY | NO_COMM, &call),
    NCCL("an abort in a first connection of 2.19", an_abort_in_an_old_version, 2,
         SIM_ONLY | NO_COMM, NULL),
    NCCL("an abort waits until the peers have heard", the_peers_hear_first, 2, SIM_ONLY | OWN_COMM,
         NULL),
    NCCL("a timeout in a captured first connection", a_timeout_in_a_capture, 2, GPU_ONLY | OWN_COMM,
         NULL),
    NCCL("a call that failed on the host is waited for", a_failed_call_is_waited_for, 2,
         GPU_ONLY | OWN_COMM, NULL),
    {0},
};
