/* test-reduce [portable|neon|avx2|avx512]: tests one level of the host reductions, or all. */
#include <stdio.h>
#include <string.h>

#include "suite.h"

static reduce_level current_level;

reduce_level level_under_test(void) {
    if (reduce_level_up_to(current_level) != current_level)
        skip();
    return current_level;
}

bool has_kernel(tutti_type type, tutti_op op) {
    return reference_takes(type, op) && (type_is_float(type) || !op_keeps_nan(op));
}

bool next_pair(reduction *r) {
    if (r->op == SCALED) {
        r->op = TUTTI_SUM;
        return reference_takes(++r->type, r->op);
    }
    do
        r->op++;
    while (r->op != SCALED && !has_kernel(r->type, r->op));
    return true;
}

static unsigned long long bits_at(tutti_type type, const void *values, size_t index) {
    unsigned long long bits = 0;
    memcpy(&bits, (const char *)values + index * tutti_type_size(type), tutti_type_size(type));
    return bits;
}

void draw_scalars(reduction *r, uint64_t seed) {
    uint64_t elements[MAX_INPUTS];
    reference_fill(r->type, elements, r->input_count, seed);
    for (int i = 0; i < r->input_count; i++)
        r->scalars[i] = bits_at(r->type, elements, i);
}

void run_reduction(reduce_level level, const reduction *r, void *out) {
    if (r->op == SCALED)
        reduce_host_scaled(level, r->type, out, r->inputs, r->scalars, r->input_count, r->count);
    else
        reduce_host(level, r->type, r->op, out, r->inputs, r->input_count, r->count);
}

void *expected_result(reduce_level level, const reduction *r) {
    void *expected = test_calloc(r->count, tutti_type_size(r->type));
    if (level != REDUCE_PORTABLE)
        run_reduction(REDUCE_PORTABLE, r, expected);
    else if (r->op == SCALED)
        reference_scaled_sum(r->type, expected, r->inputs, r->scalars, r->input_count, r->count);
    else
        reference_reduce(r->type, r->op, expected, r->inputs, r->input_count, r->count);
    return expected;
}

void assert_result(const reduction *r, const void *actual, const void *expected) {
    size_t at = reference_first_difference(r->type, actual, expected, r->count);
    /* Only these two say which NaN they give. */
    for (size_t i = 0; i < at && op_keeps_nan(r->op); i++)
        if (bits_at(r->type, actual, i) != bits_at(r->type, expected, i))
            at = i;
    if (at < r->count)
        fail_msg("%s %s of %d inputs: element %zu of %zu is %#llx, not %#llx",
                 tutti_type_name(r->type), r->op == SCALED ? "scaled sum" : tutti_op_name(r->op),
                 r->input_count, at, r->count, bits_at(r->type, actual, at),
                 bits_at(r->type, expected, at));
}

void check_reduction(reduce_level level, const reduction *r) {
    size_t bytes = r->count * tutti_type_size(r->type);
    void *actual = memset(test_malloc(bytes), 0xa5, bytes);
    void *expected = expected_result(level, r);
    run_reduction(level, r, actual);
    assert_result(r, actual, expected);
    test_free(actual);
    test_free(expected);
}

int main(int argc, char **argv) {
    enum { EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_SKIPPED = 77 };
    static const char *const names[] = {"portable", "neon", "avx2", "avx512"};
#define LIST_TEST(name) cmocka_unit_test(name),
    static const struct CMUnitTest tests[] = {ALL_TESTS(LIST_TEST)};
    int chosen = 0, runnable = 0, failures = 0;
    for (reduce_level level = REDUCE_PORTABLE; level <= REDUCE_AVX512; level++) {
        if (argc > 1 && strcmp(argv[1], names[level]) != 0)
            continue;
        chosen++;
        runnable += reduce_level_up_to(level) == level;
        current_level = level;
        print_message("Level %s\n", names[level]);
        failures += cmocka_run_group_tests_name(names[level], tests, NULL, NULL);
    }
    if (!chosen) {
        fprintf(stderr, "usage: %s [portable|neon|avx2|avx512]\n", argv[0]);
        return EXIT_USAGE;
    }
    if (failures)
        return EXIT_FAILED;
    return runnable ? 0 : EXIT_SKIPPED;
}
