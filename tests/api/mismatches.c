/* A call that differs between ranks is an error on every rank, which names both calls. */
#include <stdlib.h>

#include "api/suite.h"
#include "support/fatal.h"
#include "support/layout.h"

/* The last rank makes the odd call. */
struct disagreement {
    struct call usual, odd;
    const char *words; /* in the error; NULL: both calls in full */
};

static void mismatch(struct rank *rank) {
    const struct disagreement *calls = rank->data;
    const struct call *own = rank->index == rank->size - 1 ? &calls->odd : &calls->usual;
    const struct call good[] = {{ALLREDUCE, FEW, .type = TUTTI_F32},
                                {ALLREDUCE, MANY, .type = TUTTI_F32}};
    batch_run(rank, good, LENGTH(good));
    struct batch *batch = fatal_prepare(rank, own), *next = fatal_prepare(rank, good);

    tutti_status status = fatal_attempt(rank, batch);
    if (status == TUTTI_OK && layout_only_sends(own, rank))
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

    fatal_check_sticky(rank, next, TUTTI_ERR_MISMATCH);
    batch_destroy(batch);
    batch_destroy(next);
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
    CHECK_ERROR_SAYS("rank 0 called %s", call_text(&calls->usual));
    CHECK_ERROR_SAYS("rank 1 called %s", call_text(&calls->odd));
    fatal_check_sticky(rank, next, TUTTI_ERR_MISMATCH);
    batch_destroy(batch);
    batch_destroy(next);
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
    {"mismatch: tags", tag_mismatch, 2, OWN_COMM, .settings = QUIET},
    {0},
};
