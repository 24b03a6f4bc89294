/* Counts and addresses at the edges. */
#include "conformance/suite.h"

static struct call call_of(struct rank *rank, size_t index, size_t count, tutti_type type) {
    return (struct call){(enum collective_id)(index % COLLECTIVE_COUNT), count, type, TUTTI_SUM,
                         .root = (int)random_below(&rank->shared_random, (size_t)rank->size)};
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
        CHECK_OK(call_issue(&call, rank->comm, memory.address, memory.address + 256, rank->stream));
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
            calls[i] = call_of(rank, i, count, i < COLLECTIVE_COUNT ? TUTTI_U8 : TUTTI_F64);
        batch_run(rank, calls, LENGTH(calls));
    }
}

/* Slots, chunks and the limits between algorithms are powers of two. */
static void next_to_powers_of_two(struct rank *rank) {
    for (size_t power = 4; power <= 1 << 20; power *= 2) {
        struct call calls[3 * COLLECTIVE_COUNT];
        for (size_t i = 0; i < LENGTH(calls); i++)
            calls[i] = call_of(rank, i, power - 1 + i / COLLECTIVE_COUNT, TUTTI_U8);
        batch_run(rank, calls, LENGTH(calls));
    }
}

static void every_root(struct rank *rank) {
    for (int root = 0; root < rank->size; root++) {
        struct call calls[4 * COLLECTIVE_COUNT];
        size_t count = 0;
        for (size_t i = 0; i < LENGTH(calls); i++) {
            calls[count] = call_of(rank, i / 4, i & 1 ? 9 : 40001, TUTTI_I16);
            calls[count].root = root;
            calls[count].in_place = i & 2;
            count += collectives[calls[count].collective].rooted;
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

static void one_call(struct rank *rank) {
    batch_run(rank, rank->data, 1);
}

static const struct call odd_allreduce = {ALLREDUCE, 10556587, .type = TUTTI_F32},
                         odd_broadcast = {BROADCAST, 10556587, TUTTI_F32, .root = 2},
                         odd_gather = {GATHER, 10556587, TUTTI_F32, .root = 1},
                         huge_allreduce = {ALLREDUCE, (1UL << 31) + 17, TUTTI_U8, .in_place = true},
                         huge_gather = {GATHER, (1UL << 31) / 3 + 1000, TUTTI_U8, .root = 1};

const struct trial size_trials[] = {
    {"count 0", count_of_zero, .flags = LIGHT},
    {"counts next to powers of two", .body = next_to_powers_of_two},
    {"every root", .body = every_root},
    {"a different misalignment on each rank", .body = different_misalignments},
    {"buffers that end at a guard page", .body = ending_at_a_guard_page},
    {"fewer elements than ranks", .body = fewer_elements_than_ranks},
    {"fewer elements than ranks, pipelined", fewer_elements_than_ranks, .settings = PIPELINED},
    {"count 0, pipelined", count_of_zero, .settings = PIPELINED},
    {"allreduce of 10,556,587 floats", one_call, 3, LIGHT, .data = &odd_allreduce},
    {"broadcast of 10,556,587 floats", one_call, 3, .data = &odd_broadcast},
    {"gather of 10,556,587 floats", one_call, 3, .data = &odd_gather},
    {"gather of more than 2^31 bytes", one_call, 3, LONG, .data = &huge_gather},
    {"allreduce of 10,556,587 floats", one_call, 5, .data = &odd_allreduce},
    {"allreduce of 10,556,587 floats", one_call, 7, .data = &odd_allreduce},
    {"allreduce of 2^31 + 17 bytes", one_call, 2, LONG, .data = &huge_allreduce},
    {0},
};
