/* Encodes values without the library, whose conversions are under test. */
#include "types.h"

#include <math.h>

#define TYPE_ROW(type, name, bytes, exponent_bits, long_name)                                      \
    [type] = {long_name, bytes, exponent_bits},
const struct type types[TYPE_COUNT] = {ALL_TYPES(TYPE_ROW)};

/* The bits that are neither sign nor exponent. */
static int digit_bits(tutti_type type) {
    return (int)types[type].bytes * 8 - type_is_signed(type) - types[type].exponent_bits;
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
