/* Streams behave as a program for NCCL expects: replays keep their order, and nothing runs on after
   a call that has failed. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "drop_in/suite.h"
#include "support/clock.h"
#include "support/graph.h"
#include "support/worker.h"

static void sum(ncclComm_t comm, int *data, size_t count, CUstream stream) {
    NCCL(ncclAllReduce(data, data, count, ncclInt, ncclSum, comm, stream));
}

static CUgraphExec capture_sum(const struct rank *rank, ncclComm_t comm, int *data, size_t count) {
    begin_capture(rank->stream);
    sum(comm, data, count, rank->stream);
    return end_capture(rank->stream);
}

/* The three calls are alike, so only their order keeps their data apart. */
static void replays_beside_calls(struct rank *rank) {
    enum { COUNT = 3000, ROUNDS = 8 };
    const CUstream streams[] = {rank->stream, gpu_stream_create(), gpu_stream_create()};
    ncclComm_t comm = join(rank);
    int *data[] = {ramp_create(10, COUNT), ramp_create(20, COUNT), ramp_create(30, COUNT)};
    CUgraphExec graphs[] = {capture_sum(rank, comm, data[0], COUNT),
                            capture_sum(rank, comm, data[1], COUNT)};
    for (int round = 0; round < ROUNDS; round++) {
        GPU(cuGraphLaunch(graphs[0], streams[0]));
        GPU(cuGraphLaunch(graphs[1], streams[1]));
        sum(comm, data[2], COUNT, streams[2]);
    }
    NCCL(ncclCommDestroy(comm));
    for (int i = 0; i < 3; i++) {
        check_ramp(rank, data[i], 10 * (i + 1) << ROUNDS, 1 << ROUNDS, COUNT);
        ramp_destroy(data[i]);
    }
    for (int i = 0; i < 2; i++) {
        GPU(cuGraphExecDestroy(graphs[i]));
        gpu_stream_destroy(streams[1 + i]);
    }
}

/* Queues a call that differs between the ranks, and returns once the stream has met it. */
static void fail_on_stream(const struct rank *rank, ncclComm_t comm, int *data, bool replays) {
    const size_t count = 3 + (size_t)rank->index;
    CUgraphExec graph = replays ? capture_sum(rank, comm, data, count) : NULL;
    rank_barrier(rank);
    if (graph) {
        GPU(cuGraphLaunch(graph, rank->stream));
        GPU(cuGraphExecDestroy(graph));
    } else {
        sum(comm, data, count, rank->stream);
    }
    GIVES(await_failure(comm), ncclInvalidUsage);
}

static void check_held(const struct rank *rank) {
    clock_sleep_ms(300);
    CHECK(gpu.cuStreamQuery(rank->stream) == CUDA_ERROR_NOT_READY);
}

static void a_stream_is_held(struct rank *rank) {
    const char *way = rank->data;
    if (getenv("TUTTI_TRANSPORTS") && options.platform == PLATFORM_CUDA && !options.on_nccl) {
        worker_skip("a real NCCL needs --nccl");
        return;
    }
    ncclComm_t comm = join(rank), child = NULL;
    int *data = ramp_create(0, 4);
    fail_on_stream(rank, comm, data, strstr(way, "replay"));
    check_held(rank);
    rank_barrier(rank);
    if (strstr(way, "revoke"))
        NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    else if (strstr(way, "shrink"))
        NCCL(ncclCommShrink(comm, NULL, 0, &child, NULL, 0));
    else
        NCCL(strstr(way, "abort") ? ncclCommAbort(comm) : ncclCommDestroy(comm));
    GPU(cuStreamSynchronize(rank->stream));
    NCCL(ncclCommDestroy(child));
    if (strstr(way, "revoke") || child)
        NCCL(ncclCommDestroy(comm));
    ramp_destroy(data);
}

/* The second communicator's call lies behind the first's, so their aborts need a group. */
static void two_communicators_on_a_stream(struct rank *rank) {
    ncclComm_t first = join(rank), second = join(rank);
    int *data = ramp_create(0, 4);
    fail_on_stream(rank, first, data, false);
    sum(second, data, 4, rank->stream);
    check_held(rank);
    rank_barrier(rank);
    NCCL(ncclGroupStart());
    NCCL(ncclCommAbort(second));
    NCCL(ncclCommAbort(first));
    NCCL(ncclGroupEnd());
    GPU(cuStreamSynchronize(rank->stream));
    ramp_destroy(data);
}

/* The fault would reach the other clients of MPS. */
static void a_synchronisation_fails(struct rank *rank) {
    if (gpu_is_under_mps()) {
        worker_skip("it is not safe under MPS");
        return;
    }
    ncclComm_t comm = join(rank);
    fail_on_stream(rank, comm, ramp_create(0, 4), rank->data);
    CHECK(gpu.cuStreamSynchronize(rank->stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
    NCCL(ncclCommAbort(comm));
    /* Nothing can use the context again. */
    rank_barrier(rank);
    worker_die();
}

/* Rank 0's replay starts only after its peer has gone, and nothing asks for errors. */
static void destroy_reports_a_late_call(struct rank *rank) {
    ncclComm_t comm = join(rank);
    int *data = ramp_create(0, 4);
    CUgraphExec graph = capture_sum(rank, comm, data, 4);
    rank_barrier(rank);
    if (rank->index == 1) {
        NCCL(ncclRecv(data, 4, ncclInt, 0, comm, rank->stream));
        NCCL(ncclCommAbort(comm));
    }
    rank_barrier(rank);
    if (rank->index == 0) {
        GPU(cuGraphLaunch(graph, rank->stream));
        GPU(cuStreamSynchronize(rank->stream));
        GIVES(ncclCommDestroy(comm), ncclRemoteError);
    }
    GPU(cuGraphExecDestroy(graph));
    ramp_destroy(data);
}

#define QUIET "TUTTI_LOG=off"
#define HELD(name, settings, way)                                                                  \
    { "streams: held until " name, a_stream_is_held, 2, BASE_FLAGS, QUIET settings, .data = way }
#define FAULTS QUIET " TUTTI_HOLD_MS=500 CUSIM_CHECK_LEAKS=0"

const struct test stream_tests[] = {
    {"streams: replays keep their order beside calls", replays_beside_calls, 2,
     .flags = BASE_FLAGS},
    HELD("an abort", "", "abort"),
    HELD("a revoke", "", "revoke"),
    HELD("a shrink", "", "shrink"),
    HELD("a destroy, in a replay", "", "replay"),
    {"streams: held until an abort, on NCCL", a_stream_is_held, 2, BASE_FLAGS,
     QUIET " TUTTI_TRANSPORTS=nccl", .data = "abort replay"},
    {"streams: held until an abort, without MPS", a_stream_is_held, 2,
     BASE_FLAGS | SIM_ONLY | OWN_PROCESSES, QUIET " CUSIM_DEVICES=1 CUSIM_MPS=0", .data = "abort"},
    {"streams: two communicators are aborted together", two_communicators_on_a_stream, 2,
     BASE_FLAGS, .settings = QUIET},
    {"streams: a program that does nothing gets an error", a_synchronisation_fails, 2,
     BASE_FLAGS | OWN_PROCESSES, .settings = FAULTS},
    {"streams: the same in a replay", a_synchronisation_fails, 2, BASE_FLAGS | OWN_PROCESSES,
     FAULTS, .data = "replay"},
    {"streams: destroy reports a call that failed late", destroy_reports_a_late_call, 2, BASE_FLAGS,
     .settings = QUIET " TUTTI_HOLD_MS=0"},
    {0},
};
