/* Mismatches that are drawn from the seed: a call, a way in which one rank's differs, and for each
   rank whether it replays a graph. --calls gives their number. */
#include "support/random.h"
#include "failures/suite.h"
#ifdef HAVE_CUDA
#include "support/graph.h"
#endif

enum { MOST_RANKS = 4 };

enum difference { COUNT, NO_ELEMENTS, TYPE, OPERATION, COMPOSED, ROOT, COLLECTIVE, DIFFERENCES };

struct mismatch {
    struct call usual, odd;
    size_t lengths[2][MOST_RANKS * MOST_RANKS];
    int odd_rank;
    int other_end; /* of a pair whose ends differ, or -1 */
};

static bool applies(enum difference difference, enum collective_id id) {
    switch (difference) {
    case OPERATION:
    case COMPOSED: return collective_specs[id].reduces;
    case ROOT: return collective_is_rooted(id);
    case COLLECTIVE: return id != SEND;
    default: return id != BARRIER;
    }
}

static size_t other_count(uint64_t *random, size_t count, enum difference difference) {
    if (difference == NO_ELEMENTS)
        return count ? 0 : 4;
    return random_one_in(random, 2) ? count + 1 : count + 1 + random_below(random, 40000);
}

static void change_count(struct mismatch *mismatch, struct rank *rank, enum difference difference) {
    uint64_t *random = &rank->shared_random;
    const enum collective_id id = mismatch->odd.collective;
    size_t index = random_below(random, (size_t)rank->size);
    if (id == ALLTOALLV) {
        const int peer = (mismatch->odd_rank + 1 + (int)index % (rank->size - 1)) % rank->size;
        index = (size_t)(random_one_in(random, 2) ? mismatch->odd_rank * rank->size + peer
                                                  : peer * rank->size + mismatch->odd_rank);
        mismatch->other_end = peer;
    }
    size_t *count =
        collective_specs[id].variable ? &mismatch->lengths[1][index] : &mismatch->odd.count;
    *count = other_count(random, *count, difference);
}

static void draw(struct mismatch *mismatch, struct rank *rank) {
    uint64_t *random = &rank->shared_random;
    const enum collective_id id = random_below(random, COLLECTIVE_COUNT + 1);
    const size_t count = 1 + call_random_count(random, 20000);
    enum difference difference;
    while (!applies(difference = random_below(random, DIFFERENCES), id))
        continue;
    for (size_t i = 0; i < LENGTH(mismatch->lengths[0]); i++)
        mismatch->lengths[0][i] = mismatch->lengths[1][i] =
            random_one_in(random, 4) ? 0 : 1 + random_below(random, count);
    struct call *usual = &mismatch->usual, *odd = &mismatch->odd;
    *usual = (struct call){id, count, TUTTI_I32, .lengths = mismatch->lengths[0]};
    usual->root = (int)random_below(random, (size_t)rank->size);
    *odd = *usual;
    odd->lengths = mismatch->lengths[1];
    mismatch->odd_rank = (int)random_below(random, (size_t)rank->size);
    mismatch->other_end = id == SEND ? (mismatch->odd_rank + 1) % rank->size : -1;
    switch (difference) {
    case TYPE: odd->type = random_one_in(random, 2) ? TUTTI_F32 : TUTTI_I64; break;
    case OPERATION: odd->op = TUTTI_MAX; break;
    case COMPOSED: odd->op = TUTTI_BXOR; break;
    case ROOT: odd->root = (usual->root + 1) % rank->size; break;
    case COLLECTIVE:
        odd->collective = (id + 1 + random_below(random, COLLECTIVE_COUNT - 1)) % COLLECTIVE_COUNT;
        break;
    default: change_count(mismatch, rank, difference);
    }
    if (id == SEND) {
        *(random_one_in(random, 2) ? &usual->collective : &odd->collective) = RECV;
        usual->root = mismatch->odd_rank;
        odd->root = mismatch->other_end;
    }
}

/* In a capture, NCCL's first connections would keep the ranks from launching at all. */
static void connect_ranks(struct rank *rank, const struct mismatch *mismatch) {
    const struct call calls[] = {{ALLTOALL, 1, .type = TUTTI_I32}, mismatch->usual, mismatch->odd};
    batch_run(rank, calls, mismatch->usual.collective < SEND ? 3 : 1);
    if (mismatch->usual.collective >= SEND)
        connect_pairs(rank);
}

/* Gives the call's outcome, as a caller may take it. */
static tutti_status attempt(const struct rank *rank, const struct batch *batch, bool makes_call,
                            bool replays) {
#ifdef HAVE_CUDA
    CUgraphExec graph = makes_call && replays ? capture(batch, rank->stream) : NULL;
#endif
    test_clock_slow_down();
    rank_barrier(rank);
    test_clock_skip_when_blocked(rank, 0);
#ifdef HAVE_CUDA
    if (graph) {
        GPU(cuGraphLaunch(graph, rank->stream));
        GPU(cuStreamSynchronize(rank->stream));
        const tutti_status status = tutti_comm_status(rank->comm);
        GPU(cuGraphExecDestroy(graph));
        return status;
    }
#endif
    return makes_call ? fatal_attempt(rank, batch) : TUTTI_OK;
}

static void run_one(struct rank *rank) {
    struct mismatch mismatch;
    draw(&mismatch, rank);
    const bool replays = rank->device != TUTTI_HOST && !options.staged &&
                         random_one_in(&rank->shared_random, 2) &&
                         !random_one_in(&rank->own_random, 4);
    const struct call *own = rank->index == mismatch.odd_rank ? &mismatch.odd : &mismatch.usual;
    const bool makes_call =
        own->collective < SEND || own == &mismatch.odd || rank->index == mismatch.other_end;
    rank_join(rank);
    connect_ranks(rank, &mismatch);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), own, 1);

    const tutti_status status = attempt(rank, batch, makes_call, replays);
    const struct call *roots = own->root == mismatch.odd_rank ? &mismatch.odd : &mismatch.usual;
    const bool receives = makes_call && own->collective != SEND && !may_run_ahead(rank, own, roots);
    CHECK_THAT(status == TUTTI_ERR_MISMATCH || (status == TUTTI_OK && !receives),
               "%s gave %s; rank %d differs", call_text(own), tutti_status_name(status),
               mismatch.odd_rank);
    expect_failure(rank, TUTTI_ERR_MISMATCH,
                   RANK(mismatch.odd_rank) |
                       (mismatch.other_end < 0 ? 0 : RANK(mismatch.other_end)));
    rank_leave(rank);
    batch_destroy(batch);
}

static void random_mismatches(struct rank *rank) {
    for (int run = 0; run < options.random_calls; run++)
        run_one(rank);
}

const struct test random_tests[] = {
    {"random mismatches", random_mismatches, MOST_RANKS, NO_COMM | LIGHT, .settings = QUIET},
    {0},
};
