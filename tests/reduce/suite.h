/* What the tests of the host reductions share. Each test runs once per level. */
#ifndef TESTS_REDUCE_SUITE_H
#define TESTS_REDUCE_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "../support/reference.h"
#include "base/types.h"
#include "reduce/reduce.h"

enum { MAX_INPUTS = 64 };

/* Stands for reduce_host_scaled where the tests name an operation. */
enum { SCALED = OP_COUNT };

typedef struct {
    tutti_type type;
    tutti_op op;
    int input_count;
    size_t count;
    const void *inputs[MAX_INPUTS];
    uint64_t scalars[MAX_INPUTS];
} reduction;

/* Skips the test if this CPU lacks the level. */
reduce_level level_under_test(void);

bool has_kernel(tutti_type type, tutti_op op);

/* Steps a zeroed reduction through the other valid pairs of type and operation, SCALED too. */
bool next_pair(reduction *r);

void draw_scalars(reduction *r, uint64_t seed);

void run_reduction(reduce_level level, const reduction *r, void *out);

/* The portable level answers to the reference, and the others to the portable level. The caller
   frees the result with test_free. */
void *expected_result(reduce_level level, const reduction *r);

void assert_result(const reduction *r, const void *actual, const void *expected);

/* Runs the reduction into a poisoned buffer, and compares it with expected_result. */
void check_reduction(reduce_level level, const reduction *r);

/* Compares a norm that `run` makes with the reference. `variant` is below 8, and odd for extreme
   inputs. */
void check_norm(tutti_type type, size_t width, unsigned variant,
                void (*run)(const struct norm_args *));

#define ALL_TESTS(X)                                                                               \
    X(known_results)                                                                               \
    X(small_terms_survive_beside_a_large_one)                                                      \
    X(averages_over_more_inputs_than_the_type_holds)                                               \
    X(known_scaled_sums)                                                                           \
    X(products_are_not_fused_with_the_sum)                                                         \
    X(products_are_not_narrowed_before_the_sum)                                                    \
    X(nothing_is_touched_for_no_elements)                                                          \
    X(every_short_length_between_guard_pages)                                                      \
    X(random_shapes_with_guard_bytes)                                                              \
    X(parts_match_the_whole)                                                                       \
    X(every_pair_of_bytes)                                                                         \
    X(every_16_bit_value)                                                                          \
    X(ties_and_their_neighbours)                                                                   \
    X(every_pair_of_special_floats)                                                                \
    X(every_byte_as_a_scalar)                                                                      \
    X(every_special_float_as_a_scalar)                                                             \
    X(norm_known_results)                                                                          \
    X(norm_is_close_to_the_formula)                                                                \
    X(norm_at_every_width)                                                                         \
    X(norm_ignores_the_float_mode)                                                                 \
    X(float_mode_is_neither_obeyed_nor_changed)
#define DECLARE_TEST(name) void name(void **state);
ALL_TESTS(DECLARE_TEST)

#endif
