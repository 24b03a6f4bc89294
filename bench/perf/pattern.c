/* Inputs are whole numbers, small enough that no partial result rounds or overflows. Any order of
   reduction, at any width, then gives the same bits. */
#include "pattern.h"

#include <string.h>

#include "clients/common/job.h"
#include "options.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are cut from 64-bit words");

uint64_t pattern_mix(uint64_t seed, uint64_t value) {
    uint64_t bits = (seed ^ value) + UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ bits >> 32;
}

/* A number of magnitude 1 to `limit`. */
static int64_t draw(tutti_type type, uint64_t random, int64_t limit) {
    int64_t magnitude = 1 + (int64_t)(random >> 1) % limit;
    return type_is_signed(type) && (random & 1) ? -magnitude : magnitude;
}

enum { MAX_FACTOR = 2 };

static int factor(tutti_op op, int rank) {
    return op == MULSUM && rank % 2 == 0 ? MAX_FACTOR : 1;
}

/* Where not all ranks can hold an interesting value at once, they take turns, element by element.
 */
static int64_t input(const struct call *call, uint64_t element_seed, int rank) {
    uint64_t random = pattern_mix(element_seed, rank);
    int turn = (int)((element_seed % job.size + rank) % job.size);
    int64_t limit = type_exact_limit(call->type) / (call->op == MULSUM ? MAX_FACTOR : 1);
    /* With no other magnitude among inputs or sums, even 8-bit blocks lose nothing. */
    if (options.wire != TUTTI_WIRE_EXACT)
        return call->op == NO_OP || turn == 0 ? 127 * draw(call->type, random, 1) : 0;
    switch (call->op) {
    case MULSUM:
    case TUTTI_SUM:
    case TUTTI_AVG: {
        int64_t terms = job.size < limit ? job.size : limit;
        return turn < terms ? draw(call->type, random, limit / terms) : 0;
    }
    case TUTTI_PROD: return draw(call->type, random, turn == 0 ? limit / 2 : turn == 1 ? 2 : 1);
    case TUTTI_MIN:
    case TUTTI_MAX:
    case TUTTI_MINIMUM:
    case TUTTI_MAXIMUM: return draw(call->type, random, limit);
    case TUTTI_BAND: return turn < 2 ? (int64_t)random : -1;
    case TUTTI_BOR: return turn < 2 ? (int64_t)random : 0;
    default: return (int64_t)random;
    }
}

static int64_t apply(tutti_op op, int64_t a, int64_t b) {
    switch (op) {
    case TUTTI_PROD: return a * b;
    case TUTTI_MIN:
    case TUTTI_MINIMUM: return a < b ? a : b;
    case TUTTI_MAX:
    case TUTTI_MAXIMUM: return a > b ? a : b;
    case TUTTI_BAND: return a & b;
    case TUTTI_BOR: return a | b;
    case TUTTI_BXOR: return a ^ b;
    default: return a + b;
    }
}

static uint64_t encode_quotient(tutti_type type, int64_t value, int divisor) {
    if (!type_is_float(type))
        return value / divisor;
    if (type == TUTTI_F64)
        return type_encode_float(type, (double)value / divisor);
    return type_encode_float(type, (float)value / (float)divisor);
}

static uint64_t element(const struct call *call, uint64_t element_seed, int rank) {
    if (call->op == NO_OP && options.wire == TUTTI_WIRE_EXACT)
        return input(call, element_seed, rank); /* any bits at all, NaNs among them */
    if (rank != EVERY_RANK)
        return encode_quotient(call->type, input(call, element_seed, rank), 1);
    int64_t result = factor(call->op, 0) * input(call, element_seed, 0);
    for (int peer = 1; peer < job.size; peer++)
        result = apply(call->op, result, factor(call->op, peer) * input(call, element_seed, peer));
    return encode_quotient(call->type, result, call->op == TUTTI_AVG ? job.size : 1);
}

uint64_t pattern_scalar(tutti_type type) {
    return encode_quotient(type, factor(MULSUM, job.rank), 1);
}

void pattern_make(struct pattern *pattern, const struct call *call, struct origin origin,
                  size_t count, unsigned round) {
    if (count > PATTERN_PERIOD)
        count = PATTERN_PERIOD;
    size_t element_bytes = types[call->type].bytes;
    uint64_t share_seed = pattern_mix(pattern_mix(0, round), origin.share);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = element(call, pattern_mix(share_seed, i), origin.rank);
        memcpy(pattern->bytes + i * element_bytes, &bits, element_bytes);
    }
    pattern->length = count * element_bytes;
}
