/* The bits of a reduction depend on the inputs alone, and any bits can be moved. */
#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "conformance/suite.h"
#include "device/dev_comm.h"
#include "support/reference.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

struct byte_range {
    size_t least, most;
};

static size_t random_bytes(struct rank *rank, const struct byte_range *range) {
    return range->least + random_below(&rank->shared_random, range->most - range->least);
}

/* Once aligned and once at random, since those may be served by different code. */
static void every_type_and_operation(struct rank *rank) {
    const struct byte_range *range = rank->data;
    static const enum collective_id reducing[] = {ALLREDUCE, REDUCE, ALLREDUCE, REDUCE_SCATTER,
                                                  REDUCE_SCATTERV};
    struct call calls[2 * TYPE_COUNT * OP_COUNT];
    size_t count = 0;
    for (int i = 0; i < TYPE_COUNT * OP_COUNT; i++) {
        struct call call = {ALLREDUCE, .type = (tutti_type)(i / OP_COUNT), .op = i % OP_COUNT};
        if (!reference_takes(call.type, call.op))
            continue;
        call.count = random_bytes(rank, range) / tutti_type_size(call.type);
        calls[count++] = call;
        call = call_of(rank, reducing[count / 2 % LENGTH(reducing)], call.count, call.type);
        call.op = i % OP_COUNT;
        call_scatter(&call, rank);
        if (!options.light)
            calls[count++] = call;
    }
    CHECK(count >= 122);
    batch_run(rank, calls, count);
}

static void scaled_sums(struct rank *rank) {
    const struct byte_range *range = rank->data;
    struct call calls[TYPE_COUNT * COLLECTIVE_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const tutti_type type = (tutti_type)(i / COLLECTIVE_COUNT);
        if (!collective_specs[i % COLLECTIVE_COUNT].reduces)
            continue;
        calls[count] = call_of(rank, i, random_bytes(rank, range) / tutti_type_size(type), type);
        calls[count].scaling = (enum scaling)(HOST_SCALARS + count % (SCALING_COUNT - 1));
        call_scatter(&calls[count++], rank);
    }
    batch_run(rank, calls, count);
    batch_run_group(rank, calls, count);
}

/* Long enough that a partial sum goes from node to node in many chunks. */
static void floats_in_rank_order(struct rank *rank) {
    static const tutti_type types[] = {TUTTI_F16, TUTTI_BF16, TUTTI_F32, TUTTI_F64};
    static const enum collective_id kinds[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER};
    static const tutti_op ops[] = {TUTTI_SUM, TUTTI_PROD, TUTTI_AVG};
    struct call calls[LENGTH(types) * LENGTH(kinds) * (LENGTH(ops) + 1)], *call = calls;
    for (size_t i = 0; i < LENGTH(calls); i++, call++) {
        const tutti_type type = types[i % LENGTH(types)];
        const size_t op = i / LENGTH(types) / LENGTH(kinds);
        *call = call_of(rank, kinds[i / LENGTH(types) % LENGTH(kinds)],
                        random_bytes(rank, rank->data) / tutti_type_size(type), type);
        call->op = ops[op % LENGTH(ops)];
        call->scaling = op == LENGTH(ops) ? MIXED_SCALARS : UNSCALED;
        call_scatter(call, rank);
    }
    batch_run(rank, calls, LENGTH(calls));
}

/* One rank holds `special` in every element, and the others hold `usual`. Each rank has its turn.
 */
static const struct known {
    int ranks; /* 0: any count */
    tutti_type type;
    tutti_op op;
    uint64_t special, usual, result;
} known_results[] = {
    {2, TUTTI_U8, TUTTI_SUM, 200, 200, 144},
    {2, TUTTI_I16, TUTTI_SUM, 16384, 16384, (uint64_t)-32768},
    {2, TUTTI_U64, TUTTI_MIN, UINT64_MAX, 0, 0},
    {2, TUTTI_I32, TUTTI_AVG, 7, 8, 7},
    {2, TUTTI_I32, TUTTI_AVG, (uint64_t)-7, (uint64_t)-8, (uint64_t)-7},
    {0, TUTTI_I64, TUTTI_AVG, (1ULL << 53) + 1, (1ULL << 53) + 1, (1ULL << 53) + 1},
    {8, TUTTI_BF16, TUTTI_SUM, 0x4380, 0x3f80, 0x4384},            /* 256 and seven 1s make 264 */
    {0, TUTTI_F32, TUTTI_SUM, 0x80000000, 0x80000000, 0x80000000}, /* -0 stays -0 */
    {0, TUTTI_F32, TUTTI_MIN, 0x80000000, 0, 0x80000000},          /* -0 is below +0 */
    {2, TUTTI_F32, TUTTI_MAX, 0x7fc00000, 0xbf800000, 0xbf800000}, /* NaN is skipped */
    {2, TUTTI_F32, TUTTI_SUM, 1, 2, 3},                            /* subnormals are kept */
    {2, TUTTI_F8E4M3, TUTTI_SUM, 0x7e, 0x7e, 0x7e},                /* 448 + 448 saturates */
    /* Any NaN wins, and becomes the one NaN that these two give. */
    {0, TUTTI_F32, TUTTI_MAXIMUM, 0xff800001, 0x7f800000, 0x7fffffff},
    {0, TUTTI_F32, TUTTI_MINIMUM, 0x7fc00000, 0xff800000, 0x7fffffff},
    {0, TUTTI_F64, TUTTI_MAXIMUM, 0xfff8000000000000, 0, INT64_MAX},
    {0, TUTTI_F16, TUTTI_MINIMUM, 0xfe00, 0x3c00, 0x7fff},
    {0, TUTTI_BF16, TUTTI_MAXIMUM, 0xffc1, 0x3f80, 0x7fff},
    {0, TUTTI_F8E4M3, TUTTI_MINIMUM, 0xff, 0xfe, 0x7f},
    {0, TUTTI_F8E5M2, TUTTI_MAXIMUM, 0xfd, 0x7c, 0x7f},
    {0, TUTTI_F32, TUTTI_MINIMUM, 0x80000000, 0, 0x80000000},
    {0, TUTTI_F16, TUTTI_MAXIMUM, 0, 0x8000, 0},
};

static void fill_constant(const struct call *call, uint64_t bits, void *values, size_t count) {
    const size_t width = tutti_type_size(call->type);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)values + i * width, &bits, width);
}

/* An allreduce has no use for its root, which here names the special rank. */
static void fill_known(const struct call *call, int rank, void *values, size_t count) {
    const struct known *known = call->data;
    fill_constant(call, rank == call->root ? known->special : known->usual, values, count);
}

static void check_known(struct rank *rank, const struct known *known) {
    enum { COUNT = 67 };
    struct call calls[TUTTI_MAX_NODE_RANKS];
    uint64_t expected[COUNT];
    for (int i = 0; i < rank->size; i++)
        calls[i] = (struct call){
            ALLREDUCE, COUNT, known->type, known->op, .root = i, .fill = fill_known, .data = known};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, rank->size);
    batch_issue_all(batch, rank->stream);
    batch_verify(batch);
    /* Only this row depends on where a route rounds. The batch has checked its error bound. */
    const bool may_differ = known->type == TUTTI_BF16 && options.arithmetic == ANY_ROUNDING;
    for (int i = 0; i < rank->size && !may_differ; i++) {
        fill_constant(&calls[i], known->result, expected, COUNT);
        CHECK_THAT(!memcmp(batch_result(batch, i), expected, COUNT * tutti_type_size(known->type)),
                   "%s is not the known result", call_text(&calls[i]));
    }
    batch_destroy(batch);
}

static void known_values(struct rank *rank) {
    for (size_t i = 0; i < LENGTH(known_results); i++)
        if (known_results[i].ranks == 0 || known_results[i].ranks == rank->size)
            check_known(rank, &known_results[i]);
}

static void fill_word(const struct call *call, int rank, void *values, size_t count) {
    fill_constant(call, *(const uint64_t *)call->data, values, count);
}

/* Counters start just below their wrap-around, so on a new communicator small numbers of either
   sign are the epochs now in use. */
static void fill_epochs(const struct call *call, int rank, void *values, size_t count) {
    uint32_t *words = values;
    for (size_t i = 0; i < count; i++)
        words[i] = (uint32_t)(i % 127) - 32;
}

static void data_that_looks_like_flags(struct rank *rank) {
    static const uint64_t words[] = {0, UINT32_MAX, 0x80000000};
    struct call calls[COLLECTIVE_COUNT * (LENGTH(words) + 1)];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        const size_t word = i / COLLECTIVE_COUNT % (LENGTH(words) + 1);
        calls[i] = (struct call){(enum collective_id)(i % COLLECTIVE_COUNT),
                                 127 + i,
                                 TUTTI_U32,
                                 TUTTI_BOR,
                                 .root = (int)i % rank->size,
                                 .fill = fill_epochs};
        if (word < LENGTH(words)) {
            calls[i].fill = fill_word;
            calls[i].data = &words[word];
        }
    }
    batch_run(rank, calls, LENGTH(calls));
}

/* Words that a GPU's packets cannot tell from no data, and words that only start like them, in
   either half of a packet and in both. A sum of them, by OR, holds them too. */
static void fill_keys(const struct call *call, int rank, void *values, size_t count) {
    const uint64_t words[] = {PACKET_KEY, PACKET_KEY, 0, PACKET_KEY + 1 + (uint64_t)rank,
                              PACKET_KEY};
    const size_t period = *(const size_t *)call->data;
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)values)[i] = i % period < LENGTH(words) ? words[i % period] : i << rank;
}

/* The last call of each size finds the packets as the others left them, with other places marked.
 */
static void data_that_looks_absent(struct rank *rank) {
    static const size_t counts[] = {37, 5001, 20001}, periods[] = {301, 301, 301, 301, 7, 211};
    static const enum collective_id kinds[] = {ALLREDUCE, ALLGATHER, REDUCE_SCATTER,
                                               ALLREDUCE, BROADCAST, ALLREDUCE};
    for (size_t size = 0; size < LENGTH(counts); size++) {
        struct call calls[LENGTH(kinds)];
        for (size_t i = 0; i < LENGTH(calls); i++)
            calls[i] =
                (struct call){kinds[i],          kinds[i] == ALLREDUCE ? counts[size] : counts[0],
                              TUTTI_U64,         TUTTI_BOR,
                              .fill = fill_keys, .data = &periods[i]};
        batch_run(rank, calls, LENGTH(calls));
        batch_run_group(rank, calls, LENGTH(calls));
    }
}

enum { HEAD = 37, WHOLE = 4001 };

/* Every call sees a part of one array per rank, which starts at element *call->data. */
static void fill_part(const struct call *call, int rank, void *values, size_t count) {
    const size_t width = tutti_type_size(call->type), first = *(const size_t *)call->data;
    uint64_t whole[WHOLE];
    reference_fill(call->type, whole, first + count, random_derive(options.seed, (uint64_t)rank));
    memcpy(values, (char *)whole + first * width, count * width);
}

static void apart_and_joined(struct rank *rank) {
    static const size_t start = 0, middle = HEAD;
    for (tutti_type type = TUTTI_F16; type <= TUTTI_F8E5M2; type++) {
        const struct call calls[] = {
            {ALLREDUCE, WHOLE, type, .fill = fill_part, .data = &start},
            {ALLREDUCE, HEAD, type, .fill = fill_part, .data = &start},
            {ALLREDUCE, WHOLE - HEAD, type, .fill = fill_part, .data = &middle},
        };
        struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
        batch_issue_all(batch, rank->stream);
        batch_verify(batch);
        const char *whole = batch_result(batch, 0), *tail = whole + HEAD * tutti_type_size(type);
        CHECK(reference_first_difference(type, whole, batch_result(batch, 1), HEAD) == HEAD);
        CHECK(reference_first_difference(type, tail, batch_result(batch, 2), WHOLE - HEAD) ==
              WHOLE - HEAD);
        batch_destroy(batch);
    }
}

/* The control bits, without those that record exceptions. */
static unsigned float_mode(void) {
#ifdef __x86_64__
    return _mm_getcsr() & ~_MM_EXCEPT_MASK;
#else
    return (unsigned)fegetround();
#endif
}

static void callers_float_mode(struct rank *rank) {
    struct call calls[4 * (TUTTI_F8E5M2 - TUTTI_F16 + 1)];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = (struct call){ALLREDUCE, i & 1 ? 60 : 30011, (tutti_type)(TUTTI_F16 + i / 4),
                                 .op = i & 2 ? TUTTI_AVG : TUTTI_PROD};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));

    CHECK(fesetround(FE_UPWARD) == 0);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040); /* flush subnormals, as -ffast-math does */
#endif
    const unsigned mode = float_mode();
    batch_issue_all(batch, rank->stream);
    CHECK(float_mode() == mode);
    CHECK(fesetenv(FE_DFL_ENV) == 0);

    batch_verify(batch);
    batch_destroy(batch);
}

static const struct byte_range small = {100, 1000}, large = {4500, 14000};

const struct test arithmetic_tests[] = {
    {"every type and operation, pipelined", every_type_and_operation, .settings = PIPELINED,
     .data = &large},
    {"scaled sums, pipelined", scaled_sums, .settings = PIPELINED, .data = &large},
    {"flag-like data, pipelined", data_that_looks_like_flags, .flags = OWN_COMM,
     .settings = PIPELINED},
    {"flag-like data", data_that_looks_like_flags, .flags = OWN_COMM},
    {"data that looks absent", data_that_looks_absent, .flags = GPU_ONLY | LIGHT},
    {"every type and operation, small", every_type_and_operation, .flags = LIGHT, .data = &small},
    {"scaled sums, small", scaled_sums, .data = &small},
    {"floats in rank order", floats_in_rank_order, .data = &large,
     .settings = PIPELINED " TUTTI_DETERMINISTIC=on"},
    {"arrays reduced apart and joined", apart_and_joined, .settings = "TUTTI_DETERMINISTIC=on"},
    {"the caller's floating-point mode", callers_float_mode, .flags = HOST_ONLY},
    {"known results", known_values, .ranks = 2},
    {"known results, pipelined", known_values, .ranks = 2, .settings = PIPELINED},
    {"known results, pipelined", known_values, .ranks = 8, .settings = PIPELINED},
    {"known results", known_values, .ranks = 8},
    {0},
};
