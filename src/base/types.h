/* The one table of element types. It is read by C, the kernels and tutti-perf. */
#ifndef BASE_TYPES_H
#define BASE_TYPES_H

#include <stdbool.h>

#include <tutti/types.h>

/* X(enumerator, name, bytes, bits of exponent, name in nccl-tests) */
#define INTEGER_TYPES(X)                                                                           \
    X(TUTTI_I8, i8, 1, 0, "int8")                                                                  \
    X(TUTTI_U8, u8, 1, 0, "uint8")                                                                 \
    X(TUTTI_I16, i16, 2, 0, "int16")                                                               \
    X(TUTTI_U16, u16, 2, 0, "uint16")                                                              \
    X(TUTTI_I32, i32, 4, 0, "int32")                                                               \
    X(TUTTI_U32, u32, 4, 0, "uint32")                                                              \
    X(TUTTI_I64, i64, 8, 0, "int64")                                                               \
    X(TUTTI_U64, u64, 8, 0, "uint64")
#define FLOAT_TYPES(X)                                                                             \
    X(TUTTI_F16, f16, 2, 5, "half")                                                                \
    X(TUTTI_BF16, bf16, 2, 8, "bfloat16")                                                          \
    X(TUTTI_F32, f32, 4, 8, "float")                                                               \
    X(TUTTI_F64, f64, 8, 11, "double")                                                             \
    X(TUTTI_F8E4M3, f8e4m3, 1, 4, "f8e4m3")                                                        \
    X(TUTTI_F8E5M2, f8e5m2, 1, 5, "f8e5m2")
#define ALL_TYPES(X) INTEGER_TYPES(X) FLOAT_TYPES(X)

enum { TYPE_COUNT = TUTTI_F8E5M2 + 1, OP_COUNT = TUTTI_MAXIMUM + 1 };

/* What every operation from tutti_op_create_scaled_sum becomes inside the library. */
enum { OP_SCALED_SUM = OP_COUNT };

static inline bool type_is_float(tutti_type type) {
    return type >= TUTTI_F16;
}

static inline bool op_is_bitwise(tutti_op op) {
    return op >= TUTTI_BAND && op <= TUTTI_BXOR;
}

static inline bool op_keeps_nan(tutti_op op) {
    return op == TUTTI_MINIMUM || op == TUTTI_MAXIMUM;
}

/* Its result is one of its inputs, so no order of theirs rounds differently. */
static inline bool op_is_min_or_max(tutti_op op) {
    return op == TUTTI_MIN || op == TUTTI_MAX || op_keeps_nan(op);
}

#endif
