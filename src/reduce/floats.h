/* Conversions of float vectors: the short types to and from F32, and all types to and from keys. */
#ifndef REDUCE_FLOATS_H
#define REDUCE_FLOATS_H

#include "reduce/table.h"
#include "reduce/vector.h"

/* Each level defines these two. Like all conversions here, they may spread the elements over the
   lanes in any order that the other one undoes. A NaN of all ones stays all ones. */
INLINE void f16_widen(const void *halves, vector wide[2]);
INLINE vector f16_narrow(const vector wide[2]);

INLINE void bf16_widen(vector halves, vector wide[2]) {
    wide[0] = halves << 16;
    wide[1] = halves & 0xffff0000;
}

/* A NaN is an input's, a scalar's or the default one, so its low half is 0 and cannot carry. */
INLINE vector bf16_round(vector wide) {
    return wide + 0x7fff + ((wide >> 16) & 1);
}

INLINE vector bf16_narrow(const vector wide[2]) {
    return (bf16_round(wide[0]) >> 16) | (bf16_round(wide[1]) & 0xffff0000);
}

/* F8 converts by way of F16. E5M2 is the high byte of an F16. E4M3, moved one bit further down, is
   the F16 of 1/256 of its value, subnormals included. */
#define E4M3_SCALE 256.0F

INLINE void f8_widen_high_bytes(tutti_type type, u16v high, vector wide[2]) {
    if (type == TUTTI_F8E5M2) {
        f16_widen(&high, wide);
        return;
    }
    /* The shift copies the sign into the exponent's top bit. Only NaN may keep it set. */
    u16v moved = (u16v)((i16v)high >> 1);
    moved ^= (moved + 0x80) & 0x4000;
    f16_widen(&moved, wide);
    wide[0] = (vector)((f32v)wide[0] * E4M3_SCALE);
    wide[1] = (vector)((f32v)wide[1] * E4M3_SCALE);
}

INLINE void f8_widen(tutti_type type, vector bytes, vector wide[4]) {
    f8_widen_high_bytes(type, (u16v)bytes << 8, wide);
    f8_widen_high_bytes(type, (u16v)bytes & 0xff00, wide + 2);
}

INLINE vector f32_repeat(float value) {
    return (vector)((f32v){0} + value);
}

/* Saturates and rounds while still in F32, so that the step to F16 is exact. Adding a power of two
   whose last place is the F8's last place makes the hardware do the rounding. */
INLINE vector f8_round(vector wide, int fraction_bits, float largest) {
    vector magnitude = wide & 0x7fffffff;
    vector is_nan = (vector)((i32v)magnitude > 0x7f800000);
    magnitude = vector_min(4, true, magnitude, f32_repeat(largest));
    vector binade = vector_max(4, true, magnitude & 0x7f800000, f32_repeat(0x1p-14F));
    f32v rounder = (f32v)(binade + ((23U - fraction_bits) << 23));
    return (vector)((f32v)magnitude + rounder - rounder) | (wide & 0x80000000) | is_nan;
}

INLINE u16v f8_narrow_to_high_bytes(tutti_type type, const vector wide[2]) {
    vector rounded[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        rounded[i] = type == TUTTI_F8E5M2 ? f8_round(wide[i], 2, 57344)
                                          : f8_round((vector)((f32v)wide[i] * (1 / E4M3_SCALE)), 3,
                                                     448 / E4M3_SCALE);
    }
    u16v halves = (u16v)f16_narrow(rounded);
    return type == TUTTI_F8E5M2 ? halves & 0xff00 : (halves & 0x8000) | ((halves << 1) & 0x7f00);
}

INLINE vector f8_narrow(tutti_type type, const vector wide[4]) {
    return (vector)((f8_narrow_to_high_bytes(type, wide) >> 8) |
                    f8_narrow_to_high_bytes(type, wide + 2));
}

/* Its own inverse. As signed integers the results run -NaN, -inf ... -0, +0 ... +inf, +NaN. */
INLINE vector float_flip_negatives(int width, vector bits) {
    vector magnitude_mask = vector_repeat(width, UINT64_MAX >> (65 - 8 * width));
    return bits ^ (vector_below(width, true, bits, (vector){0}) & magnitude_mask);
}

/* Adding this wraps the NaNs of one end of that order round to the other: the end that loses for
   MIN and MAX, and the one that wins for MINIMUM and MAXIMUM. */
INLINE uint64_t float_key_offset(tutti_type type, tutti_op op) {
    static const uint64_t nans_per_sign[TYPE_COUNT] = {
        [TUTTI_F16] = 0x3ff,           [TUTTI_BF16] = 0x7f, [TUTTI_F32] = 0x7fffff,
        [TUTTI_F64] = 0xfffffffffffff, [TUTTI_F8E4M3] = 1,  [TUTTI_F8E5M2] = 3};
    return op == TUTTI_MAX || op == TUTTI_MINIMUM ? nans_per_sign[type] : -nans_per_sign[type];
}

/* Those four only choose, so they need no widening: they compare these keys as signed integers. */
INLINE vector float_to_key(tutti_type type, tutti_op op, vector bits) {
    int width = element_bytes(type);
    vector offset = vector_repeat(width, float_key_offset(type, op));
    return vector_add(width, float_flip_negatives(width, bits), offset);
}

/* Every NaN becomes the one that has all bits but the sign. */
INLINE vector float_unify_nans(tutti_type type, vector bits) {
    int width = element_bytes(type);
    uint64_t nan = UINT64_MAX >> (65 - 8 * width);
    vector last_number = vector_repeat(width, nan - float_key_offset(type, TUTTI_MAX));
    vector nans = vector_repeat(width, nan);
    return vector_select(vector_below(width, true, last_number, bits & nans), nans, bits);
}

INLINE vector float_from_key(tutti_type type, tutti_op op, vector key) {
    int width = element_bytes(type);
    vector offset = vector_repeat(width, -float_key_offset(type, op));
    vector bits = float_flip_negatives(width, vector_add(width, key, offset));
    if (op_keeps_nan(op))
        bits = float_unify_nans(type, bits);
    if (type != TUTTI_F8E5M2)
        return bits;
    /* Infinity saturates: a true comparison is -1, and the largest value is one code down. */
    return vector_add(1, bits, (vector)(((u8v)bits & 0x7f) == 0x7c));
}

#endif
