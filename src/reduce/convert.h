/* The conversions of convert_args.h on the host, written once for every level. It works on a block
   at a time, as F32 in the elements' order. Word w of a block's bytes holds elements w, w + 32,
   w + 64 and w + 96, which takes only shifts, and is the same at every level. */
#ifndef REDUCE_CONVERT_H
#define REDUCE_CONVERT_H

#include "base/numbers.h"
#include "reduce/norm.h"

enum { BLOCK_VECTORS = INT8_BLOCK / LANES, CODE_VECTORS = BLOCK_VECTORS / 4 };

typedef uint16_t half_vector __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vector load_halves(const char *from) {
    half_vector halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, vector);
}

INLINE void store_halves(char *to, vector low_halves) {
    half_vector halves = __builtin_convertvector(low_halves, half_vector);
    memcpy(to, &halves, sizeof halves);
}

INLINE void widen_in_order(tutti_type type, const char *from, vector pair[2]) {
    if (!is_even_and_odd(type)) {
        widen_pair(type, from, pair);
        return;
    }
    UNROLLED for (int i = 0; i < 2; i++) {
        vector evens = load_halves(from + i * sizeof(half_vector)), wide[2];
        widen_pair(type, (const char *)&evens, wide);
        pair[i] = wide[0];
    }
}

INLINE void narrow_in_order(tutti_type type, char *to, const vector pair[2]) {
    if (!is_even_and_odd(type)) {
        store_pair(type, to, PAIR_ELEMENTS, (vector[2]){pair[0], pair[1]});
        return;
    }
    UNROLLED for (int i = 0; i < 2; i++) {
        /* An F32 NaN's low half could carry, or be all that it has. */
        vector is_nan = (vector)((i32v)(pair[i] & 0x7fffffff) > 0x7f800000);
        vector wide = vector_select(is_nan, vector_repeat(4, 0x7fff0000), pair[i]);
        store_halves(to + i * sizeof(half_vector), narrow_pair(type, (vector[2]){wide}));
    }
}

INLINE void take_term(vector *sum, vector term, bool adds) {
    *sum = adds ? (vector)((f32v)*sum + (f32v)term) : term;
}

/* `count` is INT8_BLOCK, except at the end of a share. The missing elements are 0. */
INLINE void read_floats(tutti_type type, const char *from, size_t count, vector *block, bool adds) {
    const size_t element = (size_t)element_bytes(type);
    char padded[INT8_BLOCK * sizeof(float)];
    if (count < INT8_BLOCK)
        from = memcpy(memset(padded, 0, sizeof padded), from, count * element);
    UNROLLED for (size_t i = 0; i < BLOCK_VECTORS; i += 2) {
        vector pair[2];
        widen_in_order(type, from + i * LANES * element, pair);
        take_term(&block[i], pair[0], adds);
        take_term(&block[i + 1], pair[1], adds);
    }
}

INLINE void write_floats(tutti_type type, char *to, size_t count, const vector *block) {
    const size_t element = (size_t)element_bytes(type);
    char padded[INT8_BLOCK * sizeof(float)], *whole = count < INT8_BLOCK ? padded : to;
    UNROLLED for (size_t i = 0; i < BLOCK_VECTORS; i += 2) {
        narrow_in_order(type, whole + i * LANES * element, &block[i]);
    }
    if (count < INT8_BLOCK)
        memcpy(to, padded, count * element);
}

INLINE void read_codes(const char *from, float scale, vector *block, bool adds) {
    for (size_t i = 0; i < CODE_VECTORS; i++) {
        vector words = vector_load(from + i * sizeof(vector));
        UNROLLED for (size_t byte = 0; byte < 4; byte++) {
            i32v codes = (i32v)(words << (24 - 8 * byte)) >> 24;
            take_term(&block[byte * CODE_VECTORS + i],
                      (vector)(__builtin_convertvector(codes, f32v) * scale), adds);
        }
    }
}

/* Magnitudes are ordered as their bits, with NaN above infinity. */
INLINE float scale_of_block(const vector *block) {
    int32_t bits[INT8_BLOCK], most = 0;
    float largest;
    memcpy(bits, block, sizeof bits);
    for (int i = 0; i < INT8_BLOCK; i++)
        most = (bits[i] & 0x7fffffff) > most ? bits[i] & 0x7fffffff : most;
    memcpy(&largest, &most, sizeof largest);
    if (most >= 0x7f800000)
        return __builtin_nanf("");
    float scale = largest / 127;
    return scale < INT8_LEAST_SCALE     ? INT8_LEAST_SCALE
           : scale > INT8_LARGEST_SCALE ? INT8_LARGEST_SCALE
                                        : scale;
}

INLINE float write_codes(char *to, const vector *block) {
    const float scale = scale_of_block(block), inverse = 1 / scale;
    for (size_t i = 0; i < CODE_VECTORS; i++) {
        vector words = {0};
        UNROLLED for (size_t byte = 0; byte < 4; byte++) {
            f32v rounded = (f32v)block[byte * CODE_VECTORS + i] * inverse + INT8_ROUNDER;
            words |= ((vector)rounded & 0xff) << 8 * byte;
        }
        vector_store(to + i * sizeof(vector), words);
    }
    return scale;
}

INLINE size_t scale_offset(const struct convert_args *args, size_t first) {
    return round_up(args->count, INT8_BLOCK) + first / INT8_BLOCK * sizeof(float);
}

/* These two take the block that starts at element `first` of a share. */
INLINE void read_block(const struct convert_args *args, const char *share, size_t first,
                       size_t count, vector *block, bool adds) {
    if (args->from_format == INT8_BLOCKS)
        read_codes(share + first, *(const float *)(share + scale_offset(args, first)), block, adds);
    else if (args->from_format == TUTTI_F32)
        read_floats(TUTTI_F32, share + 4 * first, count, block, adds);
    else if (args->from_format == TUTTI_BF16)
        read_floats(TUTTI_BF16, share + 2 * first, count, block, adds);
    else
        read_floats(TUTTI_F16, share + 2 * first, count, block, adds);
}

INLINE void write_block(const struct convert_args *args, char *share, size_t first, size_t count,
                        const vector *block) {
    if (args->to_format == INT8_BLOCKS)
        *(float *)(share + scale_offset(args, first)) = write_codes(share + first, block);
    else if (args->to_format == TUTTI_F32)
        write_floats(TUTTI_F32, share + 4 * first, count, block);
    else if (args->to_format == TUTTI_BF16)
        write_floats(TUTTI_BF16, share + 2 * first, count, block);
    else
        write_floats(TUTTI_F16, share + 2 * first, count, block);
}

static void convert_shares(const struct convert_args *given) {
    const struct convert_args args = *given; /* which no store can change */
    for (size_t share = 0; share * args.count < args.total; share++) {
        const size_t length = min_size(args.count, args.total - share * args.count);
        const char *from = args.from + share * args.from_stride;
        for (size_t first = 0; first < length; first += INT8_BLOCK) {
            const size_t count = min_size(length - first, INT8_BLOCK);
            vector block[BLOCK_VECTORS];
            read_block(&args, from, first, count, block, false);
            for (size_t term = 1; term < (size_t)args.terms; term++)
                read_block(&args, from + term * args.from_stride, first, count, block, true);
            for (int i = 0; args.divisor > 1 && i < BLOCK_VECTORS; i++)
                block[i] = (vector)((f32v)block[i] / (float)args.divisor);
            write_block(&args, args.to + share * args.to_stride, first, count, block);
        }
    }
}

#endif
