/* Arithmetic on sizes. */
#ifndef BASE_NUMBERS_H
#define BASE_NUMBERS_H

#include <stddef.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define BIT(index) (UINT64_C(1) << (index))
#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* A public struct's size when `member` was its last. Callers that were built then pass no more. */
#define SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))

/* For code that takes the caller's struct to be as long as ours. */
#define ASSERT_NOT_GROWN(type, member)                                                             \
    _Static_assert(sizeof(type) == SIZE_THROUGH(type, member),                                     \
                   #type " has grown: accept the older size too, and stay within it")

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t divide_up(size_t value, size_t unit) {
    return value / unit + (value % unit != 0);
}

static inline size_t round_up(size_t value, size_t unit) {
    return divide_up(value, unit) * unit;
}

static inline size_t round_down(size_t value, size_t unit) {
    return value / unit * unit;
}

#endif
