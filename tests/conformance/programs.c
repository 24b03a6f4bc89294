/* Seeded random programs. Unlike calls follow each other with nothing in between while one rank
   lags, which is when scratch that is reused too early shows. */
#include "conformance/suite.h"
#include "support/clock.h"
#include "support/layout.h"

enum { ROUND = 40 };

static void maybe_lag(struct rank *rank, int late) {
    if (rank->index == late && random_one_in(&rank->own_random, 4))
        clock_sleep_ms(1);
}

static void random_program(struct rank *rank) {
    const size_t *max_bytes = rank->data;
    for (int left = options.random_calls; left > 0; left -= ROUND) {
        const size_t count = left < ROUND ? (size_t)left : ROUND;
        const int late = (int)random_below(&rank->shared_random, (size_t)rank->size);
        struct batch *batch =
            batch_create_random(rank, memory_plain(rank->device), count, *max_bytes);
        for (size_t i = 0; i < count; i++) {
            maybe_lag(rank, late);
            CHECK_OK(batch_issue(batch, i, rank->stream));
        }
        batch_verify(batch);
        batch_destroy(batch);
    }
}

/* In these calls some ranks only send, so nothing but flow control holds them back. On a new
   communicator the run also crosses the counters' wrap-around. */
static void senders_run_ahead(struct rank *rank) {
    struct call calls[ROUND];
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        if (!collective_is_rooted(id))
            continue;
        for (size_t i = 0; i < ROUND; i++)
            calls[i] = (struct call){id, 5 + 3 * i, TUTTI_I32, .root = 0};
        struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, ROUND);
        if (!layout_only_sends(calls, rank))
            clock_sleep_ms(20);
        batch_finish(batch);
    }
}

/* All processes read one clock. */
static void barrier_holds_ranks_back(struct rank *rank) {
    int64_t arrivals[TUTTI_MAX_NODE_RANKS];
    for (int late = 0; late < rank->size; late++) {
        if (rank->index == late)
            clock_sleep_ms(10);
        const int64_t arrival = clock_ms();
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
        const int64_t departure = clock_ms();
        rank_allgather(rank, &arrival, arrivals, sizeof arrival);
        CHECK_THAT(departure >= arrivals[late], "it left before rank %d arrived", late);
    }
}

/* All ranks issue the calls in one order, as the contract asks. On a GPU they run at once. */
static void two_communicators(struct rank *rank) {
    struct rank duplicate = rank_duplicate(rank);
    const size_t count = options.light ? ROUND / 4 : ROUND;
    struct batch *first = batch_create_random(rank, memory_plain(rank->device), count, 1 << 20);
    struct batch *second =
        batch_create_random(&duplicate, memory_plain(rank->device), count, 1 << 20);
    for (size_t i = 0; i < count; i++) {
        maybe_lag(rank, 0);
        CHECK_OK(batch_issue(first, i, rank->stream));
        CHECK_OK(batch_issue(second, i, duplicate.stream));
    }
    batch_verify(second);
    batch_verify(first);
    batch_destroy(first);
    batch_destroy(second);
    rank_destroy_duplicate(&duplicate);
}

static const size_t tiny = 512, some_steps = 24 << 10, large = 4 << 20;

const struct test program_tests[] = {
    {"random program, pipelined", random_program, .settings = PIPELINED, .data = &some_steps},
    {"senders run ahead, pipelined", senders_run_ahead, .flags = OWN_COMM, .settings = PIPELINED},
    {"senders run ahead", senders_run_ahead, .flags = OWN_COMM},
    {"random program, mixed", random_program, .flags = LIGHT, .settings = MIXED,
     .data = &some_steps},
    {"random program, tiny", random_program, .data = &tiny},
    {"random program, large", random_program, .flags = LIGHT, .data = &large},
    {"a barrier holds every rank back", .body = barrier_holds_ranks_back},
    {"two communicators at once", two_communicators, .flags = LIGHT},
    {"random program in a random world, mixed", random_program, RANDOM_SIZE, .settings = MIXED,
     .data = &some_steps},
    {"random program in a random world, large", random_program, RANDOM_SIZE, .data = &large},
    {0},
};
