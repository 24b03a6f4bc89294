/* Makes, writes and compares periodic buffers. */
#include "support/pattern.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/random.h"
#include "support/reference.h"

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

void pattern_of_input(struct pattern *pattern, const struct call *call, uint64_t seed, int rank,
                      size_t count) {
    pattern->type = call->type;
    pattern->computed = false;
    count = smaller(count, PATTERN_PERIOD);
    if (call->fill)
        call->fill(call, rank, pattern->elements, count);
    else
        reference_fill(call->type, pattern->elements, count, random_derive(seed, (uint64_t)rank));
}

void pattern_of_reduction(struct pattern *pattern, const struct call *call, uint64_t seed,
                          int ranks, size_t count) {
    const void *elements[TUTTI_MAX_NODE_RANKS] = {0};
    struct pattern *inputs = malloc(ranks * sizeof *inputs);
    CHECK(inputs);
    for (int rank = 0; rank < ranks; rank++) {
        pattern_of_input(&inputs[rank], call, seed, rank, count);
        elements[rank] = inputs[rank].elements;
    }
    pattern->type = call->type;
    pattern->computed = true;
    reference_reduce(call->type, call->op, pattern->elements, elements, ranks,
                     smaller(count, PATTERN_PERIOD));
    free(inputs);
}

void pattern_write(const struct pattern *pattern, unsigned char *values, size_t count) {
    const size_t width = tutti_type_size(pattern->type);
    for (size_t done = 0; done < count; done += PATTERN_PERIOD)
        memcpy(values + done * width, pattern->elements,
               smaller(count - done, PATTERN_PERIOD) * width);
}

static size_t first_difference(const struct pattern *pattern, const unsigned char *expected,
                               const unsigned char *values, size_t count) {
    const size_t width = tutti_type_size(pattern->type);
    size_t byte = 0;
    if (memcmp(expected, values, count * width) == 0)
        return count;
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
