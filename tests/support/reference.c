/* The scalar reference. Elements travel as bits in the low end of a uint64_t. */
#include "reference.h"

#include <math.h>
#include <string.h>

typedef struct {
    uint64_t largest; /* The largest finite value; infinity, if there is one, comes next. */
    int bytes;
    int fraction_bits; /* 0 for an integer */
    int bias;
    bool is_signed;
    bool has_infinity;
    bool saturates;
} format;

static const format formats[] = {
    [TUTTI_I8] = {.bytes = 1, .is_signed = true},
    [TUTTI_U8] = {.bytes = 1},
    [TUTTI_I16] = {.bytes = 2, .is_signed = true},
    [TUTTI_U16] = {.bytes = 2},
    [TUTTI_I32] = {.bytes = 4, .is_signed = true},
    [TUTTI_U32] = {.bytes = 4},
    [TUTTI_I64] = {.bytes = 8, .is_signed = true},
    [TUTTI_U64] = {.bytes = 8},
    [TUTTI_F16] = {0x7bff, 2, 10, 15, true, true, false},
    [TUTTI_BF16] = {0x7f7f, 2, 7, 127, true, true, false},
    [TUTTI_F32] = {0x7f7fffff, 4, 23, 127, true, true, false},
    [TUTTI_F64] = {0x7fefffffffffffff, 8, 52, 1023, true, true, false},
    [TUTTI_F8E4M3] = {0x7e, 1, 3, 7, true, false, true},
    [TUTTI_F8E5M2] = {0x7b, 1, 2, 15, true, true, true},
};

static uint64_t sign_bit(const format *f) {
    return UINT64_C(1) << (8 * f->bytes - 1);
}

static uint64_t all_bits(const format *f) {
    return sign_bit(f) | (sign_bit(f) - 1);
}

static uint64_t get(const format *f, const void *values, size_t index) {
    switch (f->bytes) {
    case 1: return ((const uint8_t *)values)[index];
    case 2: return ((const uint16_t *)values)[index];
    case 4: return ((const uint32_t *)values)[index];
    default: return ((const uint64_t *)values)[index];
    }
}

static void put(const format *f, void *values, size_t index, uint64_t bits) {
    switch (f->bytes) {
    case 1: ((uint8_t *)values)[index] = (uint8_t)bits; break;
    case 2: ((uint16_t *)values)[index] = (uint16_t)bits; break;
    case 4: ((uint32_t *)values)[index] = (uint32_t)bits; break;
    default: ((uint64_t *)values)[index] = bits;
    }
}

static bool is_nan(const format *f, uint64_t bits) {
    return f->fraction_bits && (bits & ~sign_bit(f)) > f->largest + f->has_infinity;
}

typedef union {
    uint32_t bits32;
    uint64_t bits64;
    float f32;
    double f64;
} pun;

/* For the exponents of a normal double. ldexp would take a tenth of some suites' time. */
static double two_to(int exponent) {
    return (pun){.bits64 = (uint64_t)(exponent + 1023) << 52}.f64;
}

static double decode(const format *f, uint64_t bits) {
    if (is_nan(f, bits))
        return NAN;
    if (f->bytes == 8)
        return (pun){.bits64 = bits}.f64;
    if (f->bytes == 4)
        return (pun){.bits32 = (uint32_t)bits}.f32;
    int code = (int)(bits & ~sign_bit(f));
    int one = 1 << f->fraction_bits;
    int exponent = code >> f->fraction_bits;
    int units = (code & (one - 1)) + (exponent ? one : 0);
    double magnitude = units * two_to((exponent ? exponent : 1) - f->bias - f->fraction_bits);
    if ((uint64_t)code > f->largest)
        magnitude = INFINITY;
    return bits & sign_bit(f) ? -magnitude : magnitude;
}

/* Non-negative values are numbered in order: whole binades, then units within the last one. */
static uint64_t encode_magnitude(const format *f, double magnitude) {
    uint64_t overflow = f->saturates ? f->largest : f->largest + 1;
    if (isinf(magnitude))
        return overflow;
    int lowest = 1 - f->bias;
    int exponent = magnitude == 0 || ilogb(magnitude) < lowest ? lowest : ilogb(magnitude);
    uint64_t units = (uint64_t)rint(magnitude * two_to(f->fraction_bits - exponent));
    uint64_t code = ((uint64_t)(exponent - lowest) << f->fraction_bits) + units;
    return code > f->largest ? overflow : code;
}

static uint64_t encode(const format *f, double value) {
    if (isnan(value))
        return sign_bit(f) - 1;
    if (f->bytes == 8)
        return (pun){.f64 = value}.bits64;
    if (f->bytes == 4)
        return (pun){.f32 = (float)value}.bits32;
    return (signbit(value) ? sign_bit(f) : 0) | encode_magnitude(f, fabs(value));
}

static bool float_below(double a, double b) {
    return a < b || (a == b && signbit(a) && !signbit(b));
}

static double combine_floats(const format *f, tutti_op op, double a, double b) {
    switch (op) {
    case TUTTI_MIN: return isnan(a) || float_below(b, a) ? b : a;
    case TUTTI_MAX: return isnan(a) || float_below(a, b) ? b : a;
    case TUTTI_MINIMUM: return isnan(b) || float_below(b, a) ? b : a;
    case TUTTI_MAXIMUM: return isnan(b) || float_below(a, b) ? b : a;
    case TUTTI_PROD: return f->bytes == 8 ? a * b : (float)a * (float)b;
    default: return f->bytes == 8 ? a + b : (float)a + (float)b;
    }
}

static uint64_t reduce_floats(const format *f, tutti_op op, const void *const *inputs,
                              int input_count, size_t index) {
    double result = decode(f, get(f, inputs[0], index));
    for (int i = 1; i < input_count; i++)
        result = combine_floats(f, op, result, decode(f, get(f, inputs[i], index)));
    if (op == TUTTI_AVG)
        result = f->bytes == 8 ? result / input_count : (float)result / (float)input_count;
    return encode(f, result);
}

static bool integer_below(const format *f, uint64_t a, uint64_t b) {
    uint64_t flip = f->is_signed ? sign_bit(f) : 0;
    return (a ^ flip) < (b ^ flip);
}

static uint64_t combine_integers(const format *f, tutti_op op, uint64_t a, uint64_t b) {
    switch (op) {
    case TUTTI_PROD: return a * b;
    case TUTTI_MINIMUM:
    case TUTTI_MIN: return integer_below(f, b, a) ? b : a;
    case TUTTI_MAXIMUM:
    case TUTTI_MAX: return integer_below(f, a, b) ? b : a;
    case TUTTI_BAND: return a & b;
    case TUTTI_BOR: return a | b;
    case TUTTI_BXOR: return a ^ b;
    default: return a + b;
    }
}

static uint64_t reduce_integers(const format *f, tutti_op op, const void *const *inputs,
                                int input_count, size_t index) {
    uint64_t result = get(f, inputs[0], index);
    for (int i = 1; i < input_count; i++)
        result = combine_integers(f, op, result, get(f, inputs[i], index)) & all_bits(f);
    if (op != TUTTI_AVG)
        return result;
    if (f->is_signed && (result & sign_bit(f)))
        return -((-result & all_bits(f)) / (uint64_t)input_count);
    return result / (uint64_t)input_count;
}

static uint64_t scaled_sum_of_floats(const format *f, const void *const *inputs,
                                     const uint64_t *scalars, int input_count, size_t index) {
    double sum = -0.0; /* Adding +0 instead would lose the sign of a sum of -0. */
    for (int i = 0; i < input_count; i++) {
        double element = decode(f, get(f, inputs[i], index));
        double product = combine_floats(f, TUTTI_PROD, element, decode(f, scalars[i]));
        sum = combine_floats(f, TUTTI_SUM, sum, product);
    }
    return encode(f, sum);
}

static uint64_t scaled_sum_of_integers(const format *f, const void *const *inputs,
                                       const uint64_t *scalars, int input_count, size_t index) {
    uint64_t sum = 0;
    for (int i = 0; i < input_count; i++)
        sum += get(f, inputs[i], index) * scalars[i];
    return sum;
}

bool reference_is_float(tutti_type type) {
    return formats[type].fraction_bits > 0;
}

struct float_limits reference_limits(tutti_type type) {
    const format *f = &formats[type];
    return (struct float_limits){ldexpl(1, -f->fraction_bits - 1), ldexpl(1, 1 - f->bias),
                                 decode(f, f->largest)};
}

double reference_value(tutti_type type, const void *values, size_t index) {
    return decode(&formats[type], get(&formats[type], values, index));
}

bool reference_takes(tutti_type type, tutti_op op) {
    if ((size_t)type >= sizeof formats / sizeof *formats || op < TUTTI_SUM)
        return false;
    return op <= TUTTI_MAXIMUM &&
           !(reference_is_float(type) && op >= TUTTI_BAND && op <= TUTTI_BXOR);
}

void reference_reduce(tutti_type type, tutti_op op, void *out, const void *const *inputs,
                      int input_count, size_t count) {
    const format *f = &formats[type];
    for (size_t i = 0; i < count; i++)
        put(f, out, i,
            f->fraction_bits ? reduce_floats(f, op, inputs, input_count, i)
                             : reduce_integers(f, op, inputs, input_count, i));
}

void reference_scaled_sum(tutti_type type, void *out, const void *const *inputs,
                          const uint64_t *scalars, int input_count, size_t count) {
    const format *f = &formats[type];
    for (size_t i = 0; i < count; i++)
        put(f, out, i,
            f->fraction_bits ? scaled_sum_of_floats(f, inputs, scalars, input_count, i)
                             : scaled_sum_of_integers(f, inputs, scalars, input_count, i));
}

void reference_store(tutti_type type, void *values, size_t index, double value) {
    put(&formats[type], values, index, encode(&formats[type], value));
}

/* The output function of SplitMix64. */
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* Odd values are rare, so that most sums over 64 ranks are still finite. */
static uint64_t draw_float(const format *f, uint64_t choice, uint64_t bits) {
    uint64_t sign = bits & sign_bit(f);
    uint64_t fraction = bits & ((UINT64_C(1) << f->fraction_bits) - 1);
    uint64_t exponent = (uint64_t)f->bias - 4 + (choice >> 32) % 8;
    switch (choice % 256) {
    case 0: return sign | (f->largest + 1);
    case 1: return sign | (f->largest + f->has_infinity + 1) | fraction;
    case 2: return sign | f->largest;
    case 3 ... 10: return bits;
    case 11 ... 16: return sign;
    case 17 ... 22: return sign | fraction;
    default: return sign | exponent << f->fraction_bits | fraction;
    }
}

static uint64_t draw_integer(const format *f, uint64_t choice, uint64_t bits) {
    switch (choice % 16) {
    case 0: return sign_bit(f) - bits % 2;
    case 1 ... 3: return bits % 9 - 4;
    case 4 ... 9: return bits | 1; /* Long products of even numbers are all 0. */
    default: return bits;
    }
}

void reference_fill(tutti_type type, void *values, size_t count, uint64_t seed) {
    const format *f = &formats[type];
    uint64_t state = mix(seed + 1);
    for (size_t i = 0; i < count; i++) {
        state += 0x9e3779b97f4a7c15;
        uint64_t choice = mix(state);
        uint64_t bits = mix(choice);
        put(f, values, i,
            f->fraction_bits ? draw_float(f, choice, bits) : draw_integer(f, choice, bits));
    }
}

size_t reference_first_difference(tutti_type type, const void *a, const void *b, size_t count) {
    const format *f = &formats[type];
    if (count == 0 || memcmp(a, b, count * (size_t)f->bytes) == 0)
        return count;
    for (size_t i = 0; i < count; i++) {
        uint64_t x = get(f, a, i);
        uint64_t y = get(f, b, i);
        if (x != y && !(is_nan(f, x) && is_nan(f, y)))
            return i;
    }
    return count;
}
