/* The seeded random program that mixes everything: collectives, sends and receives, sizes, groups,
   streams and sub-communicators, with one rank late.

   All ranks take one sequence of steps, each on the world, on its halves or on its thirds. Every
   rank groups them in its own way, but never so that a later step runs before an earlier one. */
#include "conformance/suite.h"
#include "support/clock.h"
#include "support/gpu.h"

enum { COMMS = 3, STREAMS = 2, ROUND = 100 };

struct mixture {
    int calls; /* that each rank makes, at least */
    size_t usual_bytes, rare_bytes;
};

struct program {
    const struct mixture *mixture;
    struct rank *world, *comms[COMMS];
    tutti_stream streams[STREAMS];
    int calls_made;
};

struct round {
    struct step {
        size_t comm;
        size_t first, count; /* this rank's calls, in that communicator's list */
    } steps[ROUND];
    struct call calls[COMMS][2 * ROUND];
    size_t counts[COMMS];
    struct batch *batches[COMMS];
};

/* Either every rank sends to the one a distance away, or a single rank does. */
static size_t draw_transfers(struct rank *rank, size_t max_bytes, struct call *calls) {
    const int distance = (int)random_below(&rank->shared_random, (size_t)rank->size);
    const bool everyone = random_one_in(&rank->shared_random, 2);
    const int to = (rank->index + distance) % rank->size;
    const int from = (rank->index + rank->size - distance) % rank->size;
    struct call call = call_random(rank, max_bytes);
    const int lone_sender = call.root;
    size_t count = 0;
    call.scaling = UNSCALED;
    for (call.collective = SEND; call.collective <= RECV; call.collective++) {
        call.root = call.collective == SEND ? to : from;
        if (everyone || lone_sender == (call.collective == SEND ? rank->index : from))
            calls[count++] = call;
    }
    return count;
}

static void draw_round(struct program *program, struct round *round) {
    uint64_t *random = &program->world->shared_random;
    size_t comm = 0;
    for (struct step *step = round->steps; step < round->steps + ROUND; step++) {
        const size_t max_bytes = random_one_in(random, 20) ? program->mixture->rare_bytes
                                                           : program->mixture->usual_bytes;
        comm = random_one_in(random, 3) ? random_below(random, COMMS) : comm;
        struct call *calls = round->calls[comm] + round->counts[comm];
        *step = (struct step){comm, round->counts[comm], 1};
        if (random_one_in(random, 4))
            step->count = draw_transfers(program->comms[comm], max_bytes, calls);
        else
            *calls = call_random(program->comms[comm], max_bytes);
        round->counts[comm] += step->count;
    }
}

static void issue_step(struct program *program, const struct round *round,
                       const struct step *step) {
    uint64_t *random = &program->world->own_random;
    if (step->count > 1)
        CHECK_OK(tutti_group_begin());
    for (size_t i = step->first; i < step->first + step->count; i++)
        CHECK_OK(batch_issue(round->batches[step->comm], i,
                             program->streams[random_below(random, STREAMS)]));
    if (step->count > 1)
        CHECK_OK(tutti_group_end());
    program->calls_made += (int)step->count;
}

/* A group starts each communicator's calls together, so it must not return to one that it left. */
static size_t draw_group_end(uint64_t *random, const struct round *round, size_t first) {
    const size_t most = random_one_in(random, 2) ? 1 : 2 + random_below(random, 12);
    unsigned left_comms = 0;
    size_t end = first + 1;
    for (; end < ROUND && end - first < most; end++) {
        if (round->steps[end].comm != round->steps[end - 1].comm)
            left_comms |= 1U << round->steps[end - 1].comm;
        if (left_comms >> round->steps[end].comm & 1)
            break;
    }
    return end;
}

static void issue_round(struct program *program, const struct round *round) {
    struct rank *world = program->world;
    const int late = (int)random_below(&world->shared_random, (size_t)world->size);
    /* NCCL needs peers to group their sends and receives alike. */
    uint64_t *grouping = options.on_nccl ? &world->shared_random : &world->own_random;
    for (size_t first = 0, end; first < ROUND; first = end) {
        end = draw_group_end(grouping, round, first);
        if (world->index == late && random_one_in(&world->own_random, 6))
            clock_sleep_ms(1);
        if (end - first > 1)
            CHECK_OK(tutti_group_begin());
        for (size_t i = first; i < end; i++)
            issue_step(program, round, &round->steps[i]);
        if (end - first > 1)
            CHECK_OK(tutti_group_end());
    }
}

static void run_round(struct program *program) {
    struct round round = {0};
    draw_round(program, &round);
    for (size_t i = 0; i < COMMS; i++)
        round.batches[i] = batch_create(program->comms[i], memory_plain(program->world->device),
                                        round.calls[i], round.counts[i]);
    issue_round(program, &round);
    for (size_t i = 0; i < COMMS; i++)
        batch_verify(round.batches[i]);
    for (size_t i = 0; i < COMMS; i++)
        batch_destroy(round.batches[i]);
}

static void run_program(struct rank *rank) {
    struct rank halves = rank_split(rank, rank->index % 2, -rank->index);
    struct rank thirds = rank_split(rank, rank->index / 3, 0);
    struct program program = {rank->data, rank, .comms = {rank, &halves, &thirds}};
    for (size_t i = 0; i < STREAMS && rank->device != TUTTI_HOST; i++)
        program.streams[i] = gpu_stream_create();
    while (rank_any(rank, program.calls_made < program.mixture->calls))
        run_round(&program);
    for (size_t i = 0; i < STREAMS && rank->device != TUTTI_HOST; i++)
        gpu_stream_destroy(program.streams[i]);
    rank_leave(&halves);
    rank_leave(&thirds);
}

static const struct mixture brief = {250, 8 << 10, 64 << 10}, full = {10000, 32 << 10, 4 << 20};

const struct test mixture_tests[] = {
    {"everything mixed, 250 calls", run_program, 5, OWN_PROCESSES,
     .settings = MIXED " CUSIM_SMS=20", .data = &brief},
    {"everything mixed, 10,000 calls", run_program, 4, LONG_ON_SIM | OWN_PROCESSES,
     .settings = "CUSIM_SMS=64", .data = &full},
    {0},
};
