/* Makes, writes and compares periodic buffers. */
#include "support/pattern.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/error_bound.h"
#include "support/random.h"
#include "support/reference.h"

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

tutti_scalar_place pattern_scalar_place(const struct call *call, int rank) {
    return call->scaling == DEVICE_SCALARS || (call->scaling == MIXED_SCALARS && rank % 2 == 1)
               ? TUTTI_SCALAR_DEVICE
               : TUTTI_SCALAR_HOST;
}

/* Odd, or of a magnitude from 1 to 4, so that no scalar hides any rank's input. */
uint64_t pattern_scalar(const struct call *call, struct seeds seeds, int rank) {
    static const int fraction_bits[TYPE_COUNT] = {
        [TUTTI_F16] = 10, [TUTTI_BF16] = 7,   [TUTTI_F32] = 23,
        [TUTTI_F64] = 52, [TUTTI_F8E4M3] = 3, [TUTTI_F8E5M2] = 2};
    const bool on_host = pattern_scalar_place(call, rank) == TUTTI_SCALAR_HOST;
    const uint64_t bits = random_derive(on_host ? seeds.first : seeds.current, ~(uint64_t)rank);
    const uint64_t sign = UINT64_C(1) << (8 * tutti_type_size(call->type) - 1);
    const uint64_t octave = UINT64_C(1) << fraction_bits[call->type], two = sign / 2;
    if (!reference_is_float(call->type))
        return (bits | 1) & (2 * sign - 1);
    return (bits & sign) | (two - octave + bits % (2 * octave));
}

void pattern_of_input(struct pattern *pattern, const struct call *call, struct seeds seeds,
                      int rank, size_t count) {
    pattern->type = call->type;
    pattern->computed = pattern->bounded = false;
    count = smaller(count, PATTERN_PERIOD);
    if (call->fill)
        call->fill(call, rank, pattern->elements, count);
    else
        reference_fill(call->type, pattern->elements, count,
                       random_derive(seeds.current, (uint64_t)rank));
}

static void find_bounds(struct pattern *pattern, const struct call *call, const void *const *inputs,
                        const uint64_t *scalars, int ranks, size_t count) {
    long double factors[TUTTI_MAX_NODE_RANKS], terms[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        factors[rank] = call->scaling ? reference_value(call->type, &scalars[rank], 0) : 1;
    for (size_t i = 0; i < count; i++) {
        for (int rank = 0; rank < ranks; rank++)
            terms[rank] = factors[rank] * reference_value(call->type, inputs[rank], i);
        pattern->bounds[i] =
            error_bound_of(call, terms, ranks, reference_value(call->type, pattern->elements, i));
    }
}

void pattern_of_reduction(struct pattern *pattern, const struct call *call, struct seeds seeds,
                          int ranks, size_t count) {
    const void *elements[TUTTI_MAX_NODE_RANKS] = {0};
    uint64_t scalars[TUTTI_MAX_NODE_RANKS] = {0};
    struct pattern *inputs = malloc(ranks * sizeof *inputs);
    CHECK(inputs);
    for (int rank = 0; rank < ranks; rank++) {
        pattern_of_input(&inputs[rank], call, seeds, rank, count);
        elements[rank] = inputs[rank].elements;
        scalars[rank] = pattern_scalar(call, seeds, rank);
    }
    pattern->type = call->type;
    pattern->computed = true;
    count = smaller(count, PATTERN_PERIOD);
    if (call->scaling)
        reference_scaled_sum(call->type, pattern->elements, elements, scalars, ranks, count);
    else
        reference_reduce(call->type, call->op, pattern->elements, elements, ranks, count);
    pattern->bounded = error_bound_applies(call);
    if (pattern->bounded)
        find_bounds(pattern, call, elements, scalars, ranks, count);
    free(inputs);
}

void pattern_write(const struct pattern *pattern, size_t first, unsigned char *values,
                   size_t count) {
    const size_t width = tutti_type_size(pattern->type);
    for (size_t done = 0, step; done < count; done += step) {
        const size_t phase = (first + done) % PATTERN_PERIOD;
        step = smaller(count - done, PATTERN_PERIOD - phase);
        memcpy(values + done * width, (const char *)pattern->elements + phase * width,
               step * width);
    }
}

static size_t first_beyond_bound(const struct pattern *pattern, size_t phase,
                                 const unsigned char *values, size_t count) {
    size_t i = 0;
    while (i < count &&
           error_bound_holds(reference_value(pattern->type, values, i),
                             reference_value(pattern->type, pattern->elements, phase + i),
                             pattern->bounds[phase + i]))
        i++;
    return i;
}

static size_t first_difference(const struct pattern *pattern, const unsigned char *expected,
                               const unsigned char *values, size_t count) {
    const size_t width = tutti_type_size(pattern->type);
    size_t byte = 0;
    if (memcmp(expected, values, count * width) == 0)
        return count;
    if (pattern->bounded)
        return first_beyond_bound(
            pattern, (size_t)(expected - (const unsigned char *)pattern->elements) / width, values,
            count);
    if (pattern->computed)
        return reference_first_difference(pattern->type, expected, values, count);
    while (expected[byte] == values[byte])
        byte++;
    return byte / width;
}

static uint64_t bits_at(const unsigned char *values, size_t index, size_t width) {
    uint64_t bits = 0;
    memcpy(&bits, values + index * width, width);
    return bits;
}

const char *pattern_compare(const struct pattern *pattern, size_t first,
                            const unsigned char *values, size_t count) {
    static _Thread_local char text[96];
    const size_t width = tutti_type_size(pattern->type);
    for (size_t done = 0, step; done < count; done += step) {
        const size_t phase = (first + done) % PATTERN_PERIOD;
        const unsigned char *expected = (const unsigned char *)pattern->elements + phase * width;
        step = smaller(count - done, PATTERN_PERIOD - phase);
        const size_t bad = first_difference(pattern, expected, values + done * width, step);
        if (bad < step) {
            snprintf(text, sizeof text, "element %zu is 0x%" PRIx64 ", not 0x%" PRIx64, done + bad,
                     bits_at(values, done + bad, width), bits_at(expected, bad, width));
            return text;
        }
    }
    return NULL;
}
