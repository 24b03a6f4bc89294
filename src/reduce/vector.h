/* Vectors of the including level's VECTOR_BYTES: integer arithmetic, loads and stores. */
#ifndef REDUCE_VECTOR_H
#define REDUCE_VECTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Types, operations and widths are constants in every kernel. Inlining folds the branches on them
   away, and unrolling keeps the arrays in registers. With GCC's sanitizers, forcing that takes
   minutes to compile. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")
#else
#define INLINE static inline
#define UNROLLED
#endif

#define VECTOR_OF(element, name) typedef element name __attribute__((vector_size(VECTOR_BYTES)))
VECTOR_OF(int8_t, i8v);
VECTOR_OF(uint8_t, u8v);
VECTOR_OF(int16_t, i16v);
VECTOR_OF(uint16_t, u16v);
VECTOR_OF(int32_t, i32v);
VECTOR_OF(uint32_t, u32v);
VECTOR_OF(int64_t, i64v);
VECTOR_OF(uint64_t, u64v);
VECTOR_OF(float, f32v);
VECTOR_OF(double, f64v);

/* Bits whose lane width is given separately. */
typedef u32v vector;

/* `a operator b` in lanes of `width` bytes, signed (i) or unsigned (u). */
#define LANEWISE(sign, width, a, operator, b)                                                      \
    ((width) == 1   ? (vector)((sign##8v)(a) operator(sign##8v)(b))                                \
     : (width) == 2 ? (vector)((sign##16v)(a) operator(sign##16v)(b))                              \
     : (width) == 4 ? (vector)((sign##32v)(a) operator(sign##32v)(b))                              \
                    : (vector)((sign##64v)(a) operator(sign##64v)(b)))

INLINE vector vector_add(int width, vector a, vector b) {
    return LANEWISE(u, width, a, +, b);
}

INLINE vector vector_multiply(int width, vector a, vector b) {
    return LANEWISE(u, width, a, *, b);
}

/* All ones in the lanes where a < b. */
INLINE vector vector_below(int width, bool is_signed, vector a, vector b) {
    return is_signed ? LANEWISE(i, width, a, <, b) : LANEWISE(u, width, a, <, b);
}

INLINE vector vector_select(vector mask, vector where_set, vector where_clear) {
    return (mask & where_set) | (~mask & where_clear);
}

INLINE vector vector_min(int width, bool is_signed, vector a, vector b) {
    return vector_select(vector_below(width, is_signed, a, b), a, b);
}

INLINE vector vector_max(int width, bool is_signed, vector a, vector b) {
    return vector_select(vector_below(width, is_signed, a, b), b, a);
}

INLINE vector vector_repeat(int width, uint64_t value) {
    uint64_t lane = UINT64_MAX >> (64 - 8 * width);
    return (vector)((u64v){0} + (value & lane) * (UINT64_MAX / lane));
}

/* A float quotient truncates to the integer one as long as the dividend fits the significand. */
INLINE vector vector_divide_short(int bits, bool is_signed, vector dividends, int divisor) {
    vector quotients = {0};
    UNROLLED for (int shift = 0; shift < 32; shift += bits) {
        u32v top = dividends << (32 - bits - shift);
        i32v whole = is_signed ? (i32v)top >> (32 - bits) : (i32v)(top >> (32 - bits));
        f32v quotient = __builtin_convertvector(whole, f32v) / (float)divisor;
        quotients |= ((u32v) __builtin_convertvector(quotient, i32v) & ((1U << bits) - 1)) << shift;
    }
    return quotients;
}

INLINE vector vector_divide(int width, bool is_signed, vector dividends, int divisor) {
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    if (width < 4)
        return vector_divide_short(8 * width, is_signed, dividends, divisor);
    if (width == 8)
        return is_signed ? (vector)((i64v)dividends / divisor)
                         : (vector)((u64v)dividends / (uint64_t)divisor);
    if (is_signed)
        return (vector) __builtin_convertvector(
            __builtin_convertvector((i32v)dividends, doubles) / (double)divisor, i32v);
    return __builtin_convertvector(__builtin_convertvector(dividends, doubles) / (double)divisor,
                                   u32v);
}

INLINE vector vector_load(const void *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vector_store(void *to, vector value) {
    memcpy(to, &value, sizeof value);
}

INLINE vector load_ends(const char *from, size_t bytes, size_t end_bytes) {
    uint64_t first = 0, last = 0;
    memcpy(&first, from, end_bytes);
    memcpy(&last, from + bytes - end_bytes, end_bytes);
    return (vector)(u64v){first, last};
}

INLINE void store_ends(char *to, size_t bytes, size_t end_bytes, vector value) {
    uint64_t first = ((u64v)value)[0], last = ((u64v)value)[1];
    memcpy(to, &first, end_bytes);
    memcpy(to + bytes - end_bytes, &last, end_bytes);
}

/* A tail of 1 to 16 bytes moves as its two ends, which may overlap. Unlike a masked access, that
   stays out of the next cache line, which another core may be writing. */
INLINE vector vector_load_tail(const char *from, size_t bytes) {
    return bytes >= 8   ? load_ends(from, bytes, 8)
           : bytes >= 4 ? load_ends(from, bytes, 4)
           : bytes >= 2 ? load_ends(from, bytes, 2)
                        : load_ends(from, bytes, 1);
}

INLINE void vector_store_tail(char *to, size_t bytes, vector value) {
    if (bytes >= 8)
        store_ends(to, bytes, 8, value);
    else if (bytes >= 4)
        store_ends(to, bytes, 4, value);
    else if (bytes >= 2)
        store_ends(to, bytes, 2, value);
    else
        store_ends(to, bytes, 1, value);
}

#endif
