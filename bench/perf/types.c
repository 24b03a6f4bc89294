/* The table of element types, and their encoding. */
#include "types.h"

#include <math.h>

const struct type types[TYPE_COUNT] = {
    [TUTTI_I8] = {"int8", 1, true, 0},       [TUTTI_U8] = {"uint8", 1, false, 0},
    [TUTTI_I16] = {"int16", 2, true, 0},     [TUTTI_U16] = {"uint16", 2, false, 0},
    [TUTTI_I32] = {"int32", 4, true, 0},     [TUTTI_U32] = {"uint32", 4, false, 0},
    [TUTTI_I64] = {"int64", 8, true, 0},     [TUTTI_U64] = {"uint64", 8, false, 0},
    [TUTTI_F16] = {"half", 2, true, 5},      [TUTTI_BF16] = {"bfloat16", 2, true, 8},
    [TUTTI_F32] = {"float", 4, true, 8},     [TUTTI_F64] = {"double", 8, true, 11},
    [TUTTI_F8E4M3] = {"f8e4m3", 1, true, 4}, [TUTTI_F8E5M2] = {"f8e5m2", 1, true, 5},
};

/* The bits that are neither sign nor exponent. */
static int digit_bits(tutti_type type) {
    return (int)types[type].bytes * 8 - types[type].is_signed - types[type].exponent_bits;
}

int64_t type_exact_limit(tutti_type type) {
    int bits = digit_bits(type);
    if (type_is_float(type))
        return INT64_C(2) << bits;
    return bits >= 63 ? INT64_MAX : (INT64_C(1) << bits) - 1;
}

uint64_t type_encode_float(tutti_type type, double value) {
    if (value == 0)
        return 0;
    int fraction_bits = digit_bits(type);
    int least_exponent = 2 - (1 << (types[type].exponent_bits - 1));
    int exponent = ilogb(value) > least_exponent ? ilogb(value) : least_exponent;
    uint64_t sign = (uint64_t)(value < 0) << (types[type].bytes * 8 - 1);
    /* A normal number's leading 1 carries into the exponent, as does rounding up to a power of 2.
     */
    uint64_t digits = (uint64_t)rint(ldexp(fabs(value), fraction_bits - exponent));
    return sign | (((uint64_t)(exponent - least_exponent) << fraction_bits) + digits);
}
