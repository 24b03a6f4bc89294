/* Different calls name every rank, and calls of different kinds do not wait for the timeout. */
#include <stdio.h>
#include <string.h>

#include "faults/suite.h"
#include "support/clock.h"

static const struct call usual = {ALLREDUCE, FEW, .type = TUTTI_F32};

static void a_healthy_communicator(struct rank *rank) {
    tutti_failure failure = TUTTI_FAILURE_INIT, sizeless = {0};
    const volatile uint32_t *word = NULL;
    batch_run(rank, &usual, 1);
    CHECK_OK(tutti_comm_failure(rank->comm, &failure));
    CHECK(failure.status == TUTTI_OK && failure.rank_count == 0 && failure.reason[0] == '\0');
    CHECK_OK(tutti_comm_failure_word(rank->comm, &word));
    CHECK(*word == 0);
    CHECK_STATUS(tutti_comm_failure(NULL, &failure), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure(rank->comm, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure(rank->comm, &sizeless), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure_word(NULL, &word), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_failure_word(rank->comm, NULL), TUTTI_ERR_ARGUMENT);
    rank_barrier(rank);
    if (rank->index == 1)
        tutti_comm_abort(rank->comm);
    expect_blame(rank, TUTTI_ERR_ABORTED, 1 << 1);
}

/* Rank 2 makes the odd call, and rank `absent` none. */
struct disagreement {
    struct call usual, odd;
    const char *sentence;
    int absent;
};

/* A rank that the machine holds up for long is rightly said not to have come. */
static bool is_everyone_named(const struct rank *rank, int absent) {
    char excuse[40] = "had not reached it";
    while (tutti_comm_status(rank->comm) == TUTTI_OK)
        clock_sleep_ms(2);
    const char *error = tutti_last_error();
    if (absent)
        snprintf(excuse, sizeof excuse, ", rank %d had not reached it", absent);
    return (strstr(error, excuse) != NULL) == (absent != 0) && !strstr(error, "did not answer");
}

static void by_groups(struct rank *rank) {
    const struct disagreement *calls = rank->data;
    for (int tries = 0;; tries++) {
        CHECK_THAT(tries < 5, "some rank is never named");
        rank_join(rank);
        batch_run(rank, &usual, 1);
        struct batch *batch = fatal_prepare(rank, rank->index == 2 ? &calls->odd : &calls->usual);
        rank_barrier(rank);
        if (!calls->absent || rank->index != calls->absent)
            fatal_attempt(rank, batch);
        bool is_whole = !rank_any(rank, !is_everyone_named(rank, calls->absent));
        if (is_whole) {
            CHECK(expect_blame(rank, TUTTI_ERR_MISMATCH, 1 << 2).call == 2);
            CHECK_ERROR_SAYS("%s", calls->sentence);
        }
        rank_leave(rank);
        batch_destroy(batch);
        if (is_whole)
            return;
    }
}

/* NCCL itself would finish these calls, and many good ones would bury the odd one. */
static void long_ago(struct rank *rank) {
    const struct call odd = {ALLREDUCE, FEW, .type = TUTTI_F32, .op = TUTTI_MAX};
    struct batch *batch = fatal_prepare(rank, rank->index == 1 ? &odd : &usual);
    for (int call = 1; call <= 90; call++)
        if (call == 7)
            batch_issue(batch, 0, rank->stream);
        else
            tutti_allreduce(rank->comm, NULL, NULL, 0, TUTTI_F32, TUTTI_SUM, rank->stream);
    CHECK(expect_blame(rank, TUTTI_ERR_MISMATCH, 1 << 1).call == 7);
    CHECK_ERROR_SAYS("call 7: rank 1 called allreduce(16 x f32, max), rank 0 called allreduce(");
    tutti_comm_wait(rank->comm);
    rank_leave(rank);
    batch_destroy(batch);
}

static void a_send_against_its_receive(struct rank *rank) {
    const struct call send = {SEND, FEW, TUTTI_F32, .root = 1},
                      recv = {RECV, FEW, .type = TUTTI_I32};
    struct batch *batch = fatal_prepare(rank, rank->index == 0 ? &send : &recv);
    fatal_attempt(rank, batch);
    CHECK(expect_blame(rank, TUTTI_ERR_MISMATCH, 3).call == 0);
    CHECK_ERROR_SAYS("rank 0 called send(16 x f32, peer 1)");
    CHECK_ERROR_SAYS("rank 1 called recv(16 x i32, peer 0)");
    rank_leave(rank);
    batch_destroy(batch);
}

/* On NCCL the first transfer never ends, so the two never have made equally many. */
static void a_long_send_among_several(struct rank *rank) {
    const struct call calls[2][2] = {
        {{SEND, FEW + 1, TUTTI_F32, .root = 1}, {SEND, FEW, TUTTI_F32, .root = 1}},
        {{RECV, FEW, TUTTI_F32, .root = 0}}};
    rank_join(rank);
    struct batch *batch =
        batch_create(rank, memory_plain(rank->device), calls[rank->index], rank->index ? 1 : 2);
    batch_issue(batch, 0, rank->stream);
    if (rank->index == 0)
        batch_issue(batch, 1, rank->stream);
    tutti_comm_wait(rank->comm);
    expect_blame(rank, TUTTI_ERR_MISMATCH, 3);
    CHECK_ERROR_SAYS("rank 0 called send(17 x f32, peer 1)");
    CHECK_ERROR_SAYS("rank 1 called recv(16 x f32, peer 0)");
    rank_leave(rank);
    batch_destroy(batch);
}

/* NCCL's first transfer between two ranks would wait on the host. */
static void connect_pair(struct rank *rank) {
    const struct call both[] = {{SEND, 1, TUTTI_F32, .root = !rank->index},
                                {RECV, 1, TUTTI_F32, .root = !rank->index}};
    batch_run_group(rank, both, 2);
}

/* Rank 0 makes an allreduce, and rank 1 what the sentence says. */
static void different_kinds(struct rank *rank) {
    const char *odd = rank->data;
    const struct call send = {SEND, 4 << 20, .type = TUTTI_F32},
                      recv = {RECV, FEW, .type = TUTTI_F32};
    tutti_buffer *buffer = NULL;
    tutti_comm *child = NULL;
    connect_pair(rank);
    struct batch *batch = fatal_prepare(rank, rank->index == 0      ? &usual
                                              : strstr(odd, "send") ? &send
                                                                    : &recv);
    if (rank->index == 0 || strstr(odd, "called"))
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_MISMATCH);
    else if (strstr(odd, "split"))
        CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_MISMATCH);
    else
        CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_MISMATCH);
    CHECK(expect_blame(rank, TUTTI_ERR_MISMATCH, 1 << 1).call == 1);
    CHECK_ERROR_SAYS("call 1: rank 1 %s, rank 0 called allreduce(16 x f32, sum)", odd);
    rank_leave(rank);
    batch_destroy(batch);
}

/* Rank 1 waits for rank 0, and rank 0 for rank 2, which is merely late. */
static void a_chain_is_no_deadlock(struct rank *rank) {
    const struct call calls[3][2] = {
        {{RECV, FEW, TUTTI_F32, .root = 2}, {SEND, FEW, TUTTI_F32, .root = 1}},
        {{RECV, FEW, TUTTI_F32, .root = 0}},
        {{SEND, FEW, TUTTI_F32, .root = 0}}};
    const size_t count = rank->index == 0 ? 2 : 1;
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls[rank->index], count);
    if (rank->index == 2)
        clock_sleep_ms(700);
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(batch_issue(batch, i, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
    }
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    batch_verify(batch);
    batch_destroy(batch);
}

#define SUM(count)                                                                                 \
    { ALLREDUCE, count, .type = TUTTI_F32 }
#define LENGTHS(...)                                                                               \
    {                                                                                              \
        ALLGATHERV, 0, .type = TUTTI_F32, .lengths = (const size_t[]) {                            \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define GROUPS(name, flags, ...)                                                                   \
    {                                                                                              \
        "groups: " name, by_groups, 4, NO_COMM | (flags), QUIET,                                   \
            .data = &(const struct disagreement) {                                                 \
            .usual = __VA_ARGS__                                                                   \
        }                                                                                          \
    }
#define KINDS(name, flags, sentence)                                                               \
    {                                                                                              \
        "an allreduce against " name, different_kinds, 2, OWN_COMM | (flags), QUIET,               \
            .data = sentence                                                                       \
    }

const struct test mismatch_tests[] = {
    {"no failure, and then an abort", a_healthy_communicator, 2, OWN_COMM | LIGHT,
     .settings = QUIET},
    GROUPS("counts", LIGHT, SUM(4096), SUM(4094),
           "call 2: rank 2 called allreduce(4094 x f32, sum), ranks 0-1,3 called "
           "allreduce(4096 x f32, sum)"),
    GROUPS("a rank has not called", 0, SUM(FEW), SUM(FEW + 1),
           "rank 2 called allreduce(17 x f32, sum), ranks 0-1 called allreduce(16 x f32, sum), "
           "rank 3 had not reached it",
           3),
    GROUPS("variable counts", 0, LENGTHS(4, 5, 6, 0), LENGTHS(5, 4, 6, 0),
           "rank 2 called allgatherv(15 x f32 in all, counts 5 4 6 0), ranks 0-1,3 called "
           "allgatherv(15 x f32 in all, counts 4 5 6 0)"),
    {"a mismatch long ago", long_ago, 2, OWN_COMM | LIGHT, .settings = QUIET},
    {"a send against its receive", a_send_against_its_receive, 2, OWN_COMM, .settings = QUIET},
    {"a long send among several", a_long_send_among_several, 2, NO_COMM | LIGHT, .settings = QUIET},
    KINDS("a receive", LIGHT, "called recv(16 x f32, peer 0)"),
    KINDS("a send", 0, "called send(4194304 x f32, peer 0)"),
    KINDS("an allocation", 0, "began an allocation or registration"),
    KINDS("a split", 0, "began a split"),
    {"a chain of waits is no deadlock", a_chain_is_no_deadlock, 3, .flags = OWN_COMM},
    {0},
};
