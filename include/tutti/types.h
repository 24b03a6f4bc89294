/* Element types and reduction operations. docs/arithmetic.md defines every result's bits. */
#ifndef TUTTI_TYPES_H
#define TUTTI_TYPES_H

#include <stddef.h>
#include <stdint.h>

#include <tutti/export.h>

typedef enum tutti_type {
    TUTTI_I8 = 0,
    TUTTI_U8,
    TUTTI_I16,
    TUTTI_U16,
    TUTTI_I32,
    TUTTI_U32,
    TUTTI_I64,
    TUTTI_U64,
    TUTTI_F16,
    TUTTI_BF16,
    TUTTI_F32,
    TUTTI_F64,
    TUTTI_F8E4M3,
    TUTTI_F8E5M2
} tutti_type;

typedef int32_t tutti_op;
enum {
    TUTTI_SUM = 0,
    TUTTI_PROD,
    TUTTI_MIN,
    TUTTI_MAX,
    TUTTI_AVG,
    /* These three take integer types only. */
    TUTTI_BAND,
    TUTTI_BOR,
    TUTTI_BXOR,
    /* These give NaN if any input is NaN, which TUTTI_MIN and TUTTI_MAX skip. */
    TUTTI_MINIMUM,
    TUTTI_MAXIMUM
};

/* Bytes per element; 0 for an unknown type. */
TUTTI_API size_t tutti_type_size(tutti_type type);

/* "f32", "bf16", "sum", "bxor" and so on; NULL for an unknown value. */
TUTTI_API const char *tutti_type_name(tutti_type type);
TUTTI_API const char *tutti_op_name(tutti_op op);

#endif
