/* The residual and RMSNorm on the host, as docs/arithmetic.md defines them, written once for every
   level. It works in pairs of F32 vectors. A pair holds the even and the odd elements, or else the
   first and the second half, whichever the type's conversions give. */
#ifndef REDUCE_NORM_H
#define REDUCE_NORM_H

#include <float.h>

#include "reduce/kernels.h"

enum { LANES = VECTOR_BYTES / 4, PAIR_ELEMENTS = 2 * LANES };

INLINE bool is_even_and_odd(tutti_type type) {
    return type == TUTTI_BF16 || (type == TUTTI_F16 && F16_WIDENS_EVEN_AND_ODD);
}

INLINE void widen_pair(tutti_type type, const char *from, vector pair[2]) {
    if (type == TUTTI_F16) {
        f16_widen(from, pair);
    } else if (type == TUTTI_BF16) {
        bf16_widen(vector_load(from), pair);
    } else {
        pair[0] = vector_load(from);
        pair[1] = vector_load(from + sizeof(vector));
    }
}

INLINE vector narrow_pair(tutti_type type, const vector pair[2]) {
    return type == TUTTI_F16 ? f16_narrow(pair) : type == TUTTI_BF16 ? bf16_narrow(pair) : pair[0];
}

/* `count` is PAIR_ELEMENTS, except at the end of a row. The missing elements are 0. */
INLINE void load_pair(tutti_type type, const char *from, size_t count, vector pair[2]) {
    vector padded[2] = {0};
    if (count < PAIR_ELEMENTS)
        from = memcpy(padded, from, count * (size_t)element_bytes(type));
    widen_pair(type, from, pair);
}

/* It leaves in `pair` the rounded values. */
INLINE void store_pair(tutti_type type, char *to, size_t count, vector pair[2]) {
    vector elements[2] = {narrow_pair(type, pair), pair[1]};
    if (count < PAIR_ELEMENTS) {
        memcpy(to, (vector[2]){elements[0], elements[1]}, count * (size_t)element_bytes(type));
    } else {
        vector_store(to, elements[0]);
        if (type == TUTTI_F32)
            vector_store(to + sizeof(vector), elements[1]);
    }
    widen_pair(type, (const char *)elements, pair);
}

/* For values of at most 448 and a little, which rounds to that. */
INLINE vector e4m3_codes(vector wide) {
    vector magnitude = wide & 0x7fffffff;
    vector normal = (magnitude - ((127U - 7) << 23) + 0x7ffff + ((magnitude >> 20) & 1)) >> 20;
    /* The last place of 2^14 is that of a subnormal, so the addition rounds. */
    vector subnormal = (vector)((f32v)magnitude + 0x1p14F) - f32_repeat(0x1p14F);
    vector code =
        vector_select(vector_below(4, true, magnitude, f32_repeat(0x1p-6F)), subnormal, normal);
    vector is_nan = (vector)((i32v)magnitude > 0x7f800000);
    return ((code | is_nan) & 0x7f) | ((wide >> 24) & 0x80);
}

INLINE void store_e4m3(tutti_type type, char *to, size_t count, const vector pair[2]) {
    typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
    typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));
    vector codes[2] = {e4m3_codes(pair[0]), e4m3_codes(pair[1])};
    if (is_even_and_odd(type)) {
        lane_halves both = __builtin_convertvector(codes[0] | codes[1] << 8, lane_halves);
        memcpy(to, &both, count);
    } else {
        lane_bytes halves[2] = {__builtin_convertvector(codes[0], lane_bytes),
                                __builtin_convertvector(codes[1], lane_bytes)};
        memcpy(to, halves, count);
    }
}

#define EVERY_OTHER_16(first) (first), (first) + 2, (first) + 4, (first) + 6
#define EVERY_OTHER_32(first) EVERY_OTHER_16(first), EVERY_OTHER_16((first) + 8)
#define EVERY_OTHER_64(first) EVERY_OTHER_32(first), EVERY_OTHER_32((first) + 16)
#define EVERY_OTHER_IN(bytes, first) EVERY_OTHER_##bytes(first)
#ifdef __clang__
#define EVERY_OTHER(bytes, a, b, first) __builtin_shufflevector(a, b, EVERY_OTHER_IN(bytes, first))
#else
#define EVERY_OTHER(bytes, a, b, first)                                                            \
    __builtin_shuffle(a, b, (i32v){EVERY_OTHER_IN(bytes, first)})
#endif

/* The sums of neighbours in `a`, and then those in `b`. */
INLINE f32v add_neighbours(f32v a, f32v b) {
    return EVERY_OTHER(VECTOR_BYTES, a, b, 0) + EVERY_OTHER(VECTOR_BYTES, a, b, 1);
}

/* Where bit n of `count` is set, the lanes of levels[n] are the sums of 2^n of the added vectors.
 */
struct pairwise_sum {
    f32v levels[64];
    size_t count;
};

INLINE void pairwise_add(struct pairwise_sum *sum, f32v terms) {
    int level = 0;
    for (size_t rest = sum->count++; rest & 1; rest >>= 1)
        terms = add_neighbours(sum->levels[level++], terms);
    sum->levels[level] = terms;
}

/* Adding 0 changes no sum of squares, so zeros fill the tree up to a power of two. */
INLINE float pairwise_total(const struct pairwise_sum *sum) {
    const f32v zeros = {0};
    f32v terms = zeros;
    for (int level = 0; sum->count >> level; level++)
        terms = sum->count >> level & 1 ? add_neighbours(sum->levels[level], terms)
                                        : add_neighbours(terms, zeros);
    for (int lanes = LANES; lanes > 1; lanes /= 2)
        terms = add_neighbours(terms, zeros);
    return terms[0];
}

/* One row, as its passes go over it. */
struct norm_row {
    struct norm_args args; /* with the row's own addresses */
    float factor, scale;   /* the first is the reciprocal of the root mean square */
    vector largest;        /* magnitudes, whose bits put NaN above all */
};

INLINE f32v add_residual(tutti_type type, const struct norm_row *row, size_t at, size_t count) {
    size_t offset = at * (size_t)element_bytes(type);
    vector pair[2], residual[2];
    load_pair(type, row->args.out + offset, count, pair);
    if (row->args.residual) {
        load_pair(type, row->args.residual + offset, count, residual);
        pair[0] = (vector)((f32v)pair[0] + (f32v)residual[0]);
        pair[1] = (vector)((f32v)pair[1] + (f32v)residual[1]);
    }
    store_pair(type, row->args.new_residual + offset, count, pair);
    f32v a = (f32v)pair[0] * (f32v)pair[0], b = (f32v)pair[1] * (f32v)pair[1];
    return is_even_and_odd(type) ? a + b : add_neighbours(a, b);
}

INLINE void normalise(tutti_type type, const struct norm_row *row, size_t at, size_t count,
                      vector pair[2]) {
    size_t offset = at * (size_t)element_bytes(type);
    vector weight[2];
    load_pair(type, row->args.new_residual + offset, count, pair);
    load_pair(type, row->args.weight + offset, count, weight);
    UNROLLED for (int i = 0; i < 2; i++) {
        pair[i] =
            (vector)((f32v)pair[i] * row->factor * ((f32v)weight[i] + row->args.weight_offset));
    }
}

INLINE void write_out(tutti_type type, struct norm_row *row, size_t at, size_t count) {
    vector pair[2];
    normalise(type, row, at, count, pair);
    if (row->args.fp8_out)
        row->largest = vector_max(4, true, row->largest,
                                  vector_max(4, true, pair[0] & 0x7fffffff, pair[1] & 0x7fffffff));
    store_pair(type, row->args.out + at * (size_t)element_bytes(type), count, pair);
}

INLINE void write_fp8(tutti_type type, const struct norm_row *row, size_t at, size_t count) {
    vector pair[2];
    normalise(type, row, at, count, pair);
    pair[0] = (vector)((f32v)pair[0] / row->scale);
    pair[1] = (vector)((f32v)pair[1] / row->scale);
    store_e4m3(type, row->args.fp8_out + at, count, pair);
}

INLINE float fp8_scale(vector largest) {
    float scale = FLT_MIN;
    for (int lane = 0; lane < LANES; lane++) {
        if (largest[lane] >= 0x7f800000)
            return __builtin_nanf("");
        float needed = ((f32v)largest)[lane] / E4M3_LARGEST;
        scale = needed > scale ? needed : scale;
    }
    return scale;
}

/* Runs `statement` with `at` and `count`, which is a constant but for the last time. */
#define FOR_EACH_PAIR(width, statement)                                                            \
    do {                                                                                           \
        size_t at = 0, count = PAIR_ELEMENTS;                                                      \
        for (; (width)-at >= PAIR_ELEMENTS; at += PAIR_ELEMENTS)                                   \
            statement;                                                                             \
        count = (width) % PAIR_ELEMENTS;                                                           \
        if (count > 0)                                                                             \
            statement;                                                                             \
    } while (0)

INLINE void norm_rows(tutti_type type, const struct norm_args *args) {
    size_t width = args->width;
    for (size_t index = 0; index < args->rows; index++) {
        struct norm_row row = {.args = norm_args_of_rows(args, index, 1)};
        struct pairwise_sum squares;
        squares.count = 0;
        FOR_EACH_PAIR(width, pairwise_add(&squares, add_residual(type, &row, at, count)));
        row.factor = 1 / __builtin_sqrtf(pairwise_total(&squares) / (float)width + args->epsilon);
        FOR_EACH_PAIR(width, write_out(type, &row, at, count));
        if (!args->fp8_out)
            continue;
        *row.args.row_scales = row.scale = fp8_scale(row.largest);
        FOR_EACH_PAIR(width, write_fp8(type, &row, at, count));
    }
}

#define DEFINE_NORM(type, name)                                                                    \
    static void norm_##name(const struct norm_args *args) {                                        \
        norm_rows(type, args);                                                                     \
    }
NORM_TYPES(DEFINE_NORM)

#define SET_NORM(type, name) table->norm[type] = norm_##name;
static inline void install_norms(reduce_table *table) {
    NORM_TYPES(SET_NORM)
}

#endif
