/* Calls that differ between ranks are an error on every rank, which names the calls and the ranks
   that made them. Calls of different kinds do not wait for the timeout. */
#include <string.h>

#include "failures/suite.h"

/* The last rank makes the odd call, unless the test says otherwise. */
struct disagreement {
    struct call usual, odd;
    const char *words; /* in the error; NULL: both calls in full */
    bool one_is_absent;
};

static void mismatch(struct rank *rank) {
    const struct disagreement *calls = rank->data;
    const struct call *own = rank->index == rank->size - 1 ? &calls->odd : &calls->usual;
    const struct call good[] = {small_sum, large_sum};
    batch_run(rank, good, LENGTH(good));
    struct batch *batch = fatal_prepare(rank, own), *next = fatal_prepare(rank, good);

    tutti_status status = fatal_attempt(rank, batch);
    const struct call *roots = own->root == rank->size - 1 ? &calls->odd : &calls->usual;
    if (status == TUTTI_OK && may_run_ahead(rank, own, roots))
        status = fatal_attempt(rank, next);
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("call 3: ");
    if (calls->words) {
        CHECK_ERROR_SAYS("rank %d", rank->size - 1);
        CHECK_ERROR_SAYS("%s", calls->words);
    } else {
        CHECK_ERROR_SAYS("rank %d called %s", rank->size - 1, call_text(&calls->odd));
        CHECK_ERROR_SAYS(" called %s", call_text(&calls->usual));
    }

    finish_failed(rank, next);
    batch_destroy(batch);
}

/* Rank 0 makes the usual call, a send, and rank 1 the odd one, a receive. */
static void transfer_mismatch(struct rank *rank) {
    const struct disagreement *calls = rank->data;
    struct batch *batch = fatal_prepare(rank, rank->index == 0 ? &calls->usual : &calls->odd);
    struct batch *next = fatal_prepare(rank, &(struct call){.collective = BARRIER});
    tutti_status status = fatal_attempt(rank, batch);
    if (status == TUTTI_OK && rank->index == 0)
        status = fatal_attempt(rank, next);
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(0) | RANK(1)).call == 0);
    CHECK_ERROR_SAYS("rank 0 called %s", call_text(&calls->usual));
    CHECK_ERROR_SAYS("rank 1 called %s", call_text(&calls->odd));
    finish_failed(rank, next);
    batch_destroy(batch);
}

/* Tags that agree pass. */
static void tag_mismatch(struct rank *rank) {
    struct memory memory = memory_create(memory_plain(rank->device), 64);
    tutti_status status = TUTTI_OK;
    for (int differs = 0; differs < 2 && status == TUTTI_OK; differs++) {
        status = rank->index == 0 ? tutti_send_tagged(rank->comm, memory.address, 4, TUTTI_F32, 1,
                                                      7, rank->stream)
                                  : tutti_recv_tagged(rank->comm, memory.address, 4, TUTTI_F32, 0,
                                                      differs ? -2 : 7, rank->stream);
        if (status == TUTTI_OK && rank->index == 0 && differs)
            status = tutti_barrier(rank->comm, rank->stream);
        status = status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status;
        CHECK_STATUS(status, differs ? TUTTI_ERR_MISMATCH : TUTTI_OK);
        rank_barrier(rank);
    }
    CHECK_ERROR_SAYS("rank 0 called send(4 x f32, tag 7, peer 1)");
    CHECK_ERROR_SAYS("rank 1 called recv(4 x f32, tag -2, peer 0)");
    memory_destroy(&memory);
}

/* Rank 1's call has as many elements: in rows of the width in `data`, or as a plain allreduce. */
static void norm_mismatch(struct rank *rank) {
    enum { ROWS = 4, WIDTH = 64, COUNT = ROWS * WIDTH };
    const size_t odd_width = *(const size_t *)rank->data,
                 width = rank->index == 1 ? odd_width : WIDTH;
    struct memory memory = memory_create(memory_plain(rank->device), 3 * sizeof(float[COUNT]));
    float *x = (float *)memory.address, *weight = x + COUNT, *out = weight + COUNT;
    memory_fill(&memory, 0);
    tutti_status status =
        width ? tutti_allreduce_rms_norm(rank->comm, x, NULL, weight, x, out, COUNT / width, width,
                                         TUTTI_F32, NULL, rank->stream)
              : tutti_allreduce(rank->comm, x, out, COUNT, TUTTI_F32, TUTTI_SUM, rank->stream);
    CHECK_STATUS(status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status, TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 0 called allreduce_rms_norm(4 x 64 x f32, sum)");
    if (odd_width)
        CHECK_ERROR_SAYS("rank 1 called allreduce_rms_norm(%zu x %zu x", COUNT / odd_width,
                         odd_width);
    else
        CHECK_ERROR_SAYS("rank 1 called allreduce(256 x f32, sum)");
    rank_leave(rank);
    memory_destroy(&memory);
}

/* Rank 2 makes the odd call. Those who have not called yet get only half a second, so the clock is
   slow until they have. */
static void by_groups(struct rank *rank) {
    const struct disagreement *calls = rank->data;
    batch_run(rank, &small_sum, 1);
    struct batch *batch = fatal_prepare(rank, rank->index == 2 ? &calls->odd : &calls->usual);
    test_clock_slow_down();
    rank_barrier(rank);
    if (calls->one_is_absent)
        test_clock_skip_when_blocked(rank, 0);
    if (!calls->one_is_absent || rank->index != 3)
        fatal_attempt(rank, batch);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(2)).call == 2);
    CHECK_ERROR_SAYS("%s", calls->words);
    finish_failed(rank, batch);
}

/* NCCL itself would finish these calls, and many good ones would bury the odd one. */
static void long_ago(struct rank *rank) {
    const struct call odd = {ALLREDUCE, FEW, .type = TUTTI_F32, .op = TUTTI_MAX};
    struct batch *batch = fatal_prepare(rank, rank->index == 1 ? &odd : &small_sum);
    for (int call = 1; call <= 90; call++)
        if (call == 7)
            batch_issue(batch, 0, rank->stream);
        else
            tutti_allreduce(rank->comm, NULL, NULL, 0, TUTTI_F32, TUTTI_SUM, rank->stream);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1)).call == 7);
    CHECK_ERROR_SAYS("call 7: rank 1 called allreduce(16 x f32, max), rank 0 called allreduce(");
    finish_failed(rank, batch);
}

/* On NCCL the first transfer never ends, so the two never have made equally many. */
static void a_long_send_among_several(struct rank *rank) {
    const struct call calls[2][2] = {
        {{SEND, FEW + 1, TUTTI_F32, .root = 1}, {SEND, FEW, TUTTI_F32, .root = 1}},
        {{RECV, FEW, TUTTI_F32, .root = 0}}};
    struct batch *batch =
        batch_create(rank, memory_plain(rank->device), calls[rank->index], rank->index ? 1 : 2);
    batch_issue(batch, 0, rank->stream);
    if (rank->index == 0)
        batch_issue(batch, 1, rank->stream);
    tutti_comm_wait(rank->comm);
    expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(0) | RANK(1));
    CHECK_ERROR_SAYS("rank 0 called send(17 x f32, peer 1)");
    CHECK_ERROR_SAYS("rank 1 called recv(16 x f32, peer 0)");
    finish_failed(rank, batch);
}

/* Rank 0 makes an allreduce, and rank 1 what the sentence says. */
static void different_kinds(struct rank *rank) {
    const char *odd = rank->data;
    const struct call send = {SEND, 4 << 20, .type = TUTTI_F32},
                      recv = {RECV, FEW, .type = TUTTI_F32};
    tutti_buffer *buffer = NULL;
    tutti_comm *child = NULL;
    connect_pairs(rank);
    struct batch *batch = fatal_prepare(rank, rank->index == 0      ? &small_sum
                                              : strstr(odd, "send") ? &send
                                                                    : &recv);
    if (rank->index == 0 || strstr(odd, "called"))
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_MISMATCH);
    else if (strstr(odd, "split"))
        CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_MISMATCH);
    else
        CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_MISMATCH);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1)).call == 1);
    CHECK_ERROR_SAYS("call 1: rank 1 %s, rank 0 called allreduce(16 x f32, sum)", odd);
    finish_failed(rank, batch);
}

/* The last rank's broadcast has another root, and the program makes no further call. With itself as
   the root nobody waits, and with rank 1 it waits for a rank that has nothing for it. */
static void no_message_in_common(struct rank *rank) {
    const int last = rank->size - 1, odd_root = *(const bool *)rank->data ? last : 1;
    struct batch *batch =
        fatal_prepare(rank, &(struct call){BROADCAST, FEW, TUTTI_F32,
                                           .root = rank->index == last ? odd_root : 0});
    test_clock_slow_down();
    rank_barrier(rank);
    const tutti_status status = fatal_attempt(rank, batch);
    CHECK(status == TUTTI_ERR_MISMATCH || rank->index != last || odd_root == last);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(last)).call == 1);
    CHECK_ERROR_SAYS("rank %d called broadcast(16 x f32, root %d)", last, odd_root);
    finish_failed(rank, batch);
}

/* Rank 0 would otherwise be so far ahead that its log no longer held the call that differs. */
static void far_behind_a_root(struct rank *rank) {
    int value = 0;
    tutti_status status = TUTTI_OK;
    if (rank->index == 1)
        clock_sleep_ms(10 * PAUSE_MS);
    for (int call = 1; call <= 3000 && status == TUTTI_OK; call++)
        status = tutti_broadcast(rank->comm, &value, &value, 1,
                                 rank->index == 1 && call == 2 ? TUTTI_F32 : TUTTI_I32, 0, NULL);
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1)).call == 2);
    CHECK_ERROR_SAYS("rank 0 called broadcast(1 x i32, root 0)");
}

/* Rank 0 only sends in its extra call, and makes no step within its node. The broadcast that it
   then finds there is rank 1's first call, and not its second. */
static void one_call_ahead(struct rank *rank) {
    const struct call gather = {GATHER, 5000, TUTTI_F32, .root = 2},
                      broadcast = {BROADCAST, FEW, TUTTI_F32, .root = 1};
    struct batch *extra = fatal_prepare(rank, &gather), *batch = fatal_prepare(rank, &broadcast);
    test_clock_slow_down();
    rank_barrier(rank);
    if (rank->index == 0)
        fatal_attempt(rank, extra);
    const tutti_status status = fatal_attempt(rank, batch);
    CHECK(status == TUTTI_ERR_MISMATCH || rank->index != 0);
    CHECK(expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(0)).call == 1);
    CHECK_ERROR_SAYS("rank 0 called gather(5000 x f32, root 2)");
    finish_failed(rank, batch);
    batch_destroy(extra);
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

#define FLOATS(collective, count, ...)                                                             \
    { collective, count, .type = TUTTI_F32, __VA_ARGS__ }
#define SUM(count) FLOATS(ALLREDUCE, count, .op = TUTTI_SUM)
#define LENGTHS(collective, ...) FLOATS(collective, 0, .lengths = (const size_t[]){__VA_ARGS__})
#define DISAGREEMENT(name, body, ranks, flags, ...)                                                \
    {                                                                                              \
        "mismatch: " name, body, ranks, OWN_COMM | (flags), QUIET,                                 \
            .data = &(const struct disagreement) {                                                 \
            .usual = __VA_ARGS__                                                                   \
        }                                                                                          \
    }
#define MISMATCH(name, flags, ...) DISAGREEMENT(name, mismatch, 3, flags, __VA_ARGS__)
#define TRANSFERS(name, sent, ...)                                                                 \
    DISAGREEMENT(name, transfer_mismatch, 2, 0, FLOATS(SEND, sent, .root = 1), {RECV, __VA_ARGS__})
#define GROUPS(name, flags, ...) DISAGREEMENT(name, by_groups, 4, flags, __VA_ARGS__)
#define KINDS(name, flags, sentence)                                                               \
    {                                                                                              \
        "mismatch: an allreduce against " name, different_kinds, 2, OWN_COMM | (flags), QUIET,     \
            .data = sentence                                                                       \
    }

const struct test mismatch_tests[] = {
    MISMATCH("large counts", LIGHT, SUM(MANY), SUM(MANY - 2)),
    MISMATCH("small counts", 0, SUM(FEW), SUM(FEW + 1)),
    MISMATCH("small against large", LIGHT, SUM(MANY), SUM(FEW)),
    MISMATCH("large against small", 0, SUM(FEW), SUM(MANY)),
    MISMATCH("0 against small", 0, SUM(FEW), SUM(0)),
    MISMATCH("large against 0", 0, SUM(0), SUM(MANY)),
    MISMATCH("types of one size", 0, SUM(FEW), {ALLREDUCE, FEW, .type = TUTTI_I32}),
    MISMATCH("signedness alone", 0, {ALLREDUCE, MANY, .type = TUTTI_I32},
             {ALLREDUCE, MANY, .type = TUTTI_U32}),
    MISMATCH("operations", 0, SUM(FEW), FLOATS(ALLREDUCE, FEW, .op = TUTTI_MAX)),
    MISMATCH("broadcast roots", 0, FLOATS(BROADCAST, FEW, .root = 0),
             FLOATS(BROADCAST, FEW, .root = 2)),
    MISMATCH("gather roots", 0, FLOATS(GATHER, MANY, .root = 0), FLOATS(GATHER, MANY, .root = 1)),
    MISMATCH("small collectives", 0, FLOATS(GATHER, FEW, .root = 0),
             FLOATS(BROADCAST, FEW, .root = 0)),
    MISMATCH("large collectives", 0, SUM(MANY), FLOATS(BROADCAST, MANY, .root = 2)),
    MISMATCH("allgather against alltoall", 0, FLOATS(ALLGATHER, FEW, .root = 0),
             FLOATS(ALLTOALL, FEW, .root = 0)),
    MISMATCH("reduce-scatter against allreduce", 0, SUM(MANY),
             FLOATS(REDUCE_SCATTER, MANY, .op = TUTTI_SUM)),
    MISMATCH("a barrier against count 0", 0, SUM(0), {.collective = BARRIER}),
    MISMATCH("reduce roots", 0, FLOATS(REDUCE, FEW, .root = 0), FLOATS(REDUCE, FEW, .root = 1)),
    MISMATCH("scatter roots", 0, FLOATS(SCATTER, MANY, .root = 0),
             FLOATS(SCATTER, MANY, .root = 1)),
    MISMATCH("small scaled against plain", 0, SUM(FEW),
             FLOATS(ALLREDUCE, FEW, .scaling = HOST_SCALARS)),
    MISMATCH("large plain against scaled", 0, FLOATS(ALLREDUCE, MANY, .scaling = DEVICE_SCALARS),
             SUM(MANY)),
    MISMATCH("gatherv counts", 0, LENGTHS(GATHERV, 4, 5, 6), LENGTHS(GATHERV, 4, 5, 7),
             "gatherv(16 x f32"),
    MISMATCH("allgatherv counts of one total", 0, LENGTHS(ALLGATHERV, 4, 5, 6),
             LENGTHS(ALLGATHERV, 5, 4, 6), "allgatherv(15 x f32"),
    MISMATCH("scatterv counts, one of them 0", 0, LENGTHS(SCATTERV, 4, 5, MANY),
             LENGTHS(SCATTERV, 4, 5, 0), "scatterv(9 x f32"),
    MISMATCH("reduce-scatterv counts", 0, LENGTHS(REDUCE_SCATTERV, MANY, 0, 6),
             LENGTHS(REDUCE_SCATTERV, 0, MANY, 6), "reduce_scatterv(409606 x f32"),
    MISMATCH("alltoallv sender against receiver", LIGHT,
             LENGTHS(ALLTOALLV, 1, 2, MANY, 4, 5, 6, 7, 8, 9),
             LENGTHS(ALLTOALLV, 1, 2, MANY - 2, 4, 5, 6, 7, 8, 9),
             "rank 0 sends 409600 x f32 to rank 2, which expects 409598"),
    MISMATCH("alltoallv of nothing against something", 0,
             LENGTHS(ALLTOALLV, 0, 0, 0, 0, 0, 0, 0, 0, 0),
             LENGTHS(ALLTOALLV, 0, 0, 0, 0, 0, 3, 0, 0, 0),
             "rank 1 sends 0 x f32 to rank 2, which expects 3"),
    MISMATCH("alltoall against alltoallv", 0, LENGTHS(ALLTOALLV, 1, 1, 1, 1, 1, 1, 1, 1, 1),
             FLOATS(ALLTOALL, 1, .root = 0), "alltoallv(f32)"),
    TRANSFERS("small send and receive counts", FEW, FEW + 1, .type = TUTTI_F32),
    TRANSFERS("large send and receive counts", MANY, MANY - 2, .type = TUTTI_F32),
    TRANSFERS("a send against a receive of 0", MANY, 0, .type = TUTTI_F32),
    TRANSFERS("a send of 0 against a receive", 0, MANY, .type = TUTTI_F32),
    TRANSFERS("send and receive types", FEW, FEW, .type = TUTTI_I32),
    {"mismatch: norms of one count", norm_mismatch, 2, OWN_COMM | LIGHT, QUIET,
     .data = &(const size_t){128}},
    {"mismatch: norms whose count and width add up alike", norm_mismatch, 2, OWN_COMM, QUIET,
     .data = &(const size_t){160}},
    {"mismatch: a norm against an allreduce", norm_mismatch, 2, OWN_COMM, QUIET,
     .data = &(const size_t){0}},
    {"mismatch: tags", tag_mismatch, 2, OWN_COMM, .settings = QUIET},
    GROUPS("groups by count", LIGHT, SUM(4096), SUM(4094),
           "call 2: rank 2 called allreduce(4094 x f32, sum), ranks 0-1,3 called "
           "allreduce(4096 x f32, sum)"),
    GROUPS("groups, and a rank that has not called", 0, SUM(FEW), SUM(FEW + 1),
           "rank 2 called allreduce(17 x f32, sum), ranks 0-1 called allreduce(16 x f32, sum), "
           "rank 3 had not reached it",
           true),
    GROUPS("groups by variable counts", 0, LENGTHS(ALLGATHERV, 4, 5, 6, 0),
           LENGTHS(ALLGATHERV, 5, 4, 6, 0),
           "rank 2 called allgatherv(15 x f32 in all, counts 5 4 6 0), ranks 0-1,3 called "
           "allgatherv(15 x f32 in all, counts 4 5 6 0)"),
    {"mismatch: two roots", no_message_in_common, 3, OWN_COMM, QUIET, .data = &(const bool){true}},
    {"mismatch: a root that is none", no_message_in_common, 4, OWN_COMM, QUIET,
     .data = &(const bool){false}},
    ON_HOST_NODES("mismatch: two roots", no_message_in_common, "0123", OWN_COMM,
                  .data = &(const bool){true}),
    ON_HOST_NODES("mismatch: a root that is none", no_message_in_common, "0123", OWN_COMM,
                  .data = &(const bool){false}),
    ON_HOST_NODES("mismatch: one call ahead", one_call_ahead, "001", OWN_COMM),
    {"mismatch: far behind a root", far_behind_a_root, 2, OWN_COMM | HOST_ONLY, .settings = QUIET},
    {"mismatch: long ago", long_ago, 2, OWN_COMM | LIGHT, .settings = QUIET},
    {"mismatch: a long send among several", a_long_send_among_several, 2, OWN_COMM | LIGHT,
     .settings = QUIET},
    KINDS("a receive", LIGHT, "called recv(16 x f32, peer 0)"),
    KINDS("a send", 0, "called send(4194304 x f32, peer 0)"),
    KINDS("an allocation", 0, "began an allocation or registration"),
    KINDS("a split", 0, "began a split"),
    {"mismatch: a chain of waits is no deadlock", a_chain_is_no_deadlock, 3, .flags = OWN_COMM},
    {0},
};
