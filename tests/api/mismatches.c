/* A call that differs between ranks is an error on every rank, which names both calls. */
#include "api/fatal.h"
#include "api/suite.h"
#include "support/layout.h"

/* The last rank makes the odd call. */
struct disagreement {
    struct call usual, odd;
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
    CHECK_ERROR_SAYS("rank %d called %s", rank->size - 1, call_text(&calls->odd));
    CHECK_ERROR_SAYS(" called %s", call_text(&calls->usual));

    fatal_check_sticky(rank, next, TUTTI_ERR_MISMATCH);
    batch_destroy(batch);
    batch_destroy(next);
}

#define FLOATS(collective, count, ...)                                                             \
    { collective, count, .type = TUTTI_F32, __VA_ARGS__ }
#define SUM(count) FLOATS(ALLREDUCE, count, .op = TUTTI_SUM)
#define MISMATCH(name, flags, ...)                                                                 \
    {                                                                                              \
        "mismatch: " name, mismatch, 3, OWN_COMM | (flags), QUIET,                                 \
            .data = &(const struct disagreement) {                                                 \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const struct trial mismatch_trials[] = {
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
    {0},
};
