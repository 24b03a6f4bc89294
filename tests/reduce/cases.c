/* Results worked out from the definition, which hold the reference to account as well. */
#include <string.h>

#include "suite.h"

/* Long enough for whole turns, single vectors and pieces at every level and width. */
enum { LENGTH = 256 + 67 };

typedef struct {
    tutti_type type;
    tutti_op op;
    int input_count;
    uint64_t inputs[8];
    uint64_t expected;
} row;

#define TWO_53 (UINT64_C(1) << 53)

static const row rows[] = {
    /* Integers wrap, and keep their signedness. */
    {TUTTI_U8, TUTTI_SUM, 2, {200, 200}, 144},
    {TUTTI_I16, TUTTI_SUM, 2, {16384, 16384}, -32768},
    {TUTTI_I8, TUTTI_PROD, 2, {-128, -1}, -128},
    {TUTTI_U64, TUTTI_MIN, 2, {UINT64_MAX, 0}, 0},
    {TUTTI_I64, TUTTI_MIN, 2, {-1, 0}, -1},
    {TUTTI_U16, TUTTI_BAND, 2, {0x0ff0, 0x3c3c}, 0x0c30},
    {TUTTI_I32, TUTTI_BOR, 2, {0x0ff0, 0x3c3c}, 0x3ffc},
    {TUTTI_U64, TUTTI_BXOR, 2, {0x0ff0, 0x3c3c}, 0x33cc},
    /* Averages truncate, after the sum has wrapped. */
    {TUTTI_I32, TUTTI_AVG, 2, {7, 8}, 7},
    {TUTTI_I32, TUTTI_AVG, 2, {-7, -8}, -7},
    {TUTTI_I64, TUTTI_AVG, 3, {TWO_53 + 1, TWO_53 + 1, TWO_53 + 1}, TWO_53 + 1},
    {TUTTI_U8, TUTTI_AVG, 2, {200, 200}, 72},
    {TUTTI_I8, TUTTI_AVG, 2, {100, 100}, -28},
    {TUTTI_U32, TUTTI_AVG, 1, {UINT32_MAX}, UINT32_MAX},
    {TUTTI_U32, TUTTI_AVG, 3, {UINT32_MAX - 1, 0, 0}, 1431655764},
    /* 5 / 3, where 5 * (1 / 3) ends in 6. */
    {TUTTI_F32, TUTTI_AVG, 3, {0x40a00000, 0, 0}, 0x3fd55555},
    /* Order: 2^24 + 1 + 1, and 1 + 1 + 2^24. */
    {TUTTI_F32, TUTTI_SUM, 3, {0x4b800000, 0x3f800000, 0x3f800000}, 0x4b800000},
    {TUTTI_F32, TUTTI_SUM, 3, {0x3f800000, 0x3f800000, 0x4b800000}, 0x4b800001},
    /* Ties go to even: 2048 + 1, 2050 + 1, 16 + 1 and 18 + 1. */
    {TUTTI_F16, TUTTI_SUM, 2, {0x6800, 0x3c00}, 0x6800},
    {TUTTI_F16, TUTTI_SUM, 2, {0x6801, 0x3c00}, 0x6802},
    {TUTTI_F8E4M3, TUTTI_SUM, 2, {0x58, 0x38}, 0x58},
    {TUTTI_F8E4M3, TUTTI_SUM, 2, {0x59, 0x38}, 0x5a},
    /* Subnormals and the sign of zero are kept. */
    {TUTTI_BF16, TUTTI_SUM, 2, {1, 2}, 3},
    {TUTTI_F64, TUTTI_SUM, 2, {1, 2}, 3},
    {TUTTI_F32, TUTTI_SUM, 2, {0x80000000, 0x80000000}, 0x80000000},
    /* Only the final value can overflow a short type. F16 and BF16 then give infinity. */
    {TUTTI_F16, TUTTI_AVG, 2, {0x7bff, 0x7bff}, 0x7bff},
    {TUTTI_F16, TUTTI_SUM, 2, {0x7bff, 0x7bff}, 0x7c00},
    {TUTTI_BF16, TUTTI_SUM, 2, {0xff7f, 0xfb00}, 0xff80},
    /* F8 saturates, even an infinity that is alone or merely chosen. NaN stays NaN. */
    {TUTTI_F8E4M3, TUTTI_SUM, 2, {0x7e, 0x7e}, 0x7e},
    {TUTTI_F8E5M2, TUTTI_PROD, 2, {0x7b, 0xfb}, 0xfb},
    {TUTTI_F8E5M2, TUTTI_SUM, 1, {0x7c}, 0x7b},
    {TUTTI_F8E5M2, TUTTI_MIN, 2, {0xfc, 0}, 0xfb},
    {TUTTI_F8E5M2, TUTTI_SUM, 2, {0x7c, 0xfc}, 0x7f},
    {TUTTI_F8E4M3, TUTTI_SUM, 2, {0xff, 0x38}, 0x7f},
    /* MIN and MAX skip quiet and signalling NaNs, and order the zeros. */
    {TUTTI_F32, TUTTI_MIN, 3, {0xffc00000, 0x7f800000, 0x7f800001}, 0x7f800000},
    {TUTTI_F32, TUTTI_MAX, 3, {0x7f800001, 0xff800000, 0xffc00000}, 0xff800000},
    {TUTTI_F32, TUTTI_MAX, 2, {0x7fc00000, 0xffc00000}, 0x7fc00000},
    {TUTTI_F16, TUTTI_MIN, 3, {0, 0x8000, 0}, 0x8000},
    {TUTTI_F16, TUTTI_MAX, 3, {0x8000, 0, 0x8000}, 0},
    /* MINIMUM and MAXIMUM keep them, wherever they stand. */
    {TUTTI_F32, TUTTI_MINIMUM, 3, {0xff800000, 0x7f800001, 0}, 0x7fffffff},
    {TUTTI_F32, TUTTI_MAXIMUM, 3, {0xffc00000, 0x7f800000, 0}, 0x7fffffff},
    {TUTTI_F64, TUTTI_MAXIMUM, 1, {0xfff0000000000001}, INT64_MAX},
    {TUTTI_F8E5M2, TUTTI_MINIMUM, 2, {0xfc, 0}, 0xfb},
    {TUTTI_BF16, TUTTI_MINIMUM, 3, {0, 0x8000, 0}, 0x8000},
    {TUTTI_BF16, TUTTI_MAXIMUM, 3, {0x8000, 0, 0x8000}, 0},
};

static void *repeat(tutti_type type, uint64_t *values, uint64_t bits) {
    size_t size = tutti_type_size(type);
    for (size_t i = 0; i < LENGTH; i++)
        memcpy((char *)values + i * size, &bits, size);
    return values;
}

static void check_row(reduce_level level, const row *known, const uint64_t *scalars) {
    static uint64_t inputs[8][LENGTH], expected[LENGTH], actual[LENGTH];
    reduction r = {known->type, known->op, known->input_count, LENGTH, {0}, {0}};
    if (scalars)
        memcpy(r.scalars, scalars, r.input_count * sizeof *scalars);
    for (int i = 0; i < r.input_count; i++)
        r.inputs[i] = repeat(r.type, inputs[i], known->inputs[i]);
    repeat(r.type, expected, known->expected);
    run_reduction(level, &r, repeat(r.type, actual, 0xa5));
    assert_result(&r, actual, expected);
    check_reduction(level, &r);
}

void known_results(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        check_row(level_under_test(), &rows[i], NULL);
}

void small_terms_survive_beside_a_large_one(void **state) {
    (void)state;
    enum { BF16_1 = 0x3f80, BF16_256 = 0x4380, BF16_264 = 0x4384 };
    for (int large = 0; large < 8; large++) {
        row known = {TUTTI_BF16, TUTTI_SUM, 8, {0}, BF16_264};
        for (int i = 0; i < 8; i++)
            known.inputs[i] = i == large ? BF16_256 : BF16_1;
        check_row(level_under_test(), &known, NULL);
    }
}

void averages_over_more_inputs_than_the_type_holds(void **state) {
    (void)state;
    static const struct {
        tutti_type type;
        int input_count;
        uint8_t sum, expected;
    } averages[] = {{TUTTI_I8, 128, 0x80, 0xff}, {TUTTI_I8, 129, 0x80, 0}, {TUTTI_I8, 255, 127, 0},
                    {TUTTI_U8, 255, 255, 1},     {TUTTI_U8, 256, 255, 0},  {TUTTI_U8, 257, 255, 0}};
    static uint8_t zeros[LENGTH], first[LENGTH], expected[LENGTH], actual[LENGTH];
    const void *inputs[257] = {first};
    for (size_t i = 1; i < sizeof inputs / sizeof *inputs; i++)
        inputs[i] = zeros;
    for (size_t i = 0; i < sizeof averages / sizeof *averages; i++) {
        memset(first, averages[i].sum, LENGTH);
        memset(expected, averages[i].expected, LENGTH);
        reduce_host(level_under_test(), averages[i].type, TUTTI_AVG, memset(actual, 0xa5, LENGTH),
                    inputs, averages[i].input_count, LENGTH);
        assert_memory_equal(actual, expected, LENGTH);
    }
}

typedef struct {
    row sum;
    uint64_t scalars[3];
} scaled_row;

void known_scaled_sums(void **state) {
    (void)state;
    static const scaled_row sums[] = {
        /* Each input has its own scalar, and integers wrap. */
        {{TUTTI_U32, SCALED, 3, {1, 2, 3}, 123}, {100, 10, 1}},
        {{TUTTI_U8, SCALED, 2, {200, 100}, 188}, {2, 3}},
        {{TUTTI_I16, SCALED, 2, {-3, 5}, -29}, {0xfffe, 0xfff9}},
        {{TUTTI_I64, SCALED, 2, {TWO_53 + 1, 1}, 2 * TWO_53}, {TWO_53 + 1, -1}},
        /* Order: 2^12 * 2^12 + 2 * 0.5 + 2 * 0.5, and the reverse. */
        {{TUTTI_F32, SCALED, 3, {0x45800000, 0x40000000, 0x40000000}, 0x4b800000},
         {0x45800000, 0x3f000000, 0x3f000000}},
        {{TUTTI_F32, SCALED, 3, {0x40000000, 0x40000000, 0x45800000}, 0x4b800001},
         {0x3f000000, 0x3f000000, 0x45800000}},
        /* A lone input is scaled too: 0 * -1 is -0, and half of 6 subnormal units is 3. */
        {{TUTTI_F32, SCALED, 1, {0}, 0x80000000}, {0xbf800000}},
        {{TUTTI_BF16, SCALED, 1, {6}, 3}, {0x3f00}},
        /* A scalar of 0 does not hide an infinity. */
        {{TUTTI_F16, SCALED, 2, {0x3c00, 0x7c00}, 0x7e00}, {0x3c00, 0}},
    };
    for (size_t i = 0; i < sizeof sums / sizeof *sums; i++)
        check_row(level_under_test(), &sums[i].sum, sums[i].scalars);
}

/* A kernel could go wrong with either of the two products alone. */
static void check_in_both_orders(const scaled_row *known, size_t count) {
    for (size_t i = 0; i < count; i++) {
        row swapped = known[i].sum;
        swapped.inputs[0] = known[i].sum.inputs[1];
        swapped.inputs[1] = known[i].sum.inputs[0];
        uint64_t swapped_scalars[] = {known[i].scalars[1], known[i].scalars[0]};
        check_row(level_under_test(), &known[i].sum, known[i].scalars);
        check_row(level_under_test(), &swapped, swapped_scalars);
    }
}

/* F16 and F8 have no such case: all their products are exact in F32. */
void products_are_not_fused_with_the_sum(void **state) {
    (void)state;
    static const scaled_row sums[] = {
        /* (1 + e)^2 rounds to 1 + 2e, which the other term cancels. Fusing leaves e^2. */
        {{TUTTI_F32, SCALED, 2, {0x3f800001, 0xbf800002}, 0}, {0x3f800001, 0x3f800000}},
        {{TUTTI_F64, SCALED, 2, {0x3ff0000000000001, 0xbff0000000000002}, 0},
         {0x3ff0000000000001, 0x3ff0000000000000}},
        /* 2^127 * 2 overflows before -2^127 is added. Fusing gives 2^127. */
        {{TUTTI_BF16, SCALED, 2, {0x7f00, 0xff00}, 0x7f80}, {0x4000, 0x3f80}},
    };
    check_in_both_orders(sums, sizeof sums / sizeof *sums);
}

void products_are_not_narrowed_before_the_sum(void **state) {
    (void)state;
    static const scaled_row sums[] = {
        /* (1 + e)^2 - (1 + 2e) is e^2, where e is the type's last place. Narrowing gives 0. */
        {{TUTTI_F16, SCALED, 2, {0x3c01, 0xbc02}, 0x0010}, {0x3c01, 0x3c00}},
        {{TUTTI_BF16, SCALED, 2, {0x3f81, 0xbf82}, 0x3880}, {0x3f81, 0x3f80}},
        {{TUTTI_F8E4M3, SCALED, 2, {0x39, 0xba}, 0x08}, {0x39, 0x38}},
        {{TUTTI_F8E5M2, SCALED, 2, {0x3d, 0xbe}, 0x2c}, {0x3d, 0x3c}},
        /* Nor can a product overflow the short type: largest * 2 - largest. */
        {{TUTTI_F16, SCALED, 2, {0x7bff, 0xfbff}, 0x7bff}, {0x4000, 0x3c00}},
        {{TUTTI_F8E4M3, SCALED, 2, {0x7e, 0xfe}, 0x7e}, {0x40, 0x38}},
    };
    check_in_both_orders(sums, sizeof sums / sizeof *sums);
}
