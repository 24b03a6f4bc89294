/* tutti_allreduce_rms_norm, bit for bit against the reference. */
#include <string.h>

#include "conformance/norm_case.h"
#include "conformance/suite.h"
#include "support/gpu.h"
#include "support/threads.h"
#ifdef HAVE_CUDA
#include "support/graph.h"
#endif

static const tutti_type norm_types[] = {TUTTI_BF16, TUTTI_F16, TUTTI_F32};

static void run(struct norm_case norm) {
    norm_case_load(&norm, random_next(&norm.rank->shared_random));
    norm_case_issue(&norm, norm.rank->stream);
    norm_case_verify(&norm);
    norm_case_destroy(&norm);
}

/* Half of the widths are whole packs, which have kernels of their own. */
static struct norm_case draw(struct rank *rank, size_t most) {
    uint64_t *random = &rank->shared_random;
    size_t width = 1 + call_random_count(random, most < 20000 ? most : 20000);
    width = random_one_in(random, 2) ? round_up(width, 8) : width;
    size_t rows = 1 + call_random_count(random, most / width + 1);
    tutti_type type = norm_types[random_below(random, LENGTH(norm_types))];
    return norm_case_random(rank, type, rows, width, random_one_in(random, 4),
                            random_one_in(&rank->own_random, 3));
}

static size_t most_elements(void) {
    return options.platform == PLATFORM_SIM ? 30000 : 300000;
}

static void random_shapes(struct rank *rank) {
    for (int i = 0; i < (options.light ? 4 : options.platform == PLATFORM_SIM ? 10 : 30); i++)
        run(draw(rank, most_elements()));
}

/* The widths of common models, and those around what a block holds. */
static void edges(struct rank *rank) {
    static const size_t shapes[][2] = {{0, 8},    {1, 1},     {70, 3},    {3, 2880},
                                       {1, 4096}, {5, 5120},  {2, 7168},  {2, 8192},
                                       {1, 8193}, {2, 16384}, {2, 16392}, {1, 90001}};
    for (size_t i = 0; i < LENGTH(shapes); i++)
        run(norm_case_random(rank, norm_types[(i + (size_t)rank->size) % 3], shapes[i][0],
                             shapes[i][1], false, i % 2));
    for (size_t i = 0; i < LENGTH(norm_types); i++)
        run(norm_case_random(rank, norm_types[i], 14, 264, true, false));
}

/* Enough rows to reach each kernel of a whole GPU. */
static void model_shapes(struct rank *rank) {
    static const size_t widths[] = {2880, 4096, 5120, 7168}, rows[] = {1, 12, 30, 60, 250};
    for (size_t i = 0; i < LENGTH(rows) * LENGTH(norm_types); i++)
        run(norm_case_random(rank, norm_types[i % 3], rows[i / 3], widths[(i + i / 3) % 4],
                             i % 4 == 3, false));
}

/* With three channels, these reach every tiling and algorithm: first in a lone kernel, and then
   with rank 0 in a batch kernel, since its buffers are misaligned. */
static void every_kernel(struct rank *rank) {
    static const size_t shapes[][2] = {{1, 720},  {1, 7168}, {2, 4096},  {3, 4096}, {5, 2880},
                                       {6, 7168}, {21, 512}, {24, 1024}, {40, 5120}};
    for (size_t i = 0; i < 2 * LENGTH(shapes); i++) {
        const tutti_type type = norm_types[(i / 2 + (size_t)rank->size) % 3];
        const size_t width = shapes[i / 2][1] * 2 / tutti_type_size(type);
        run(norm_case_random(rank, type, shapes[i / 2][0], width, i % 5 == 4,
                             i % 2 && rank->index == 0));
    }
}

/* One seed gives the same first rows whatever their number. Every algorithm has its turn. */
static void rows_ignore_the_batch(struct rank *rank) {
    const size_t width = *(const size_t *)rank->data;
    unsigned char first[2 * 4096];
    for (size_t rows = 1; rows <= 4096; rows *= 4) {
        struct norm_case norm = norm_case_plain(rank, TUTTI_BF16, rows, width);
        norm_case_load(&norm, options.seed);
        norm_case_issue(&norm, rank->stream);
        norm_case_verify(&norm);
        if (rows == 1)
            memcpy(first, norm.memory.image + norm.offsets[OUT], 2 * width);
        CHECK(memcmp(first, norm.memory.image + norm.offsets[OUT], 2 * width) == 0);
        norm_case_destroy(&norm);
    }
}

enum { NORMS = 3 };

/* Norms between other collectives, after a ring. */
struct program {
    struct rank *rank;
    struct norm_case norms[NORMS];
    struct batch *batch;
};

static struct program program_create(struct rank *rank) {
    struct program program = {.rank = rank};
    struct call calls[2 + NORMS] = {
        {SEND, 9001, TUTTI_F32, .root = (rank->index + 1) % rank->size},
        {RECV, 9001, TUTTI_F32, .root = (rank->index + rank->size - 1) % rank->size}};
    for (int i = 0; i < NORMS; i++) {
        calls[2 + i] = call_random(rank, 8 << 10);
        program.norms[i] = draw(rank, most_elements());
        norm_case_load(&program.norms[i], random_next(&rank->shared_random));
    }
    program.batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    return program;
}

/* The ring is always a group. */
static void program_issue(const struct program *program, tutti_stream stream, bool is_one_group) {
    CHECK_OK(tutti_group_begin());
    CHECK_OK(batch_issue(program->batch, 0, stream));
    CHECK_OK(batch_issue(program->batch, 1, stream));
    if (!is_one_group)
        CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < NORMS; i++) {
        norm_case_issue(&program->norms[i], stream);
        CHECK_OK(batch_issue(program->batch, 2 + i, stream));
    }
    if (is_one_group)
        CHECK_OK(tutti_group_end());
}

static void program_finish(struct program *program) {
    batch_verify(program->batch);
    batch_destroy(program->batch);
    for (int i = 0; i < NORMS; i++) {
        norm_case_verify(&program->norms[i]);
        norm_case_destroy(&program->norms[i]);
    }
}

/* On the host it is queued on a stream, and so outlives the caller's options. */
static void grouped_differently(struct rank *rank) {
    struct program program = program_create(rank);
    tutti_device *host = NULL;
    tutti_stream stream = rank->stream;
    if (rank->device == TUTTI_HOST) {
        CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
        CHECK_OK(tutti_stream_create(host, &stream));
    }
    program_issue(&program, stream, rank->index % 2 == 0);
    program_finish(&program);
    if (host) {
        tutti_stream_destroy(host, stream);
        tutti_device_close(host);
    }
}

/* In one group, a broadcast brings the residual, and another takes the result. */
static void dependent_calls(struct rank *rank) {
    for (size_t rows = 2; rows <= 32; rows *= 16) {
        struct norm_case norm = norm_case_plain(rank, TUTTI_BF16, rows, 1024);
        const size_t bytes = rows * 1024 * 2, *at = norm.offsets;
        unsigned char *memory = norm.memory.address;
        struct memory copies = memory_create(memory_plain(rank->device), 2 * bytes);
        norm_case_load(&norm, rows);
        memcpy(copies.image, norm.memory.image + at[RESIDUAL], bytes);
        memory_upload(&copies);
        memset(norm.memory.image + at[RESIDUAL], 0, bytes);
        memory_upload(&norm.memory);

        CHECK_OK(tutti_group_begin());
        for (int root = 0; root < rank->size; root++)
            CHECK_OK(tutti_broadcast(rank->comm, copies.address,
                                     root == rank->index ? memory + at[RESIDUAL]
                                                         : copies.address + bytes,
                                     bytes, TUTTI_U8, root, rank->stream));
        norm_case_issue(&norm, rank->stream);
        CHECK_OK(tutti_broadcast(rank->comm, memory + at[NEW_RESIDUAL], copies.address, bytes,
                                 TUTTI_U8, 0, rank->stream));
        CHECK_OK(tutti_group_end());
        norm_case_verify(&norm);
        memory_download(&copies);
        CHECK(rank->index != 0 ||
              memcmp(copies.image, norm.expected + at[NEW_RESIDUAL], bytes) == 0);
        memory_destroy(&copies);
        norm_case_destroy(&norm);
    }
}

/* Rank 0's thread makes every rank's calls. */
static void driven_rank(struct rank *rank) {
    struct program all[TUTTI_MAX_NODE_RANKS];
    rank_join(rank);
    struct program own = program_create(rank);
    rank_allgather(rank, &own, all, sizeof own);
    if (rank->index == 0) {
        CHECK_OK(tutti_group_begin());
        for (int i = 0; i < rank->size; i++)
            program_issue(&all[i], all[i].rank->stream, true);
        CHECK_OK(tutti_group_end());
    }
    rank_barrier(rank);
    program_finish(&own);
}

static void one_thread_drives_all(struct rank *rank) {
    threads_run(rank, 3, driven_rank);
}

#ifdef HAVE_CUDA
static void replays(struct rank *rank) {
    struct program program = program_create(rank);
    begin_capture(rank->stream);
    program_issue(&program, rank->stream, rank->index % 2);
    CUgraphExec graph = end_capture(rank->stream);
    for (int replay = 0; replay < 3; replay++) {
        batch_load(program.batch);
        for (int i = 0; i < NORMS; i++)
            norm_case_load(&program.norms[i], random_next(&rank->shared_random));
        GPU(cuGraphLaunch(graph, rank->stream));
        for (int i = 0; i < NORMS; i++)
            norm_case_verify(&program.norms[i]);
    }
    program_finish(&program);
    GPU(cuGraphExecDestroy(graph));
}
#endif

static const size_t narrow = 40, wide = 4096;

const struct test norm_tests[] = {
    {"norm: random shapes", random_shapes, .flags = LIGHT},
    {"norm: edges", edges, .ranks = RANDOM_SIZE},
    {"norm: model shapes", model_shapes, .flags = GPU_ONLY | LONG_ON_SIM},
    {"norm: ranks group differently", grouped_differently, .flags = LIGHT},
    {"norm: dependent calls in a group", dependent_calls, .ranks = 2},
    {"norm: narrow rows ignore the batch", rows_ignore_the_batch, 3, .data = &narrow},
    {"norm: wide rows ignore the batch", rows_ignore_the_batch, 2, LONG, .data = &wide},
#ifdef HAVE_CUDA
    {"norm: graph replays", replays, 3, .flags = GPU_ONLY | CAPTURES},
#endif
    {"norm: every kernel", every_kernel, .settings = "TUTTI_MAX_BLOCKS=3", .flags = GPU_ONLY},
    {"norm: random shapes, mixed", random_shapes, .settings = MIXED},
    {"norm: one thread drives all ranks", one_thread_drives_all, 1,
     NO_COMM | OWN_PROCESSES | BEYOND_NCCL, .settings = INDEPENDENT_STREAMS},
    {0},
};
