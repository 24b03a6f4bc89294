/* Hashes of calls, and the way back from a hash to words. */
#include <stdlib.h>
#include <string.h>

#include "control/health/call_log.h"
#include "device/flag.h"
#include "unit/suite.h"

static struct call_log call_log;

static uint64_t record(struct signature signature) {
    return call_log_note(&call_log, &signature);
}

static const char *describe(uint64_t hash) {
    static struct phrase name;
    name = call_log_name(&call_log, hash);
    return name.text;
}

static void a_hash_gives_its_description(void **state) {
    static const struct {
        struct signature signature;
        const char *words;
    } rows[] = {
        {{ALLREDUCE, TUTTI_F32, TUTTI_SUM, .count = 409600}, "allreduce(409600 x f32, sum)"},
        {{REDUCE, TUTTI_I8, TUTTI_BXOR, .root = 63, .count = 1}, "reduce(1 x i8, bxor, root 63)"},
        {{ALLREDUCE, TUTTI_BF16, OP_SCALED_SUM, .count = 0}, "allreduce(0 x bf16, scaled sum)"},
        {{BROADCAST, TUTTI_U8, .count = 1UL << 32}, "broadcast(4294967296 x u8, root 0)"},
        {{GATHERV, TUTTI_F64, .root = 2, .count = 9, .counts_digest = 0xabc},
         "gatherv(9 x f64 in all, counts with checksum 00000abc, root 2)"},
        {{ALLTOALLV, .type = TUTTI_F16}, "alltoallv(f16)"},
        {{.kind = BARRIER}, "barrier()"},
        {{RECV, TUTTI_I32, .root = 1, .count = 7}, "7 x i32"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_string_equal(describe(record(rows[i].signature)), rows[i].words);
}

static void an_overwritten_call_is_not_mistaken_for_another(void **state) {
    struct signature call = {ALLREDUCE, TUTTI_F32, .count = 1};
    const uint64_t hash = record(call);
    do
        call.count++;
    while (record(call) % LOGGED_SIGNATURES != hash % LOGGED_SIGNATURES);
    assert_non_null(strstr(describe(hash), "no longer on record"));
}

static int compare_hashes(const void *a, const void *b) {
    const uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Takes the lowest digit, in the given base, off `number`. */
static size_t take_digit(size_t *number, size_t base) {
    const size_t digit = *number % base;
    *number /= base;
    return digit;
}

static void differing_calls_have_differing_hashes(void **state) {
    static const size_t counts[] = {0, 1, 2, 256, 1UL << 16, 1UL << 32, (1UL << 32) + 1, 1UL << 56};
    enum { KINDS = BARRIER + 1, OPS = OP_SCALED_SUM + 1, ROOTS = 4, DIGESTS = 3 };
    static uint64_t hashes[COUNT_OF(counts) * KINDS * TYPE_COUNT * OPS * ROOTS * DIGESTS];
    for (size_t i = 0; i < COUNT_OF(hashes); i++) {
        size_t digits = i;
        struct signature call = {.kind = (collective)take_digit(&digits, KINDS)};
        call.type = (tutti_type)take_digit(&digits, TYPE_COUNT);
        call.op = (tutti_op)take_digit(&digits, OPS);
        call.root = (int)take_digit(&digits, ROOTS);
        call.count = counts[take_digit(&digits, COUNT_OF(counts))];
        call.counts_digest = digits ? digest_add(0, digits) : 0;
        hashes[i] = record(call);
        assert_int_equal(FLAG_HASH(FLAG_OF(hashes[i], FLAG_FIRST_STEP)), hashes[i]);
    }
    qsort(hashes, COUNT_OF(hashes), sizeof hashes[0], compare_hashes);
    for (size_t i = 1; i < COUNT_OF(hashes); i++)
        assert_int_not_equal(hashes[i - 1], hashes[i]);
}

static void a_digest_tells_the_order_of_counts(void **state) {
    assert_int_not_equal(digest_add(digest_add(0, 1), 2), digest_add(digest_add(0, 2), 1));
    assert_int_not_equal(digest_add(digest_add(0, 0), 5), digest_add(digest_add(0, 5), 0));
}

static void a_send_matches_only_its_receive(void **state) {
    const uint64_t send = record((struct signature){SEND, TUTTI_F32, .root = 3, .count = 8});
    assert_int_equal(send, record((struct signature){RECV, TUTTI_F32, .root = 0, .count = 8}));
    assert_int_not_equal(send, record((struct signature){RECV, TUTTI_F32, .count = 9}));
    assert_int_not_equal(send, record((struct signature){RECV, TUTTI_I32, .count = 8}));
}

int test_call_log(void) {
    static const struct CMUnitTest hashes[] = {
        cmocka_unit_test(a_hash_gives_its_description),
        cmocka_unit_test(an_overwritten_call_is_not_mistaken_for_another),
        cmocka_unit_test(differing_calls_have_differing_hashes),
        cmocka_unit_test(a_digest_tells_the_order_of_counts),
        cmocka_unit_test(a_send_matches_only_its_receive),
    };
    return cmocka_run_group_tests(hashes, NULL, NULL);
}
