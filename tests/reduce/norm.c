/* The residual and RMSNorm on the host. */
#include <math.h>
#include <string.h>

#include "../support/norm_reference.h"
#include "suite.h"

static const tutti_type norm_types[] = {TUTTI_F32, TUTTI_F16, TUTTI_BF16};

/* A mean square of 4, so that every step is exact. */
void norm_known_results(void **state) {
    float out[] = {3, -1, -0.0F, 0}, new_residual[4], scale;
    const float residual[] = {1, 1, -0.0F, 0}, weight[] = {6, 1, 1, -3};
    uint8_t fp8[4];
    reduce_host_norm(level_under_test(),
                     &(struct norm_args){(const char *)residual, (const char *)weight,
                                         (char *)new_residual, (char *)out, (char *)fp8, &scale, 1,
                                         4, 12, 1, TUTTI_F32});
    assert_memory_equal(new_residual, ((float[]){4, 0, -0.0F, 0}), sizeof new_residual);
    assert_memory_equal(out, ((float[]){7, 0, -0.0F, -0.0F}), sizeof out);
    assert_memory_equal(fp8, ((uint8_t[]){0x7e, 0, 0x80, 0x80}), sizeof fp8);
    assert_true(scale == 1.0F / 64);
}

/* This one assumes no order of additions. */
void norm_is_close_to_the_formula(void **state) {
    enum { WIDTH = 7168 };
    static float sums[WIDTH], out[WIDTH], new_residual[WIDTH], weight[WIDTH];
    long double squares = 0;
    norm_fill(TUTTI_F32, sums, 1, WIDTH, NORM_ORDINARY, 1);
    norm_fill(TUTTI_F32, weight, 1, WIDTH, NORM_ORDINARY, 2);
    memcpy(out, sums, sizeof out);
    reduce_host_norm(level_under_test(),
                     &(struct norm_args){NULL, (char *)weight, (char *)new_residual, (char *)out,
                                         .rows = 1, WIDTH, 0.25F, 0, TUTTI_F32});
    for (size_t i = 0; i < WIDTH; i++)
        squares += (long double)sums[i] * sums[i];
    for (size_t i = 0; i < WIDTH; i++) {
        long double exact = sums[i] / sqrtl(squares / WIDTH + 0.25L) * weight[i];
        assert_true(fabsl(out[i] - exact) <= fabsl(exact) * 0x1p-21L);
    }
}

static void assert_same(tutti_type type, const void *actual, const void *expected, size_t count,
                        const char *name, size_t width) {
    size_t at = reference_first_difference(type, actual, expected, count);
    if (at < count)
        fail_msg("%s of width %zu, as %s: element %zu is %a, not %a", name, width,
                 tutti_type_name(type), at, reference_value(type, actual, at),
                 reference_value(type, expected, at));
}

/* cmocka checks the bytes around each allocation. */
void check_norm(tutti_type type, size_t width, unsigned variant,
                void (*run)(const struct norm_args *)) {
    enum { ROWS = 14 };
    level_under_test(); /* a skip after an allocation would count as a leak */
    size_t count = ROWS * width, bytes = count * tutti_type_size(type);
    enum norm_inputs inputs = variant & 1 ? NORM_EXTREME : NORM_ORDINARY;
    float scales[2][ROWS];
    char *residual = variant & 2 ? NULL : test_malloc(bytes), *weight = test_malloc(bytes / ROWS);
    char *outputs[2][3];
    for (int i = 0; i < 6; i++)
        outputs[i / 3][i % 3] = test_malloc(i % 3 == 2 ? count : bytes);
    char **actual = outputs[0], **expected = outputs[1];
    tutti_norm options = {sizeof options, variant & 4 ? 0 : 1e-5F, variant & 4 ? 1 : 0, expected[2],
                          scales[1]};

    norm_fill(type, actual[1], ROWS, width, inputs, width);
    norm_fill(type, weight, 1, width, NORM_ORDINARY, width + 1);
    if (residual)
        norm_fill(type, residual, ROWS, width, inputs, width + 2);
    norm_reference(type, actual[1], residual, weight, expected[0], expected[1], ROWS, width,
                   &options);
    run(&(struct norm_args){residual, weight, actual[0], actual[1], actual[2], scales[0], ROWS,
                            width, options.epsilon, options.weight_offset, type});
    assert_same(type, actual[0], expected[0], count, "new_residual", width);
    assert_same(type, actual[1], expected[1], count, "out", width);
    assert_same(TUTTI_F32, scales[0], scales[1], ROWS, "row_scales", width);
    assert_same(TUTTI_F8E4M3, actual[2], expected[2], count, "fp8_out", width);

    for (int i = 0; i < 6; i++)
        test_free(outputs[i / 3][i % 3]);
    test_free(weight);
    if (residual)
        test_free(residual);
}

static void run_at_level(const struct norm_args *args) {
    reduce_host_norm(level_under_test(), args);
}

void norm_at_every_width(void **state) {
    for (size_t width = 1; width < 9000; width += 1 + width / 70 * (width / 5))
        for (unsigned variant = 0; variant < 24; variant++)
            check_norm(norm_types[variant / 8], width, variant % 8, run_at_level);
}
