/* Element types and operations as nccl-tests names them, and the bits of their values. */
#ifndef PERF_TYPES_H
#define PERF_TYPES_H

#include <tutti/tutti.h>

#include "base/types.h"

enum {
    NO_OP = -1,        /* of a collective that only moves data */
    MULSUM = OP_COUNT, /* the pre-scaled sum */
    OP_CHOICES
};

struct type {
    const char *name; /* as nccl-tests prints it */
    size_t bytes;
    int exponent_bits; /* 0 for an integer */
};

extern const struct type types[TYPE_COUNT];

static inline bool type_is_signed(tutti_type type) {
    return types[type].name[0] != 'u';
}

static inline bool type_has_op(tutti_type type, tutti_op op) {
    return !(type_is_float(type) && op_is_bitwise(op));
}

static inline const char *op_name(tutti_op op) {
    return op == NO_OP ? "none" : op == MULSUM ? "mulsum" : tutti_op_name(op);
}

/* A bound on whole numbers: the type holds each one up to it exactly. */
int64_t type_exact_limit(tutti_type type);

/* The bits of the float type's value that is nearest to `value`, which must be within its range. */
uint64_t type_encode_float(tutti_type type, double value);

#endif
