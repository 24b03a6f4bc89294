/* Every value of the short types, every rounding tie, and the special values of the floats. */
#include <string.h>

#include "suite.h"

enum { VALUES = 1 << 16 };

static const struct {
    tutti_type type;
    int fraction_bits;
} floats[] = {{TUTTI_F8E4M3, 3}, {TUTTI_F8E5M2, 2}, {TUTTI_F16, 10},
              {TUTTI_BF16, 7},   {TUTTI_F32, 23},   {TUTTI_F64, 52}};
enum { SHORT_FLOATS = 4, ALL_FLOATS = sizeof floats / sizeof *floats };

static uint64_t columns[3][VALUES];

static void put(tutti_type type, int column, size_t index, uint64_t bits) {
    size_t size = tutti_type_size(type);
    memcpy((char *)columns[column] + index * size, &bits, size);
}

static void check_columns(tutti_type type, tutti_op op, int input_count, size_t count) {
    reduction r = {type, op, input_count, count, .inputs = {columns[0], columns[1], columns[2]}};
    draw_scalars(&r, input_count);
    check_reduction(level_under_test(), &r);
}

static void check_every_op(tutti_type type, int input_count, size_t count) {
    for (tutti_op op = TUTTI_SUM; op < OP_COUNT; op++)
        if (has_kernel(type, op))
            check_columns(type, op, input_count, count);
    check_columns(type, SCALED, input_count, count);
}

/* The first input and the later ones take different paths, so the scalar goes to each in turn. */
static void check_scalar(tutti_type type, uint64_t scalar, size_t count) {
    for (int last = 0; last < 2; last++) {
        reduction r = {type, SCALED, last + 1, count, .inputs = {columns[1], columns[1]}};
        draw_scalars(&r, scalar);
        r.inputs[last] = columns[0];
        r.scalars[last] = scalar;
        check_reduction(level_under_test(), &r);
    }
}

void every_pair_of_bytes(void **state) {
    (void)state;
    for (size_t i = 0; i < VALUES; i++) {
        put(TUTTI_U8, 0, i, i);
        put(TUTTI_U8, 1, i, i >> 8);
    }
    reference_fill(TUTTI_U8, columns[2], VALUES, 3);
    for (tutti_type type = 0; type < (tutti_type)TYPE_COUNT; type++)
        for (int input_count = 1; input_count <= 3 && tutti_type_size(type) == 1; input_count++)
            check_every_op(type, input_count, VALUES);
}

void every_16_bit_value(void **state) {
    (void)state;
    for (size_t i = 0; i < VALUES; i++)
        put(TUTTI_U16, 0, i, i);
    for (tutti_type type = 0; type < (tutti_type)TYPE_COUNT; type++) {
        if (tutti_type_size(type) != 2)
            continue;
        reference_fill(type, columns[1], VALUES, 4);
        reference_fill(type, columns[2], VALUES, 5);
        for (int input_count = 1; input_count <= 3; input_count++)
            check_every_op(type, input_count, VALUES);
    }
}

/* The code of 2^(exponent - bias), subnormal if need be, and of 0 where that is too small. */
static uint64_t power_of_two(int fraction_bits, int exponent) {
    if (exponent > 0)
        return (uint64_t)exponent << fraction_bits;
    return exponent > -fraction_bits ? UINT64_C(1) << (fraction_bits - 1 + exponent) : 0;
}

/* Each value, plus half its last place, plus or minus a nudge `depth` bits smaller still. */
static void check_nudged_ties(tutti_type type, int fraction_bits, int depth) {
    uint64_t sign = UINT64_C(1) << (8 * tutti_type_size(type) - 1);
    for (uint64_t nudge_sign = 0; nudge_sign <= sign; nudge_sign += sign) {
        for (uint64_t code = 0; code < 2 * sign; code++) {
            int half = (int)((code & ~sign) >> fraction_bits) - fraction_bits - 1;
            put(type, 0, code, code);
            put(type, 1, code, (code & sign) | power_of_two(fraction_bits, half));
            put(type, 2, code, nudge_sign | power_of_two(fraction_bits, half - depth));
        }
        check_columns(type, TUTTI_SUM, 3, 2 * sign);
    }
    check_columns(type, TUTTI_SUM, 2, 2 * sign);
}

/* Half the last place of a subnormal has no code, but the average of two neighbours is that tie. */
static void check_midpoints(tutti_type type) {
    size_t codes = (size_t)1 << (8 * tutti_type_size(type));
    for (size_t code = 0; code < codes; code++) {
        put(type, 0, code, code);
        put(type, 1, code, code + 1);
    }
    check_columns(type, TUTTI_AVG, 2, codes);
}

void ties_and_their_neighbours(void **state) {
    (void)state;
    for (int f = 0; f < SHORT_FLOATS; f++) {
        int last_place_of_f32 = 23 - floats[f].fraction_bits - 1;
        check_nudged_ties(floats[f].type, floats[f].fraction_bits, 1);
        check_nudged_ties(floats[f].type, floats[f].fraction_bits, last_place_of_f32 / 2);
        check_nudged_ties(floats[f].type, floats[f].fraction_bits, last_place_of_f32);
        check_midpoints(floats[f].type);
    }
}

/* Both signs of the extreme exponents and that of 1, each with the extreme fractions and 1/2. */
enum { SPECIALS = 2 * 5 * 4 };

static uint64_t special(tutti_type type, int fraction_bits, size_t index) {
    uint64_t sign = UINT64_C(1) << (8 * tutti_type_size(type) - 1);
    uint64_t one = UINT64_C(1) << fraction_bits, top = (sign - 1) >> fraction_bits;
    uint64_t exponents[] = {0, 1, top / 2, top - 1, top};
    uint64_t fractions[] = {0, 1, one / 2, one - 1};
    return (index / 20) * sign + exponents[index / 4 % 5] * one + fractions[index % 4];
}

void every_pair_of_special_floats(void **state) {
    (void)state;
    for (int f = 0; f < ALL_FLOATS; f++) {
        tutti_type type = floats[f].type;
        for (size_t i = 0; i < SPECIALS * SPECIALS; i++) {
            put(type, 0, i, special(type, floats[f].fraction_bits, i % SPECIALS));
            put(type, 1, i, special(type, floats[f].fraction_bits, i / SPECIALS));
        }
        check_every_op(type, 2, SPECIALS * SPECIALS);
    }
}

void every_byte_as_a_scalar(void **state) {
    (void)state;
    enum { BYTES = 256 };
    for (size_t i = 0; i < BYTES; i++)
        put(TUTTI_U8, 0, i, i);
    reference_fill(TUTTI_U8, columns[1], BYTES, 6);
    for (tutti_type type = 0; type < (tutti_type)TYPE_COUNT; type++)
        for (uint64_t scalar = 0; scalar < BYTES && tutti_type_size(type) == 1; scalar++)
            check_scalar(type, scalar, BYTES);
}

void every_special_float_as_a_scalar(void **state) {
    (void)state;
    for (int f = 0; f < ALL_FLOATS; f++) {
        tutti_type type = floats[f].type;
        for (size_t i = 0; i < SPECIALS; i++)
            put(type, 0, i, special(type, floats[f].fraction_bits, i));
        reference_fill(type, columns[1], SPECIALS, 7);
        for (size_t i = 0; i < SPECIALS; i++)
            check_scalar(type, special(type, floats[f].fraction_bits, i), SPECIALS);
    }
}
