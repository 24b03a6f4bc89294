/* Faults that only a GPU has: in graph replays, and as seen by the work behind a failed call. */
#include <semaphore.h>

#include "failures/suite.h"
#include "support/graph.h"

static const struct call small_max = {ALLREDUCE, FEW, .type = TUTTI_F32, .op = TUTTI_MAX};

struct look {
    const volatile uint32_t *word;
    uint32_t seen;
};

static void look_at_word(void *argument) {
    struct look *look = argument;
    look->seen = *look->word;
}

/* No function of the library runs between the call and the look. */
static uint32_t word_after(const struct rank *rank, const struct batch *batch) {
    struct look look = {0};
    CHECK_OK(tutti_comm_failure_word(rank->comm, &look.word));
    batch_issue(batch, 0, rank->stream);
    GPU(cuLaunchHostFunc(rank->stream, look_at_word, &look));
    GPU(cuStreamSynchronize(rank->stream));
    return look.seen;
}

static void the_word_comes_first(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, rank->index == 1 ? &small_max : &small_sum);
    CHECK(word_after(rank, batch) == 1);
    expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1));
    batch_destroy(batch);
}

/* Between nodes this call is composed, and only rank 3's neighbour waits for it. That one gives up
   first, and must not pass on what it has. The first call connects NCCL. */
static void no_result_without_a_rank(struct rank *rank) {
    const struct call composed = {ALLREDUCE, FEW, TUTTI_I32, .op = TUTTI_BXOR};
    struct batch *batch = fatal_prepare(rank, &composed);
    CHECK_OK(fatal_attempt(rank, batch));
    test_clock_skip_when_blocked(rank, rank->index == 1 ? PAST_THE_TIMEOUT_MS : 0);
    CHECK(rank->index == 3 || word_after(rank, batch) == 1);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(3));
    finish_failed(rank, batch);
}

/* After two barriers and three good replays, rank 1 replays another graph, or none. */
static void replays(struct rank *rank) {
    const bool differs = rank->data;
    make_two_barriers(rank);
    struct batch *good = fatal_prepare(rank, &small_sum), *bad = fatal_prepare(rank, &small_max);
    CUgraphExec graphs[] = {capture(bad, rank->stream), capture(good, rank->stream)};
    rank_barrier(rank);
    for (int launch = 0; launch < 3; launch++)
        GPU(cuGraphLaunch(graphs[1], rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    rank_barrier(rank);
    if (!differs)
        expire_waits(rank);
    if (rank->index == 0 || differs)
        GPU(cuGraphLaunch(graphs[rank->index == 0], rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(expect_failure(rank, differs ? TUTTI_ERR_MISMATCH : TUTTI_ERR_TIMEOUT, RANK(1)).call ==
          6);
    if (differs)
        CHECK_ERROR_SAYS(
            "call 6: rank 1 called allreduce(16 x f32, max), rank 0 called allreduce(");
    else
        CHECK_ERROR_SAYS("got no further than call 5, and last queued or captured allreduce(");
    GPU(cuGraphExecDestroy(graphs[0]));
    GPU(cuGraphExecDestroy(graphs[1]));
    finish_failed(rank, good);
    batch_destroy(bad);
}

/* Rank 1's graph ends one call too soon. */
static void a_timeout_later_in_a_graph(struct rank *rank) {
    const struct call calls[] = {small_sum, {BARRIER, .count = 0}};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    begin_capture(rank->stream);
    for (size_t i = 0; i < LENGTH(calls) - (size_t)rank->index; i++)
        CHECK_OK(batch_issue(batch, i, rank->stream));
    CUgraphExec graph = end_capture(rank->stream);
    rank_barrier(rank);
    GPU(cuGraphLaunch(graph, rank->stream));
    if (rank->index == 1)
        GPU(cuStreamSynchronize(rank->stream));
    expire_waits(rank);
    GPU(cuStreamSynchronize(rank->stream));
    GPU(cuGraphExecDestroy(graph));
    CHECK(expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1)).call == 2);
    finish_failed(rank, batch);
}

static void a_replay_needs_a_rank_that_left(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, &large_sum);
    CUgraphExec graph = capture(batch, rank->stream);
    for (int launch = rank->index; launch < 3; launch++)
        GPU(cuGraphLaunch(graph, rank->stream));
    CHECK_STATUS(tutti_comm_wait(rank->comm), rank->index ? TUTTI_OK : TUTTI_ERR_PEER_LOST);
    if (rank->index == 0) {
        CHECK(expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(1)).call == 3);
        CHECK_ERROR_SAYS("destroyed its communicator, but rank 0 needs it for ");
    }
    GPU(cuStreamSynchronize(rank->stream));
    GPU(cuGraphExecDestroy(graph));
    rank_leave(rank);
    batch_destroy(batch);
}

static void issue_barriers(struct rank *rank, int count) {
    for (int i = 0; i < count; i++)
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
}

static void post(void *semaphore) {
    sem_post(semaphore);
}

/* Rank 1 leaves out the last of the calls behind its own work, whose wait must still end. */
static void own_work_is_no_timeout(struct rank *rank) {
    sem_t has_begun, may_end;
    CHECK(sem_init(&has_begun, 0, 0) == 0 && sem_init(&may_end, 0, 0) == 0);
    issue_barriers(rank, 3);
    GPU(cuLaunchHostFunc(rank->stream, post, &has_begun));
    GPU(cuLaunchHostFunc(rank->stream, hold_stream, &may_end));
    issue_barriers(rank, 10 - rank->index);
    hold_stream(&has_begun);
    /* The library looks at the stream before and after the skip. */
    clock_sleep_ms(200);
    test_clock_skip(PAST_THE_TIMEOUT_MS);
    clock_sleep_ms(400);
    const tutti_status while_held = tutti_comm_status(rank->comm);
    rank_barrier(rank);
    sem_post(&may_end);
    CHECK_OK(while_held);
    if (rank->index == 1)
        GPU(cuStreamSynchronize(rank->stream));
    expire_waits(rank);
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1)).call == 13);
}

/* The halves of the ranks take turns to be late, so each is always seen waiting in another call.
   Between nodes, these calls are composed of phases. */
static void waits_in_replays(struct rank *rank) {
    struct batch *batches[2];
    CUgraphExec graphs[2];
    for (int i = 0; i < 2; i++) {
        const struct call call = {ALLREDUCE, (size_t)(MANY / 8 + i), TUTTI_I32, .op = TUTTI_BXOR};
        graphs[i] = capture(batches[i] = fatal_prepare(rank, &call), rank->stream);
    }
    for (int launch = 0; launch < 12; launch++) {
        clock_sleep_ms(rank->index / 2 == launch % 2 ? 80 : 0);
        GPU(cuGraphLaunch(graphs[launch % 2], rank->stream));
        GPU(cuStreamSynchronize(rank->stream));
    }
    for (int i = 0; i < 2; i++) {
        batch_verify(batches[i]);
        GPU(cuGraphExecDestroy(graphs[i]));
        batch_destroy(batches[i]);
    }
}

/* Each phase's wait leaves marks that outlast its call. */
static void waits_in_changing_calls(struct rank *rank) {
    struct call calls[40];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = (struct call){ALLREDUCE, 64 + 16 * (i % 5), TUTTI_I32, .op = TUTTI_BXOR};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    for (size_t i = 0; i < LENGTH(calls); i++) {
        clock_sleep_ms(rank->index == (int)i % rank->size ? 25 : 0);
        CHECK_OK(batch_issue(batch, i, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
    }
    batch_verify(batch);
    batch_destroy(batch);
}

/* A simulated kernel that spins is slow to say that it waits. One that pauses says so at once. */
#define PAUSING "CUSIM_DEVICES=1 CUSIM_MPS=0 NCCL_MULTI_RANK_GPU_ENABLE=1"

static bool may_share_a_gpu(void) {
    return on_default_route() || !on_one_node();
}

/* A call that is staged on the calling thread has ended when it returns. */
enum { QUEUED = GPU_ONLY | OWN_COMM | CAPTURES };

const struct test stream_tests[] = {
    {"stream: the failure word is set before it goes on", the_word_comes_first, 2,
     GPU_ONLY | OWN_COMM | LIGHT, .settings = QUIET},
    {"stream: no result without a rank", no_result_without_a_rank, 4, GPU_ONLY | OWN_COMM,
     .settings = QUIET},
    {"stream: the caller's own work is no timeout", own_work_is_no_timeout, 2, QUEUED,
     .settings = QUIET},
    {"stream: waits in changing calls are no mismatch", waits_in_changing_calls, 4,
     GPU_ONLY | OWN_COMM | OWN_PROCESSES, PAUSING, .applies = may_share_a_gpu},
    {"graph: a mismatch in a replay", replays, 2, QUEUED | LIGHT, QUIET, .data = "differs"},
    {"graph: a rank misses a replay", replays, 2, QUEUED, .settings = QUIET},
    {"graph: a rank's graph ends too soon", a_timeout_later_in_a_graph, 2, QUEUED,
     .settings = QUIET},
    {"graph: a replay needs a rank that has left", a_replay_needs_a_rank_that_left, 2, QUEUED,
     .settings = QUIET},
    {"graph: waits in different replays are no mismatch", waits_in_replays, 4,
     QUEUED | OWN_PROCESSES, PAUSING, .applies = may_share_a_gpu},
    {0},
};
