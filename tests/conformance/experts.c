/* Dispatch, combine and the alltoallv with counts on the device, bit for bit. */
#include <string.h>

#include "conformance/suite.h"
#include "support/experts_case.h"
#include "support/threads.h"
#ifdef HAVE_CUDA
#include "support/graph.h"
#endif

#define SMALL_ROUNDS "TUTTI_CHUNK_SIZE=4K TUTTI_MAX_BLOCKS=2"

static struct experts_case draw(struct rank *rank, size_t most_bytes, bool is_bounded) {
    static const tutti_type types[] = {TUTTI_BF16, TUTTI_F32, TUTTI_F16, TUTTI_F8E4M3};
    uint64_t *random = &rank->shared_random;
    struct experts_case shape = {.type = types[random_below(random, LENGTH(types))]};
    const size_t width = 1 + random_below(random, random_one_in(random, 3) ? 2500 : 100);
    shape.width = random_one_in(random, 3) ? width : round_up(width, 16);
    shape.most_tokens = 1 + most_bytes / (shape.width * tutti_type_size(shape.type) + 256);
    shape.local_experts = 1 + random_below(random, 5);
    shape.choices = 1 + random_below(random, random_one_in(random, 4) ? TUTTI_MAX_CHOICES : 4);
    shape.alignment = random_one_in(random, 2) ? 1 : 1 + random_below(random, 8);
    shape.scales = shape.type == TUTTI_F8E4M3 ? 1 + random_below(random, 8) : 0;
    shape.is_skewed = random_one_in(random, 2);
    shape.is_bounded = random_one_in(random, 2) || is_bounded;
    shape.is_shifted = random_one_in(&rank->own_random, 4);
    shape.clears_unused = random_one_in(&rank->own_random, 2);
    shape.has_unit_weights = random_one_in(&rank->own_random, 4);
    return experts_case_create(rank, shape);
}

static void finish(struct experts_case *own) {
    experts_case_verify(own, ARRAY_ROWS, ARRAY_RECV_COUNTS);
    experts_case_destroy(own);
}

static void run(struct experts_case own) {
    experts_case_issue(&own, own.rank->stream);
    finish(&own);
}

static void random_calls(struct rank *rank) {
    for (int i = 0; i < (options.platform == PLATFORM_SIM && !options.long_run ? 1 : 10); i++)
        run(draw(rank, 10 << 10, false));
}

static struct experts_case small_case(struct rank *rank, size_t width) {
    return experts_case_create(rank, (struct experts_case){4, width, 2, 2, 1, .type = TUTTI_BF16,
                                                           .is_even = true, .is_bounded = true});
}

/* No tokens; more experts and tokens than a block has threads; and a plan that is used again. */
static void edges(struct rank *rank) {
    run(experts_case_create(rank, (struct experts_case){0, 8, 1, 1, 4, .type = TUTTI_F32}));
    struct experts_case own = experts_case_create(
        rank, (struct experts_case){520, 1, 260, 2, 2, 3, TUTTI_F16, .is_even = true});
    CHECK_OK(experts_case_dispatch(&own, false, rank->stream));
    experts_case_verify(&own, ARRAY_ROWS, ARRAY_ROW_CHOICES);
    memory_fill(&own.arrays[ARRAY_ROWS], own.expected[ARRAY_ROWS][0]);
    CHECK_OK(experts_case_dispatch(&own, true, rank->stream));
    experts_case_verify(&own, ARRAY_ROWS, ARRAY_ROW_CHOICES);
    experts_case_destroy(&own);
}

static size_t scratch_of(const struct rank *rank) {
    size_t on_gpu, on_host;
    CHECK_OK(tutti_comm_memory(rank->comm, &on_gpu, &on_host));
    return on_gpu + on_host;
}

/* Several rounds of the usual length, in the scratch of a small call. */
static void large_call(struct rank *rank) {
    run(small_case(rank, 8));
    const size_t scratch = scratch_of(rank);
    run(experts_case_create(rank, (struct experts_case){rank->device == TUTTI_HOST ? 80 : 700, 7168,
                                                        8, 4, 16, .type = TUTTI_BF16,
                                                        .is_even = true, .is_skewed = true}));
    CHECK(scratch > 0 && scratch_of(rank) == scratch);
}

/* Routed calls between other collectives, with a ring. */
struct program {
    struct experts_case own;
    struct batch *batch;
};

static struct program program_create(struct rank *rank) {
    struct call calls[] = {
        {SEND, 9001, TUTTI_F32, .root = (rank->index + 1) % rank->size},
        {RECV, 9001, TUTTI_F32, .root = (rank->index + rank->size - 1) % rank->size},
        {ALLTOALL, 100, .type = TUTTI_I32},
        {ALLGATHER, 3000, .type = TUTTI_U8}};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    return (struct program){draw(rank, 4 << 10, true), batch};
}

static void program_issue(const struct program *program, tutti_stream stream, bool is_one_group) {
    CHECK_OK(tutti_group_begin());
    CHECK_OK(batch_issue(program->batch, 0, stream));
    CHECK_OK(batch_issue(program->batch, 1, stream));
    if (!is_one_group)
        CHECK_OK(tutti_group_end());
    CHECK_OK(batch_issue(program->batch, 2, stream));
    experts_case_issue(&program->own, stream);
    CHECK_OK(batch_issue(program->batch, 3, stream));
    if (is_one_group)
        CHECK_OK(tutti_group_end());
}

static void program_finish(struct program *program) {
    batch_verify(program->batch);
    batch_destroy(program->batch);
    finish(&program->own);
}

/* On the host the calls are queued on a stream. */
static void grouped_differently(struct rank *rank) {
    tutti_device *host = NULL;
    tutti_stream stream = rank->stream;
    if (rank->device == TUTTI_HOST) {
        CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
        CHECK_OK(tutti_stream_create(host, &stream));
    }
    struct program program = program_create(rank);
    program_issue(&program, stream, rank->index % 2);
    program_finish(&program);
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
    if (rank->index == 0) {
        CHECK_OK(tutti_group_begin());
        for (int i = 0; i < rank->size; i++)
            program_issue(&all[i], all[i].own.rank->stream, true);
        CHECK_OK(tutti_group_end());
    }
    rank_barrier(rank);
    program_finish(&own);
    /* Ranks that share a GPU and a process must wait for their lengths, which a group cannot. */
    struct experts_case unbounded = small_case(rank, 8);
    unbounded.routing.max_tokens = 0;
    if (rank->device != TUTTI_HOST && rank_all_agree(rank, (uint64_t)rank->device)) {
        CHECK_OK(tutti_group_begin());
        CHECK_STATUS(experts_case_dispatch(&unbounded, false, rank->stream), TUTTI_ERR_USAGE);
        CHECK_ERROR_SAYS("set max_tokens");
        CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    }
    run(unbounded);
}

static void one_thread_drives_all(struct rank *rank) {
    threads_run(rank, 2, driven_rank);
}

#ifdef HAVE_CUDA
/* Each replay has other choices and other counts. */
static void replays(struct rank *rank) {
    struct program program = program_create(rank);
    begin_capture(rank->stream);
    program_issue(&program, rank->stream, rank->index % 2);
    CUgraphExec graph = end_capture(rank->stream);
    for (int replay = 0; replay < 2; replay++) {
        batch_load(program.batch);
        experts_case_load(&program.own);
        GPU(cuGraphLaunch(graph, rank->stream));
        experts_case_verify(&program.own, ARRAY_ROWS, ARRAY_RECV_COUNTS);
    }
    program_finish(&program);
    GPU(cuGraphExecDestroy(graph));
}
#endif

/* Rank r sends r + 1 elements to each. */
static void on_buffers(struct rank *rank) {
    enum { RANKS = 2, RECEIVED = 3 };
    const size_t lengths[RANKS] = {2, 4};
    const uint64_t own = (uint64_t)rank->index + 1, counts[RANKS] = {own, own};
    const uint64_t values[] = {10 * own, 10 * own + 1, 10 * own + 2, 10 * own + 3};
    const uint64_t expected[RANKS][RECEIVED] = {{10, 20, 21}, {11, 22, 23}};
    uint64_t got[RECEIVED];
    tutti_buffer *send, *recv, *sent, *received;
    CHECK_OK(tutti_buffer_create_variable(rank->comm, lengths, RANKS, TUTTI_U64, &send));
    CHECK_OK(tutti_buffer_create(rank->comm, RECEIVED, TUTTI_U64, &recv));
    CHECK_OK(tutti_buffer_create(rank->comm, RANKS, TUTTI_U64, &sent));
    CHECK_OK(tutti_buffer_create(rank->comm, RANKS, TUTTI_U64, &received));
    CHECK_OK(tutti_buffer_upload(send, rank->index, values, lengths[rank->index]));
    CHECK_OK(tutti_buffer_upload(sent, rank->index, counts, RANKS));
    CHECK_STATUS(tutti_buffer_alltoallv_device(rank->comm, send, recv, recv, received, 0, NULL),
                 TUTTI_ERR_LENGTH);
    CHECK_OK(tutti_buffer_alltoallv_device(rank->comm, send, sent, recv, received, 0, NULL));
    CHECK_OK(tutti_buffer_download(received, rank->index, got, RANKS));
    CHECK(got[0] == 1 && got[1] == 2);
    CHECK_OK(tutti_buffer_download(recv, rank->index, got, RECEIVED));
    CHECK(memcmp(got, expected[rank->index], sizeof got) == 0);
    tutti_buffer *all[] = {send, recv, sent, received};
    for (size_t i = 0; i < LENGTH(all); i++)
        tutti_buffer_destroy(all[i]);
}

enum flaw { RANGE, REPEAT, CAPACITY, PLAN, SENT, RECEIVED, WIDTH, EXPERTS, FLAWS };

static const char *const complaints[FLAWS] = {
    [RANGE] = "token 2 of rank 1 chose expert 4, which is outside",
    [REPEAT] = "token 2 of rank 1 chose expert 3 twice",
    [CAPACITY] = "rank 1 is sent 8 rows, but its capacity is 7",
    [PLAN] = "rank 1 passed a plan that no dispatch",
    [SENT] = "rank 1 sends 33 elements, but its capacity is 32",
    [RECEIVED] = "rank 1 is sent 33 elements, but its capacity is 32",
    [WIDTH] = "dispatch(rows of 7 x bf16, 2 of 4 experts, max_tokens 4)",
    [EXPERTS] = "dispatch(rows of 8 x bf16, 2 of 2 experts, max_tokens 4)"};

/* Rank 1 has the flaw. */
static void make_flawed_call(struct experts_case *own, enum flaw flaw) {
    const struct rank *rank = own->rank;
    const bool is_odd = rank->index == 1;
    const size_t at = experts_case_offset(own, ARRAY_EXPERTS);
    int64_t *experts = (int64_t *)(own->arrays[ARRAY_EXPERTS].image + at);
    uint64_t *counts = (uint64_t *)(own->arrays[ARRAY_SEND_COUNTS].image + at);
    for (size_t i = 0; i < own->routing.tokens * own->choices; i++)
        experts[i] = i % 2 ? 3 : 0;
    experts[4] = is_odd && flaw == RANGE ? 4 : is_odd && flaw == REPEAT ? 3 : 0;
    counts[0] = is_odd && flaw == SENT ? 1 : 0;
    counts[1] = is_odd ? 32 : flaw == RECEIVED;
    memory_upload(&own->arrays[ARRAY_EXPERTS]);
    memory_upload(&own->arrays[ARRAY_SEND_COUNTS]);
    own->routing.capacity = is_odd && flaw == CAPACITY ? 7 : 8;
    own->width -= is_odd && flaw == WIDTH;
    own->routing.num_experts /= is_odd && flaw == EXPERTS ? 2 : 1;
    own->most_tokens /= 2; /* which makes the alltoallv's capacity 32 */
    if (flaw == SENT || flaw == RECEIVED) {
        experts_case_alltoallv(own, rank->stream);
        return;
    }
    experts_case_dispatch(own, false, rank->stream);
    own->routing.capacity += is_odd;
    if (flaw == PLAN)
        experts_case_combine(own, rank->stream);
}

/* The barrier is for a rank that has been given all that it needs. */
static void bad_input(struct rank *rank) {
    for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
        if (options.platform == PLATFORM_SIM && !options.long_run && flaw != REPEAT &&
            flaw != RECEIVED)
            continue;
        rank_join(rank);
        struct experts_case own = small_case(rank, 8);
        make_flawed_call(&own, flaw);
        tutti_barrier(rank->comm, rank->stream);
        CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_MISMATCH);
        CHECK_ERROR_SAYS("%s", complaints[flaw]);
        rank_barrier(rank);
        rank_leave(rank);
        const enum experts_array output = flaw == RECEIVED ? ARRAY_RECV : ARRAY_ROWS;
        const struct memory *memory = &own.arrays[output];
        memory_download(memory);
        if (flaw != PLAN && flaw < WIDTH && rank->index == 1)
            CHECK(memory_first_other(memory->image, memory->bytes, own.expected[output][0]) ==
                  memory->bytes);
        experts_case_destroy(&own);
    }
}

#define CHECK_REFUSED(status, words, change)                                                       \
    (odd = own, change, CHECK_STATUS(experts_case_dispatch(&odd, false, NULL), status),            \
     CHECK_ERROR_SAYS(words))

static void bad_arguments(struct rank *rank) {
    struct experts_case own = small_case(rank, 8), odd;
    const tutti_status length = TUTTI_ERR_LENGTH, argument = TUTTI_ERR_ARGUMENT;
    CHECK_REFUSED(length, "5 experts do not make 2 equal runs", odd.routing.num_experts = 5);
    CHECK_REFUSED(length, "choices is 33; it must be from 1 to 32", odd.routing.choices = 33);
    CHECK_REFUSED(length, "tokens is 4; it must be from 0 to 3", odd.routing.max_tokens = 3);
    CHECK_REFUSED(length, "alignment is 0", odd.routing.alignment = 0);
    CHECK_REFUSED(length, "width is 0", odd.width = 0);
    CHECK_REFUSED(argument, "TUTTI_ROUTING_INIT", odd.routing.size = 0);
    CHECK_REFUSED(argument, "plan is NULL", odd.routing.plan = NULL);
    CHECK_REFUSED(argument, "overlap", odd.arrays[ARRAY_ROWS] = odd.arrays[ARRAY_X]);
    odd.type = TUTTI_I16;
    CHECK_STATUS(experts_case_combine(&odd, NULL), argument);
    CHECK_ERROR_SAYS("type is i16; it must be f32, f16 or bf16");
    run(own);
}

const struct test experts_tests[] = {
    {"experts: random calls", random_calls, .ranks = EACH_SIZE},
    {"experts: random calls in small rounds", random_calls, RANDOM_SIZE, LIGHT,
     .settings = SMALL_ROUNDS},
    {"experts: edges", edges, 2, .flags = LONG_ON_SIM},
    {"experts: a large call", large_call, 2, .flags = LONG_ON_SIM},
    {"experts: ranks group differently", grouped_differently, 3, LONG_ON_SIM,
     .settings = SMALL_ROUNDS},
#ifdef HAVE_CUDA
    {"experts: graph replays", replays, 2, GPU_ONLY | CAPTURES | OWN_COMM,
     .settings = SMALL_ROUNDS},
#endif
    {"experts: one thread drives all ranks", one_thread_drives_all, 1,
     NO_COMM | OWN_PROCESSES | BEYOND_NCCL | LONG_ON_SIM, .settings = INDEPENDENT_STREAMS},
    {"experts: on buffers", on_buffers, 2, .flags = LONG_ON_SIM},
    {"experts: bad input", bad_input, 2, NO_COMM, .settings = SMALL_ROUNDS},
    {"experts: bad arguments", bad_arguments, 2, .flags = HOST_ONLY},
    {0},
};
