/* Asynchronous errors, and the ways out of a call that cannot finish. */
#include <pthread.h>
#include <string.h>

#include "drop_in/suite.h"
#include "support/graph.h"

static void a_mismatch(struct rank *rank) {
    ncclComm_t comm = join(rank);
    int *data = ramp_create(0, 4);
    NCCL(ncclAllReduce(data, data, 3 + (size_t)rank->index, ncclInt, ncclSum, comm, rank->stream));
    /* Rank 1 never asks, and hears of it all the same. */
    if (rank->index == 0) {
        GIVES(await_failure(comm), ncclInvalidUsage);
        GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage);
    }
    GIVES(ncclCommDestroy(comm), rank->index == 0 ? ncclSuccess : ncclInvalidUsage);
    SAYS("rank 1 called allreduce(4 x i32, sum)");
    ramp_destroy(data);
}

/* As PyTorch's watchdog does. */
static void an_abort_ends_a_call(struct rank *rank) {
    ncclComm_t comm = join(rank);
    ncclWindow_t window;
    int *data = ramp_create(0, 4);
    NCCL(ncclCommWindowRegister(comm, data, 4 * sizeof *data, &window, 0));
    rank_barrier(rank);
    if (rank->index == 0) {
        NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    } else {
        GIVES(await_failure(comm), ncclRemoteError);
        SAYS("rank 0 aborted");
    }
    NCCL(ncclCommWindowDeregister(comm, window));
    NCCL(ncclCommAbort(comm));
    GPU(cuStreamSynchronize(rank->stream));
    rank_barrier(rank);
    ramp_destroy(data);
}

static void an_abort_ends_a_graph(struct rank *rank) {
    ncclComm_t comm = join(rank);
    int *data = ramp_create(0, 4);
    begin_capture(rank->stream);
    NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    CUgraphExec graph = end_capture(rank->stream);
    rank_barrier(rank);
    if (rank->index == 0) {
        GPU(cuGraphLaunch(graph, rank->stream));
        NCCL(ncclCommAbort(comm));
        GPU(cuStreamSynchronize(rank->stream));
    }
    rank_barrier(rank);
    NCCL(ncclCommDestroy(rank->index == 0 ? NULL : comm));
    GPU(cuGraphExecDestroy(graph));
    ramp_destroy(data);
}

/* Programs abort in handle of a destroy, while their peers still work. */
static void an_idle_abort_is_local(struct rank *rank) {
    ncclComm_t comm = join(rank);
    int *data = ramp_create(rank->index, 4);
    check_works(rank, comm, rank->index, 3);
    if (rank->index == 2)
        NCCL(ncclCommAbort(comm));
    rank_barrier(rank);
    if (rank->index < 2) {
        NCCL(rank->index ? ncclSend(data, 4, ncclInt, 0, comm, rank->stream)
                         : ncclRecv(data, 4, ncclInt, 1, comm, rank->stream));
        check_ramp(rank, data, 1, 1, 4);
        NCCL(await_completion(comm));
        NCCL(ncclCommFinalize(comm));
        GIVES(ncclCommFinalize(comm), ncclInvalidArgument);
        GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage);
        NCCL(ncclCommDestroy(comm));
    }
    ramp_destroy(data);
}

/* Rank 1 aborts with a call unfinished. That is an error for rank 0 only if it was receiving. */
static void a_peer_goes_first(struct rank *rank) {
    const bool *receives = rank->data;
    const ncclResult_t outcome = *receives ? ncclRemoteError : ncclSuccess;
    ncclComm_t comm = join(rank);
    int *data = ramp_create(0, 4);
    if (rank->index == 1 || *receives)
        NCCL(ncclRecv(data, 4, ncclInt, 1 - rank->index, comm, rank->stream));
    rank_barrier(rank);
    if (rank->index == 1)
        NCCL(ncclCommAbort(comm));
    rank_barrier(rank);
    if (rank->index == 0) {
        /* As PyTorch shuts down. */
        GIVES(ncclCommFinalize(comm), outcome);
        GIVES(await_completion(comm), outcome);
        NCCL(ncclCommDestroy(comm));
    }
    ramp_destroy(data);
}

static void *abort_it(void *comm) {
    NCCL(ncclCommAbort(comm));
    return NULL;
}

static void an_abort_during_anothers_group(struct rank *rank) {
    ncclComm_t comm = join(rank);
    pthread_t thread;
    int *data = ramp_create(0, 4);
    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    CHECK(pthread_create(&thread, NULL, abort_it, comm) == 0 && pthread_join(thread, NULL) == 0);
    GIVES(ncclGroupEnd(), ncclRemoteError);
    ramp_destroy(data);
}

/* Rank 0's call never gets its peers. */
static void revoke_and_split(struct rank *rank) {
    const bool *blocks = rank->data;
    const ncclResult_t started = *blocks ? ncclSuccess : ncclInProgress;
    ncclComm_t comm = *blocks ? join(rank) : join_nonblocking(rank), child;
    int *data = ramp_create(0, 4);
    rank_barrier(rank);
    if (rank->index == 0)
        NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    GIVES(ncclCommRevoke(comm, 1), ncclInvalidArgument);
    GIVES(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), started);
    NCCL(await_completion(comm));
    GIVES(ncclBcast(data, 1, ncclInt, 0, comm, rank->stream), ncclInvalidUsage);
    SAYS("was revoked");
    GIVES(ncclCommFinalize(comm), ncclInvalidArgument);
    GIVES(ncclCommSplit(comm, 0, -rank->index, &child, NULL), started);
    NCCL(await_completion(child));
    check_works(rank, child, 1 - rank->index, 2);
    NCCL(ncclCommDestroy(child));
    if (rank->index == 1) {
        GIVES(ncclCommShrink(comm, (int[]){0}, 1, &child, NULL, 0), started);
        check_works(rank, child, 0, 1);
        NCCL(ncclCommDestroy(child));
    }
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(data);
}

static void shrink_past_a_stuck_rank(struct rank *rank) {
    ncclComm_t comm = join(rank), child;
    int *data = ramp_create(0, 4);
    check_works(rank, comm, rank->index, 3);
    rank_barrier(rank);
    if (rank->index == 0)
        NCCL(ncclAllReduce(data, data, 4, ncclInt, ncclSum, comm, rank->stream));
    if (rank->index < 2) {
        NCCL(ncclCommShrink(comm, (int[]){2}, 1, &child, NULL, NCCL_SHRINK_ABORT));
        NCCL(await_completion(comm));
        check_works(rank, child, rank->index, 2);
        NCCL(ncclCommDestroy(child));
    }
    rank_barrier(rank);
    NCCL(ncclCommAbort(comm));
    ramp_destroy(data);
}

static void shrink_past_a_stuck_split(struct rank *rank) {
    ncclComm_t comm = join_nonblocking(rank), stuck, child;
    rank_barrier(rank);
    if (rank->index == 0) {
        GIVES(ncclCommSplit(comm, 0, 0, &stuck, NULL), ncclInProgress);
        GIVES(ncclCommShrink(comm, (int[]){1}, 1, &child, NULL, NCCL_SHRINK_ABORT), ncclInProgress);
        NCCL(await_completion(comm));
        GIVES(await_completion(stuck), ncclRemoteError);
        check_works(rank, child, 0, 1);
        NCCL(ncclCommAbort(stuck));
        NCCL(ncclCommDestroy(child));
    }
    rank_barrier(rank);
    NCCL(ncclCommAbort(comm));
}

static void a_shrink_that_loses_more(struct rank *rank) {
    ncclComm_t comm = join(rank), child;
    if (rank->index == 0) {
        GIVES(ncclCommShrink(comm, (int[]){2}, 1, &child, NULL, 0), ncclRemoteError);
        SAYS("left 1 ranks and not 2");
        CHECK(!child);
    }
    NCCL(ncclCommDestroy(comm));
}

const struct test destroy_tests[] = {
    {"destroy: a mismatch is named", a_mismatch, 2, .flags = BASE_FLAGS},
    {"destroy: an abort ends a call", an_abort_ends_a_call, 2, .flags = BASE_FLAGS},
    {"destroy: an abort ends a graph", an_abort_ends_a_graph, 2, .flags = BASE_FLAGS},
    {"destroy: an idle rank's abort fails nobody", an_idle_abort_is_local, 3, .flags = BASE_FLAGS},
    {"destroy: finalize reports a receive whose peer went", a_peer_goes_first, 2, BASE_FLAGS,
     .data = &(const bool){true}},
    {"destroy: finalize ignores a peer that left while no call needed it", a_peer_goes_first, 2,
     BASE_FLAGS, .data = &(const bool){false}},
    {"destroy: an abort during another thread's group", an_abort_during_anothers_group, 1,
     .flags = BASE_FLAGS},
    {"destroy: revoke, split and shrink", revoke_and_split, 2, BASE_FLAGS,
     .data = &(const bool){true}},
    {"destroy: the same without blocking", revoke_and_split, 2, BASE_FLAGS,
     .data = &(const bool){false}},
    {"destroy: a shrink past a stuck rank", shrink_past_a_stuck_rank, 3, .flags = BASE_FLAGS},
    {"destroy: a shrink past a stuck split", shrink_past_a_stuck_split, 2, .flags = BASE_FLAGS},
    {"destroy: a shrink that loses more than it lists", a_shrink_that_loses_more, 3,
     .flags = BASE_FLAGS},
    {0},
};
