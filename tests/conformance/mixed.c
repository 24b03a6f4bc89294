/* The mixed calls, bit for bit against the reference. */
#include <math.h>
#include <string.h>

#include "conformance/mixed_case.h"
#include "conformance/suite.h"
#include "support/threads.h"
#ifdef HAVE_CUDA
#include "support/graph.h"
#endif

#define SMALL_PIECES "TUTTI_CHUNK_SIZE=4K TUTTI_MAX_BLOCKS=2"

static const tutti_type types[] = {TUTTI_F32, TUTTI_BF16, TUTTI_F16};
enum { FORMS = MIXED_KINDS * 3 * 3 * 3 };

static struct mixed_case create(struct rank *rank, size_t form, size_t count) {
    struct mixed_case mixed = {(enum mixed_kind)(form % 3),
                               count,
                               types[form / 3 % 3],
                               types[form / 9 % 3],
                               random_one_in(&rank->shared_random, 2) ? TUTTI_SUM : TUTTI_AVG,
                               (tutti_wire)(form / 27),
                               .in_place = random_one_in(&rank->own_random, 2),
                               .is_skewed = random_one_in(&rank->own_random, 3)};
    mixed.is_extreme = !random_one_in(&rank->shared_random, 3);
    /* That is the plain call, whose sums this transport may order as it likes. */
    if (options.arithmetic != EXACT && mixed.wire == TUTTI_WIRE_EXACT &&
        mixed.send_type == mixed.recv_type)
        mixed.wire = TUTTI_WIRE_INT8;
    return mixed_case_create(rank, mixed);
}

static struct mixed_case draw(struct rank *rank, size_t most) {
    const size_t form = random_below(&rank->shared_random, FORMS);
    return create(rank, form, call_random_count(&rank->shared_random, most));
}

static void run(struct mixed_case mixed) {
    CHECK_OK(mixed_case_issue(&mixed, mixed.rank->stream));
    mixed_case_verify(&mixed);
    mixed_case_destroy(&mixed);
}

/* Long enough for each kind of extreme. */
static void every_form(struct rank *rank) {
    for (size_t form = 0; form < FORMS; form++)
        run(create(rank, form, 2100 + random_below(&rank->shared_random, 300)));
}

static void random_calls(struct rank *rank) {
    for (int i = 0; i < (options.platform == PLATFORM_SIM ? 4 : 12); i++)
        run(draw(rank, 6000));
}

static void edges(struct rank *rank) {
    const size_t counts[] = {0, 1, 127, 128, 129, 128 * (size_t)rank->size + 1};
    for (size_t i = 0; i < MIXED_KINDS * LENGTH(counts); i++)
        run(create(rank, 2 * FORMS / 3 + i, counts[i / MIXED_KINDS]));
}

/* Two pieces of the usual length. */
static void large_call(struct rank *rank) {
    run(mixed_case_create(
        rank, (struct mixed_case){MIXED_ALLREDUCE, rank->device == TUTTI_HOST ? 600001 : 9000001,
                                  TUTTI_BF16, TUTTI_F32, TUTTI_AVG, .wire = TUTTI_WIRE_EXACT}));
}

static void error_of_blocks(struct rank *rank) {
    struct mixed_case sums[2];
    for (int i = 0; i < 2; i++) {
        rank->shared_random = options.seed;
        sums[i] = mixed_case_create(
            rank, (struct mixed_case){MIXED_ALLREDUCE, 1 << 14, TUTTI_F32, TUTTI_F32, TUTTI_SUM,
                                      .wire = i ? TUTTI_WIRE_INT8 : TUTTI_WIRE_EXACT});
    }
    CHECK_OK(mixed_case_issue(&sums[1], rank->stream));
    mixed_case_verify(&sums[1]);
    const float *exact = (const float *)(sums[0].expected + sums[0].recv_at),
                *got = (const float *)(sums[1].memory.image + sums[1].recv_at);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < sums[0].count; i++) {
        errors += pow(got[i] - exact[i], 2);
        squares += pow(exact[i], 2);
    }
    const double error = sqrt(errors / squares);
    CHECK_THAT(error > 0 && error < 0.012, "the relative error is %g", error);
    for (int i = 0; i < 2; i++)
        mixed_case_destroy(&sums[i]);
}

enum { CASES = 3 };

/* Mixed calls between other collectives, with a ring. */
struct program {
    struct rank *rank;
    struct mixed_case cases[CASES];
    struct batch *batch;
};

enum grouping { ONE_GROUP, RING_FIRST, RING_LAST };

static struct program program_create(struct rank *rank) {
    struct program program = {.rank = rank};
    struct call calls[2 + CASES] = {
        {SEND, 9001, TUTTI_F32, .root = (rank->index + 1) % rank->size},
        {RECV, 9001, TUTTI_F32, .root = (rank->index + rank->size - 1) % rank->size}};
    for (size_t i = 0; i < CASES; i++) {
        calls[2 + i] = call_random(rank, 8 << 10);
        program.cases[i] = i == 0 ? create(rank, 2 * FORMS / 3, 5000) : draw(rank, 2000);
    }
    program.batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    return program;
}

static void issue_ring(const struct program *program, tutti_stream stream) {
    CHECK_OK(tutti_group_begin());
    CHECK_OK(batch_issue(program->batch, 0, stream));
    CHECK_OK(batch_issue(program->batch, 1, stream));
    CHECK_OK(tutti_group_end());
}

static void program_issue(const struct program *program, tutti_stream stream,
                          enum grouping grouping) {
    if (grouping == ONE_GROUP)
        CHECK_OK(tutti_group_begin());
    if (grouping == RING_FIRST)
        issue_ring(program, stream);
    for (size_t i = 0; i < CASES; i++) {
        CHECK_OK(mixed_case_issue(&program->cases[i], stream));
        CHECK_OK(batch_issue(program->batch, 2 + i, stream));
    }
    if (grouping != RING_FIRST)
        issue_ring(program, stream);
    if (grouping == ONE_GROUP)
        CHECK_OK(tutti_group_end());
}

static void program_finish(struct program *program) {
    batch_verify(program->batch);
    batch_destroy(program->batch);
    for (int i = 0; i < CASES; i++) {
        mixed_case_verify(&program->cases[i]);
        mixed_case_destroy(&program->cases[i]);
    }
}

/* A group's sends and receives must move beside all phases. On the host, the second turn is queued
   on a stream. */
static void grouped_differently(struct rank *rank) {
    tutti_device *host = NULL;
    tutti_stream stream = rank->stream;
    for (enum grouping grouping = RING_FIRST; grouping <= RING_LAST; grouping++) {
        struct program program = program_create(rank);
        if (rank->device == TUTTI_HOST && grouping == RING_LAST) {
            CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
            CHECK_OK(tutti_stream_create(host, &stream));
        }
        program_issue(&program, stream, rank->index % 2 ? grouping : ONE_GROUP);
        program_finish(&program);
    }
    if (host) {
        tutti_stream_destroy(host, stream);
        tutti_device_close(host);
    }
}

/* Rank 0's thread makes every rank's calls. */
static void driven_rank(struct rank *rank) {
    struct program all[TUTTI_MAX_NODE_RANKS];
    rank_join(rank);
    struct program own = program_create(rank);
    rank_allgather(rank, &own, all, sizeof own);
    if (rank->index == 0 && rank->device != TUTTI_HOST && rank->device == all[1].rank->device) {
        CHECK_OK(tutti_group_begin());
        CHECK_OK(mixed_case_issue(all[0].cases, rank->stream));
        CHECK_STATUS(mixed_case_issue(all[1].cases, rank->stream), TUTTI_ERR_USAGE);
        CHECK_ERROR_SAYS("each need their own");
        CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    }
    if (rank->index == 0) {
        CHECK_OK(tutti_group_begin());
        for (int i = 0; i < rank->size; i++)
            program_issue(&all[i], all[i].rank->stream, ONE_GROUP);
        CHECK_OK(tutti_group_end());
    }
    rank_barrier(rank);
    program_finish(&own);
}

static void one_thread_drives_all(struct rank *rank) {
    threads_run(rank, 3, driven_rank);
}

#ifdef HAVE_CUDA
/* The communicator's first mixed call is captured, and others come between the replays. */
static void replays(struct rank *rank) {
    struct program program = program_create(rank);
    begin_capture(rank->stream);
    program_issue(&program, rank->stream, rank->index % 2 ? RING_FIRST : ONE_GROUP);
    CUgraphExec graph = end_capture(rank->stream);
    for (int replay = 0; replay < 2; replay++) {
        batch_load(program.batch);
        for (int i = 0; i < CASES; i++)
            mixed_case_load(&program.cases[i]);
        struct mixed_case between = draw(rank, 2000);
        GPU(cuGraphLaunch(graph, rank->stream));
        run(between);
        for (int i = 0; i < CASES; i++)
            mixed_case_verify(&program.cases[i]);
    }
    program_finish(&program);
    GPU(cuGraphExecDestroy(graph));
}
#endif

/* The two calls send the same bytes. They follow one with two phases. */
static void calls_differ(struct rank *rank) {
    run(create(rank, 2 * FORMS / 3, 300));
    struct mixed_case mixed =
        mixed_case_create(rank, (struct mixed_case){MIXED_ALLREDUCE, 300, TUTTI_F32,
                                                    rank->index == 1 ? TUTTI_BF16 : TUTTI_F32,
                                                    TUTTI_AVG, .wire = TUTTI_WIRE_INT8});
    mixed_case_issue(&mixed, rank->stream);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("call 3: ");
    CHECK_ERROR_SAYS("allreduce_mixed(300 x f32 to bf16, wire int8, avg)");
    CHECK_ERROR_SAYS("allreduce_mixed(300 x f32 to f32, wire int8, avg)");
    rank_barrier(rank);
    rank_leave(rank);
    mixed_case_destroy(&mixed);
}

#define CHECK_REFUSED(status, words, ...)                                                          \
    (CHECK_STATUS(tutti_allreduce_mixed(rank->comm, __VA_ARGS__, NULL), status),                   \
     CHECK_ERROR_SAYS(words))

static void bad_arguments(struct rank *rank) {
    const tutti_type f32 = TUTTI_F32;
    const tutti_wire int8 = TUTTI_WIRE_INT8;
    const tutti_status bad = TUTTI_ERR_ARGUMENT;
    float in[8] = {0}, out[8];
    CHECK_REFUSED(bad, "send_type is f64; it must", in, out, 1, TUTTI_F64, f32, TUTTI_SUM, int8);
    CHECK_REFUSED(bad, "recv_type 99 is not", in, out, 1, f32, (tutti_type)99, TUTTI_SUM, int8);
    CHECK_REFUSED(bad, "op is max; it must be sum or avg", in, out, 1, f32, f32, TUTTI_MAX, int8);
    CHECK_REFUSED(bad, "wire 3 is not", in, out, 1, f32, f32, TUTTI_SUM, (tutti_wire)3);
    CHECK_REFUSED(bad, "recv is NULL", in, NULL, 1, f32, f32, TUTTI_SUM, int8);
    CHECK_REFUSED(bad, "not aligned", (char *)in + 2, out, 1, f32, f32, TUTTI_SUM, int8);
    CHECK_REFUSED(bad, "not in the in-place form", in, in + 1, 4, f32, f32, TUTTI_SUM, int8);
    CHECK_REFUSED(bad, "types of two sizes", in, in, 4, f32, TUTTI_BF16, TUTTI_SUM, int8);
    CHECK_REFUSED(TUTTI_ERR_LENGTH, "overflows", in, out, SIZE_MAX / 2, f32, f32, TUTTI_SUM, int8);
    run(draw(rank, 500));
}

const struct test mixed_tests[] = {
    {"wire: every form", every_form, .ranks = 2},
    {"wire: every form, portable", every_form, 2, HOST_ONLY, .settings = "TUTTI_SIMD=portable"},
    {"wire: every form, AVX2", every_form, 2, HOST_ONLY, .settings = "TUTTI_SIMD=avx2"},
    {"wire: random calls", random_calls, .flags = LIGHT},
    {"wire: random calls in pieces", random_calls, RANDOM_SIZE, .settings = SMALL_PIECES},
    {"wire: edges", edges, .ranks = 3},
    {"wire: a large call", large_call, 2, .flags = LONG_ON_SIM},
    {"wire: the error of 8-bit blocks", error_of_blocks, 8, .flags = HOST_ONLY},
    {"wire: ranks group differently", grouped_differently, 3, .settings = SMALL_PIECES},
#ifdef HAVE_CUDA
    {"wire: graph replays", replays, 3, .flags = GPU_ONLY | CAPTURES | OWN_COMM},
#endif
    {"wire: one thread drives all ranks", one_thread_drives_all, 1,
     NO_COMM | OWN_PROCESSES | BEYOND_NCCL, .settings = INDEPENDENT_STREAMS},
    {"wire: the calls differ", calls_differ, 3, .flags = OWN_COMM},
    {"wire: bad arguments", bad_arguments, 2, .flags = HOST_ONLY},
    {0},
};
