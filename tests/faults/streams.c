/* Faults that only a GPU has: in graph replays, and as seen by the work behind a failed call. */
#include "faults/suite.h"
#include "support/clock.h"
#include "support/graph.h"

static const struct call usual = {ALLREDUCE, FEW, .type = TUTTI_F32},
                         odd = {ALLREDUCE, FEW, .type = TUTTI_F32, .op = TUTTI_MAX};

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
    rank_join(rank);
    struct batch *batch = fatal_prepare(rank, rank->index == 1 ? &odd : &usual);
    CHECK(word_after(rank, batch) == 1);
    expect_blame(rank, TUTTI_ERR_MISMATCH, 1 << 1);
    batch_destroy(batch);
}

/* Between nodes this call is composed, and only rank 3's neighbour waits for it. That one gives up
   first, and must not pass on what it has. The first call connects NCCL. */
static void no_result_without_a_rank(struct rank *rank) {
    const struct call composed = {ALLREDUCE, FEW, TUTTI_I32, .op = TUTTI_BXOR};
    /* The warning would keep the watchdogs alert through a shorter one. */
    join_with_timeout(rank, 4000);
    struct batch *batch = fatal_prepare(rank, &composed);
    CHECK_OK(fatal_attempt(rank, batch));
    clock_sleep_ms(rank->index == 1 ? 0 : 300);
    CHECK(rank->index == 3 || word_after(rank, batch) == 1);
    rank_barrier(rank);
    rank_leave(rank);
    batch_destroy(batch);
}

/* After two barriers and three good replays, rank 1 replays another graph, or none. */
static void replays(struct rank *rank) {
    const bool differs = rank->data;
    join_impatiently(rank);
    struct batch *good = fatal_prepare(rank, &usual), *bad = fatal_prepare(rank, &odd);
    CUgraphExec graphs[] = {capture(bad, rank->stream), capture(good, rank->stream)};
    rank_barrier(rank);
    for (int launch = 0; launch < 3; launch++)
        GPU(cuGraphLaunch(graphs[1], rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    rank_barrier(rank);
    if (rank->index == 0 || differs)
        GPU(cuGraphLaunch(graphs[rank->index == 0], rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(expect_blame(rank, differs ? TUTTI_ERR_MISMATCH : TUTTI_ERR_TIMEOUT, 1 << 1).call == 6);
    if (differs)
        CHECK_ERROR_SAYS(
            "call 6: rank 1 called allreduce(16 x f32, max), rank 0 called allreduce(");
    else
        CHECK_ERROR_SAYS("got no further than call 5, and last queued or captured allreduce(");
    GPU(cuGraphExecDestroy(graphs[0]));
    GPU(cuGraphExecDestroy(graphs[1]));
    batch_destroy(good);
    batch_destroy(bad);
}

/* The halves of the ranks take turns to be late, so each is always seen waiting in another call.
   Between nodes, these calls are composed of legs. */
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

/* Each leg's wait leaves marks that outlast its call. */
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

#define REPLAYS (GPU_ONLY | NO_COMM | CAPTURES)

const struct test stream_tests[] = {
    {"the word is set before the stream goes on", the_word_comes_first, 2,
     GPU_ONLY | NO_COMM | LIGHT, .settings = QUIET},
    {"no result without a rank", no_result_without_a_rank, 4, GPU_ONLY | NO_COMM,
     .settings = QUIET},
    {"a mismatch in a replay", replays, 2, REPLAYS | LIGHT, QUIET, .data = "differs"},
    {"a rank misses a replay", replays, 2, REPLAYS, .settings = QUIET},
    {"waits in different replays are no mismatch", waits_in_replays, 4,
     GPU_ONLY | OWN_COMM | OWN_PROCESSES | CAPTURES, .settings = PAUSING},
    {"waits in changing calls are no mismatch", waits_in_changing_calls, 4,
     GPU_ONLY | OWN_COMM | OWN_PROCESSES | LIGHT, .settings = PAUSING},
    {0},
};
