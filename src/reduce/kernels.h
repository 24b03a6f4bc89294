/* Every host kernel, written once. A level defines VECTOR_BYTES and the F16 conversions. */
#ifndef REDUCE_KERNELS_H
#define REDUCE_KERNELS_H

#include "reduce/floats.h"
#include "reduce/table.h"
#include "reduce/vector.h"

enum { MAX_PARTS = 4, MAX_VECTORS_PER_ITERATION = 4 };

INLINE bool is_signed_integer(tutti_type type) {
    return type == TUTTI_I8 || type == TUTTI_I16 || type == TUTTI_I32 || type == TUTTI_I64;
}

INLINE bool uses_keys(tutti_type type, tutti_op op) {
    return type_is_float(type) && op_is_min_or_max(op);
}

/* How many accumulators one vector of elements widens to. */
INLINE int part_count(tutti_type type, tutti_op op) {
    bool widens = type_is_float(type) && !uses_keys(type, op) && element_bytes(type) < 4;
    return widens ? 4 / element_bytes(type) : 1;
}

/* It takes an address because F16 converts fastest straight from memory. */
INLINE void widen(tutti_type type, tutti_op op, const void *from, vector *parts) {
    vector elements = vector_load(from);
    if (part_count(type, op) == 1)
        parts[0] = uses_keys(type, op) ? float_to_key(type, op, elements) : elements;
    else if (type == TUTTI_F16)
        f16_widen(from, parts);
    else if (type == TUTTI_BF16)
        bf16_widen(elements, parts);
    else
        f8_widen(type, elements, parts);
}

INLINE vector narrow(tutti_type type, tutti_op op, const vector *parts) {
    if (part_count(type, op) == 1)
        return uses_keys(type, op) ? float_from_key(type, op, parts[0]) : parts[0];
    if (type == TUTTI_F16)
        return f16_narrow(parts);
    return type == TUTTI_BF16 ? bf16_narrow(parts) : f8_narrow(type, parts);
}

#define FLOATWISE(type, a, operator, b)                                                            \
    ((type) == TUTTI_F64 ? (vector)((f64v)(a) operator(f64v)(b))                                   \
                         : (vector)((f32v)(a) operator(f32v)(b)))

INLINE vector combine(tutti_type type, tutti_op op, vector a, vector b) {
    int width = element_bytes(type);
    bool is_float = type_is_float(type);
    switch (op) {
    case TUTTI_PROD: return is_float ? FLOATWISE(type, a, *, b) : vector_multiply(width, a, b);
    case TUTTI_MINIMUM:
    case TUTTI_MIN: return vector_min(width, is_float || is_signed_integer(type), a, b);
    case TUTTI_MAXIMUM:
    case TUTTI_MAX: return vector_max(width, is_float || is_signed_integer(type), a, b);
    case TUTTI_BAND: return a & b;
    case TUTTI_BOR: return a | b;
    case TUTTI_BXOR: return a ^ b;
    default: return is_float ? FLOATWISE(type, a, +, b) : vector_add(width, a, b);
    }
}

INLINE int divisor_of(tutti_op op, const uint64_t *scalars) {
    return op == TUTTI_AVG ? (int)scalars[0] : 1;
}

INLINE vector divide(tutti_type type, vector sum, int divisor) {
    if (!type_is_float(type))
        return vector_divide(element_bytes(type), is_signed_integer(type), sum, divisor);
    return type == TUTTI_F64 ? (vector)((f64v)sum / (double)divisor)
                             : (vector)((f32v)sum / (float)divisor);
}

/* The input's scalar, widened, in every lane. Other operations have none, and ignore the result. */
INLINE vector load_scale(tutti_type type, tutti_op op, const uint64_t *scalars, int input) {
    if (op != SCALED_SUM)
        return (vector){0};
    vector elements = vector_repeat(element_bytes(type), scalars[input]), parts[MAX_PARTS];
    /* If GCC 12 sees the F16 conversion read half of a repeated value, it hoists that read above
       the value's definition, and crashes. */
    if (part_count(type, op) > 1 && type != TUTTI_BF16)
        __asm__("" : "+m"(elements));
    widen(type, op, &elements, parts);
    return parts[0];
}

INLINE void load_terms(tutti_type type, tutti_op op, const void *from, vector scale,
                       vector *parts) {
    widen(type, op, from, parts);
    if (op == SCALED_SUM) {
        UNROLLED for (int p = 0; p < part_count(type, op); p++) {
            parts[p] = combine(type, TUTTI_PROD, parts[p], scale);
        }
    }
}

INLINE void accumulate(tutti_type type, tutti_op op, const void *from, vector scale,
                       vector *totals) {
    vector parts[MAX_PARTS];
    load_terms(type, op, from, scale, parts);
    UNROLLED for (int p = 0; p < part_count(type, op); p++) {
        totals[p] = combine(type, op, totals[p], parts[p]);
    }
}

INLINE vector finish(tutti_type type, tutti_op op, vector *totals, int divisor) {
    if (op == TUTTI_AVG) {
        UNROLLED for (int p = 0; p < part_count(type, op); p++) {
            totals[p] = divide(type, totals[p], divisor);
        }
    }
    return narrow(type, op, totals);
}

/* Every input is read before anything is stored, so `out` may be one of them. */
INLINE void reduce_iteration(tutti_type type, tutti_op op, char *out, const void *const *inputs,
                             const uint64_t *scalars, int input_count, int divisor, size_t at,
                             int vectors) {
    vector totals[MAX_VECTORS_PER_ITERATION][MAX_PARTS];
    vector scale = load_scale(type, op, scalars, 0);
    UNROLLED for (int v = 0; v < vectors; v++) {
        load_terms(type, op, (const char *)inputs[0] + at + v * sizeof(vector), scale, totals[v]);
    }
    for (int i = 1; i < input_count; i++) {
        scale = load_scale(type, op, scalars, i);
        UNROLLED for (int v = 0; v < vectors; v++) {
            accumulate(type, op, (const char *)inputs[i] + at + v * sizeof(vector), scale,
                       totals[v]);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        vector_store(out + v * sizeof(vector), finish(type, op, totals[v], divisor));
    }
}

/* Light kernels need long iterations to hide the loop over inputs. Heavy ones would only grow. */
INLINE int vectors_per_iteration(tutti_type type, tutti_op op) {
    if (part_count(type, op) == MAX_PARTS)
        return 1;
    bool is_float_sum = type_is_float(type) && (op == TUTTI_AVG || op == SCALED_SUM);
    return op == TUTTI_SUM || is_float_sum ? MAX_VECTORS_PER_ITERATION : 2;
}

INLINE void reduce_vectors(tutti_type type, tutti_op op, char *out, const void *const *inputs,
                           const uint64_t *scalars, int input_count, size_t at, size_t end) {
    int vectors = vectors_per_iteration(type, op), divisor = divisor_of(op, scalars);
    size_t iteration = vectors * sizeof(vector);
    for (; vectors > 1 && end - at >= iteration; at += iteration, out += iteration)
        reduce_iteration(type, op, out, inputs, scalars, input_count, divisor, at, vectors);
    for (; at < end; at += sizeof(vector), out += sizeof(vector))
        reduce_iteration(type, op, out, inputs, scalars, input_count, divisor, at, 1);
}

INLINE void reduce_tail(tutti_type type, tutti_op op, char *out, const void *const *inputs,
                        const uint64_t *scalars, int input_count, size_t at, size_t end) {
    vector totals[MAX_PARTS];
    vector elements = vector_load_tail((const char *)inputs[0] + at, end - at);
    load_terms(type, op, &elements, load_scale(type, op, scalars, 0), totals);
    for (int i = 1; i < input_count; i++) {
        elements = vector_load_tail((const char *)inputs[i] + at, end - at);
        accumulate(type, op, &elements, load_scale(type, op, scalars, i), totals);
    }
    vector_store_tail(out, end - at, finish(type, op, totals, divisor_of(op, scalars)));
}

#define SUM_OPS(X, type, name)                                                                     \
    X(type, name, TUTTI_SUM) X(type, name, TUTTI_AVG) X(type, name, SCALED_SUM)
#define OTHER_OPS(X, type, name)                                                                   \
    X(type, name, TUTTI_PROD) X(type, name, TUTTI_MIN) X(type, name, TUTTI_MAX)
#define ARITHMETIC_OPS(X, type, name) SUM_OPS(X, type, name) OTHER_OPS(X, type, name)
#define NAN_KEEPING_OPS(X, type, name) X(type, name, TUTTI_MINIMUM) X(type, name, TUTTI_MAXIMUM)
#define BITWISE_OPS(X, type, name)                                                                 \
    X(type, name, TUTTI_BAND) X(type, name, TUTTI_BOR) X(type, name, TUTTI_BXOR)

#define DEFINE_KERNEL(shape, type, name, op)                                                       \
    static inline void shape##_##name##_##op(void *out, const void *const *inputs,                 \
                                             const uint64_t *scalars, int input_count,             \
                                             size_t begin, size_t end) {                           \
        reduce_##shape(type, op, out, inputs, scalars, input_count, begin, end);                   \
    }
#define DEFINE_SHAPES(...) DEFINE_KERNEL(vectors, __VA_ARGS__) DEFINE_KERNEL(tail, __VA_ARGS__)
#define DEFINE_ARITHMETIC(type, name, bytes, ...) ARITHMETIC_OPS(DEFINE_SHAPES, type, name)
#define DEFINE_NAN_KEEPING(type, name, bytes, ...) NAN_KEEPING_OPS(DEFINE_SHAPES, type, name)
ALL_TYPES(DEFINE_ARITHMETIC)
FLOAT_TYPES(DEFINE_NAN_KEEPING)
BITWISE_OPS(DEFINE_SHAPES, TUTTI_U8, any)

#define SET_VECTORS(type, name, op) table->vectors[type][op] = vectors_##name##_##op;
#define SET_ARITHMETIC_VECTORS(type, name, bytes, ...) ARITHMETIC_OPS(SET_VECTORS, type, name)
#define SET_NAN_KEEPING_VECTORS(type, name, bytes, ...) NAN_KEEPING_OPS(SET_VECTORS, type, name)
#define SET_BITWISE_VECTORS(type, name, bytes, ...) BITWISE_OPS(SET_VECTORS, type, any)
static inline void install_vectors(reduce_table *table) {
    table->vector_bytes = VECTOR_BYTES;
    ALL_TYPES(SET_ARITHMETIC_VECTORS)
    FLOAT_TYPES(SET_NAN_KEEPING_VECTORS)
    INTEGER_TYPES(SET_BITWISE_VECTORS)
}

#define SET_TAIL(type, name, op) table->tail[type][op] = tail_##name##_##op;
#define SET_ARITHMETIC_TAILS(type, name, bytes, ...) ARITHMETIC_OPS(SET_TAIL, type, name)
#define SET_NAN_KEEPING_TAILS(type, name, bytes, ...) NAN_KEEPING_OPS(SET_TAIL, type, name)
#define SET_BITWISE_TAILS(type, name, bytes, ...) BITWISE_OPS(SET_TAIL, type, any)
static inline void install_tails(reduce_table *table) {
    ALL_TYPES(SET_ARITHMETIC_TAILS)
    FLOAT_TYPES(SET_NAN_KEEPING_TAILS)
    INTEGER_TYPES(SET_BITWISE_TAILS)
}

#endif
