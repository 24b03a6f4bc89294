/* The scalar reference of the norm. It shares no code with the library. */
#include "norm_reference.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "random.h"
#include "reference.h"

static float value_at(tutti_type type, const void *values, size_t index) {
    return (float)reference_value(type, values, index);
}

/* Adds neighbours, over and over. An odd one out goes on as it is. */
static float pairwise_sum(float *terms, size_t count) {
    for (; count > 1; count = (count + 1) / 2)
        for (size_t i = 0; i < count; i += 2)
            terms[i / 2] = i + 1 < count ? terms[i] + terms[i + 1] : terms[i];
    return terms[0];
}

static void quantise(const float *values, size_t row, size_t width, const tutti_norm *options) {
    float largest = 0;
    bool is_finite = true;
    for (size_t i = 0; i < width; i++) {
        largest = fmaxf(largest, fabsf(values[i]));
        is_finite = is_finite && isfinite(values[i]);
    }
    float scale = options->row_scales[row] = is_finite ? fmaxf(largest / 448, FLT_MIN) : NAN;
    for (size_t i = 0; i < width; i++)
        reference_store(TUTTI_F8E4M3, options->fp8_out, row * width + i, values[i] / scale);
}

void norm_reference(tutti_type type, const void *sums, const void *residual, const void *weight,
                    void *new_residual, void *out, size_t rows, size_t width,
                    const tutti_norm *options) {
    float *values = calloc(width, sizeof *values);
    for (size_t row = 0, first = 0; row < rows; row++, first += width) {
        for (size_t i = 0; i < width; i++) {
            float sum = value_at(type, sums, first + i);
            reference_store(type, new_residual, first + i,
                            residual ? sum + value_at(type, residual, first + i) : sum);
            float rounded = value_at(type, new_residual, first + i);
            values[i] = rounded * rounded;
        }
        float factor = 1 / sqrtf(pairwise_sum(values, width) / (float)width + options->epsilon);
        for (size_t i = 0; i < width; i++) {
            values[i] = value_at(type, new_residual, first + i) * factor *
                        (value_at(type, weight, i) + options->weight_offset);
            reference_store(type, out, first + i, values[i]);
        }
        if (options->fp8_out)
            quantise(values, row, width, options);
    }
    free(values);
}

/* Of magnitude below 1, and mostly not far below. */
static double draw(uint64_t *random) {
    uint64_t bits = random_next(random);
    return (double)(int32_t)bits * 0x1p-31 / (1 << (bits >> 62));
}

static double draw_extreme(tutti_type type, size_t row, uint64_t *random) {
    struct float_limits limits = reference_limits(type);
    switch (row % 7) {
    case 0: return -0.0;
    case 1: return draw(random) * (double)limits.least_normal * 4;
    case 2: return draw(random) * sqrt((double)limits.least_normal);
    case 3: return draw(random) * (double)limits.largest / 8;
    case 4: return draw(random) * sqrt((double)limits.largest) / 1024;
    default: return ldexp(draw(random), -(int)random_below(random, 150));
    }
}

void norm_fill(tutti_type type, void *values, size_t rows, size_t width, enum norm_inputs inputs,
               uint64_t seed) {
    for (size_t row = 0, first = 0; row < rows; row++, first += width) {
        uint64_t random = random_derive(seed, row);
        for (size_t i = 0; i < width; i++) {
            double value = inputs == NORM_EXACT      ? (double)random_below(&random, 15) / 4 - 1.75
                           : inputs == NORM_ORDINARY ? draw(&random) * (double)(1 + row % 5)
                                                     : draw_extreme(type, row, &random);
            reference_store(type, values, first + i, value);
        }
        if (inputs == NORM_EXTREME && row % 7 == 6)
            reference_store(type, values, first + width / 2, row % 2 ? NAN : INFINITY);
    }
}
