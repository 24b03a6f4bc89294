/* Counts and addresses at the edges. */
#include "conformance/suite.h"

/* As call_of, but `count` is the share. */
static struct call share_of(struct rank *rank, size_t index, size_t count, tutti_type type) {
    struct call call = call_of(rank, index, count, type);
    call.count = count;
    return call;
}

/* A batch passes NULL for an empty buffer. */
static void count_of_zero(struct rank *rank) {
    struct call calls[3 * COLLECTIVE_COUNT];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = call_of(rank, i / 3, i % 3 == 2 ? 33 : 0, TUTTI_F32);
    batch_run(rank, calls, LENGTH(calls));

    struct memory memory = memory_create(memory_plain(rank->device), 512);
    memory_fill(&memory, 7);
    for (size_t i = 0; i < COLLECTIVE_COUNT; i++) {
        const struct call call = call_of(rank, i, 0, TUTTI_F32);
        CHECK_OK(call_issue(&call, rank, memory.address, memory.address + 256, rank->stream));
    }
    CHECK_OK(tutti_comm_wait(rank->comm));
    memory_download(&memory);
    CHECK(memory_first_other(memory.image, memory.bytes, 7) == memory.bytes);
    memory_destroy(&memory);
}

static void fewer_elements_than_ranks(struct rank *rank) {
    for (size_t count = 1; count <= (size_t)rank->size + 1; count++) {
        struct call calls[2 * COLLECTIVE_COUNT];
        for (size_t i = 0; i < LENGTH(calls); i++)
            calls[i] = share_of(rank, i, count, i < COLLECTIVE_COUNT ? TUTTI_U8 : TUTTI_F64);
        batch_run(rank, calls, LENGTH(calls));
    }
}

/* Slots, chunks and the limits between algorithms are powers of two. Past the small ones the
   collectives take turns, to save time. */
static void next_to_powers_of_two(struct rank *rank) {
    for (size_t power = 4; power <= 1 << 20; power *= 2) {
        struct call calls[3 * COLLECTIVE_COUNT];
        const size_t first = random_below(&rank->shared_random, COLLECTIVE_COUNT);
        const size_t count = power <= 512 ? LENGTH(calls) : power <= 1 << 16 ? 15 : 3;
        for (size_t i = 0; i < count; i++)
            calls[i] = share_of(rank, first + i, power - 1 + i % 3, TUTTI_U8);
        batch_run(rank, calls, count);
    }
}

/* Each way to reduce on the host, back to back, so that each finds the pair buffers as another left
   them. */
static void reductions_of_every_way(struct rank *rank) {
    static const size_t counts[] = {28, 29, 511, 512, 2049, 4097, 65537, 3, 600001};
    struct call calls[3 * LENGTH(counts)];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const size_t round = i / LENGTH(counts);
        calls[i] =
            call_of(rank, round == 1 ? REDUCE : ALLREDUCE, counts[i % LENGTH(counts)], TUTTI_I16);
        calls[i].in_place = round == 2 && rank->index == 0;
        calls[i].recv_skew = round + 5 * (size_t)rank->index;
    }
    batch_run(rank, calls, LENGTH(calls));
}

static void in_place_and_out_of_place(struct rank *rank) {
    struct call calls[4 * COLLECTIVE_COUNT];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, i / 4, i & 1 ? 75 : *(const size_t *)rank->data, TUTTI_F32);
        calls[i].in_place = i & 2;
    }
    batch_run(rank, calls, LENGTH(calls));
}

/* The first rank sends nothing and the last receives nothing. In the other variable forms the
   first row serves, so every length is zero, and then the second, so the last share is empty. */
static void empty_shares(struct rank *rank) {
    const size_t ranks = (size_t)rank->size;
    size_t lengths[(TUTTI_MAX_NODE_RANKS + 1) * TUTTI_MAX_NODE_RANKS] = {0};
    struct call calls[2 * (ALLTOALLV - GATHERV + 1)];
    for (size_t i = ranks; i < ranks * ranks; i++)
        lengths[i] = i % ranks == ranks - 1 ? 0 : 1 + random_below(&rank->shared_random, 3000);
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, GATHERV + i / 2, 3000 * ranks, TUTTI_I32);
        calls[i].lengths = lengths + i % 2 * ranks;
        call_scatter(&calls[i], rank);
    }
    batch_run(rank, calls, LENGTH(calls));
}

static void every_root(struct rank *rank) {
    for (int root = 0; root < rank->size; root++) {
        struct call calls[4 * COLLECTIVE_COUNT];
        size_t count = 0;
        for (size_t i = 0; i < LENGTH(calls); i++) {
            calls[count] = call_of(rank, i / 4, i & 1 ? 9 : 40001, TUTTI_I16);
            calls[count].root = root;
            calls[count].in_place = i & 2;
            count += collective_is_rooted(calls[count].collective);
        }
        batch_run(rank, calls, count);
    }
}

static void different_misalignments(struct rank *rank) {
    static const tutti_type types[] = {TUTTI_U8, TUTTI_BF16, TUTTI_F32, TUTTI_I64};
    struct call calls[2 * COLLECTIVE_COUNT * LENGTH(types)];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, i, i < LENGTH(calls) / 2 ? 53 : 70001,
                           types[i / COLLECTIVE_COUNT % LENGTH(types)]);
        calls[i].send_skew = (size_t)rank->index + 1;
        calls[i].recv_skew = 3 * (size_t)rank->index + i;
    }
    batch_run(rank, calls, LENGTH(calls));
}

static void ending_at_a_guard_page(struct rank *rank) {
    static const size_t counts[] = {1, 67, 600001};
    for (size_t i = 0; i < COLLECTIVE_COUNT * LENGTH(counts); i++) {
        const struct call call =
            call_of(rank, i, counts[i / COLLECTIVE_COUNT], i & 1 ? TUTTI_U8 : TUTTI_F32);
        batch_finish(batch_create(rank, memory_fenced(rank->device), &call, 1));
    }
}

/* On a GPU, aligned sums of these types have loops of their own for 2, up to 4 and up to 8 ranks. A
   group runs them in another kernel. */
static void sums_of_whole_runs(struct rank *rank) {
    static const tutti_type types[] = {TUTTI_F32, TUTTI_F16, TUTTI_BF16};
    static const enum collective_id kinds[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER};
    struct call calls[LENGTH(types) * LENGTH(kinds)];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] =
            (struct call){kinds[i / 3],           (i < 6 ? (size_t)rank->size : 1) * 1024 + 8,
                          types[i % 3],           i & 1 ? TUTTI_AVG : TUTTI_SUM,
                          .root = rank->size - 1, .in_place = i & 2};
    batch_run(rank, calls, LENGTH(calls));
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    CHECK_OK(tutti_group_begin());
    batch_issue_all(batch, rank->stream);
    CHECK_OK(tutti_group_end());
    batch_verify(batch);
    batch_destroy(batch);
}

/* On a GPU, these sizes take every algorithm on packets, with pieces that are whole, short and
   empty. Aligned sums have kernels of their own. */
static void medium_allreduces(struct rank *rank) {
    struct call calls[24];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const size_t bytes = (size_t)(12 + i % 3 * 3) << (10 + i / 6);
        calls[i] = (struct call){ALLREDUCE, bytes / 2 + (i % 2 ? 3 : 8),
                                 i % 4 == 2 ? TUTTI_F16 : TUTTI_BF16,
                                 i % 8 == 1   ? TUTTI_MAX
                                 : i % 8 == 4 ? TUTTI_AVG
                                              : TUTTI_SUM,
                                 .in_place = i % 3 == 0};
        calls[i].send_skew = i % 2 * (size_t)rank->index;
        calls[i].recv_skew = i % 2 * 5;
    }
    batch_run(rank, calls, LENGTH(calls));
    batch_run_group(rank, calls, LENGTH(calls) / 2);
}

/* Nothing but the call itself then keeps a rank from reading its result too soon. */
static void one_call_at_a_time(struct rank *rank) {
    for (int round = 0; round < 60; round++)
        batch_run(rank, &(struct call){ALLREDUCE, 6001, .type = TUTTI_F32}, 1);
}

static void one_call(struct rank *rank) {
    batch_run(rank, rank->data, 1);
}

static const struct call odd_allreduce = {ALLREDUCE, 10556587, .type = TUTTI_F32},
                         odd_broadcast = {BROADCAST, 10556587, TUTTI_F32, .root = 2},
                         odd_gather = {GATHER, 10556587, TUTTI_F32, .root = 1},
                         odd_reduce = {REDUCE, 10556587, TUTTI_F32, .root = 1},
                         odd_reduce_scatter = {REDUCE_SCATTER, 10556587 / 3, TUTTI_F32,
                                               .in_place = true},
                         odd_allgather = {ALLGATHER, 10556587 / 3, TUTTI_F32, .in_place = true},
                         odd_alltoall = {ALLTOALL, 10556587 / 3, TUTTI_F32, .in_place = true},
                         huge_scatterv = {SCATTERV, (1UL << 31) / 2 + 1000, TUTTI_U8,
                                          .in_place = true},
                         huge_allreduce = {ALLREDUCE, (1UL << 31) + 17, TUTTI_U8, .in_place = true},
                         huge_gather = {GATHER, (1UL << 31) / 3 + 1000, TUTTI_U8, .root = 1};

static const size_t some_steps = 6001, past_one_shot = 150001;

const struct test size_tests[] = {
    {"in place and out of place", in_place_and_out_of_place, .data = &past_one_shot},
    {"empty shares", empty_shares, .flags = LIGHT},
    {"count 0", count_of_zero, .flags = LIGHT},
    {"counts next to powers of two", .body = next_to_powers_of_two},
    {"reductions of every way", reductions_of_every_way, .flags = HOST_ONLY},
    {"every root", .body = every_root},
    {"a different misalignment on each rank", .body = different_misalignments},
    {"buffers that end at a guard page", .body = ending_at_a_guard_page},
    {"fewer elements than ranks", .body = fewer_elements_than_ranks},
    {"fewer elements than ranks, pipelined", fewer_elements_than_ranks, .settings = PIPELINED},
    {"in place and out of place, pipelined", in_place_and_out_of_place, .settings = PIPELINED,
     .data = &some_steps},
    {"sums of whole runs, two-shot", sums_of_whole_runs, .flags = GPU_ONLY,
     .settings = "TUTTI_ONE_SHOT_LIMIT=0"},
    {"sums of whole runs, staged one-shot", sums_of_whole_runs, .flags = GPU_ONLY,
     .settings = "TUTTI_ONE_SHOT_LIMIT=0 TUTTI_STAGED_ONE_SHOT_LIMIT=1M"},
    {"medium allreduces", medium_allreduces, .flags = GPU_ONLY},
    {"one call at a time, pipelined", one_call_at_a_time, 3, GPU_ONLY, .settings = PIPELINED},
    {"empty shares, pipelined", empty_shares, .settings = PIPELINED},
    {"count 0, pipelined", count_of_zero, .settings = PIPELINED},
    {"allreduce of 10,556,587 floats", one_call, 3, LIGHT, .data = &odd_allreduce},
    {"broadcast of 10,556,587 floats", one_call, 3, .data = &odd_broadcast},
    {"gather of 10,556,587 floats", one_call, 3, .data = &odd_gather},
    {"reduce of 10,556,587 floats", one_call, 3, LONG_ON_SIM, .data = &odd_reduce},
    {"reduce-scatter of 42 MB in place", one_call, 3, LONG_ON_SIM, .data = &odd_reduce_scatter},
    {"allgather of 42 MB in place", one_call, 3, LONG_ON_SIM, .data = &odd_allgather},
    {"alltoall of 42 MB in place", one_call, 3, LONG_ON_SIM, .data = &odd_alltoall},
    {"scatterv of more than 2^31 bytes", one_call, 3, LONG, .data = &huge_scatterv},
    {"gather of more than 2^31 bytes", one_call, 3, LONG, .data = &huge_gather},
    {"allreduce of 10,556,587 floats", one_call, 5, LONG_ON_SIM, .data = &odd_allreduce},
    {"allreduce of 10,556,587 floats", one_call, 7, LONG_ON_SIM, .data = &odd_allreduce},
    {"allreduce of 2^31 + 17 bytes", one_call, 2, LONG, .data = &huge_allreduce},
    {0},
};
