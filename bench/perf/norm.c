/* The inputs are small whole numbers. Their sums, and the sums of their squares, are then exact in
   any order, so every bit of the result is known. */
#include "norm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "buffers.h"
#include "clients/common/job.h"
#include "options.h"
#include "pattern.h"

/* Rows repeat after a prime number of them. At most TERMS ranks add to an element, which keeps it
   within 15, and the sum of the widest row's squares within 2^24. */
enum { PERIOD_ROWS = 31, TERMS = 4, LARGEST_INPUT = 3, RESIDUAL_RANK = -1 };

struct norm_areas {
    char *residual, *new_residual, *weight;
};

/* Of a rank's input, or with RESIDUAL_RANK of the residual. */
static int input(unsigned round, size_t index, int rank) {
    uint64_t seed = pattern_mix(round, index);
    if (rank != RESIDUAL_RANK && (seed % job.size + rank) % job.size >= TERMS)
        return 0;
    return (int)(pattern_mix(seed, (uint64_t)rank) % (2 * LARGEST_INPUT + 1)) - LARGEST_INPUT;
}

static float weight_at(size_t column) {
    return (float)(1 + column % 7) / 16;
}

static void store(tutti_type type, unsigned char *values, size_t index, double value) {
    uint64_t bits = type_encode_float(type, value);
    memcpy(values + index * types[type].bytes, &bits, types[type].bytes);
}

/* Fills `count` elements with one period of a rank's inputs. */
static void fill_inputs(tutti_type type, char *memory, size_t count, unsigned round, int rank) {
    size_t period = min_size(count, PERIOD_ROWS * (size_t)options.width),
           element = types[type].bytes;
    unsigned char *values = allocate(period + 1, element);
    for (size_t i = 0; i < period; i++)
        store(type, values, i, input(round, i, rank));
    buffers_fill(memory, count * element, (struct period){values, period * element});
    device.wait();
    free(values);
}

const struct norm_areas *norm_open(tutti_type type) {
    size_t bytes = buffers_area_bytes(), width = (size_t)options.width, element = types[type].bytes;
    struct norm_areas *areas = allocate(1, sizeof *areas);
    unsigned char *weights = allocate(width, element);
    areas->residual = device.allocate(bytes);
    areas->new_residual = device.allocate(bytes);
    areas->weight = device.allocate(width * element);
    for (size_t i = 0; i < width; i++)
        store(type, weights, i, weight_at(i));
    device.upload(areas->weight, weights, width * element);
    fill_inputs(type, areas->residual, bytes / element, 0, RESIDUAL_RANK);
    fill_inputs(type, areas->new_residual, bytes / element, 0, RESIDUAL_RANK);
    free(weights);
    return areas;
}

void norm_close(const struct norm_areas *areas) {
    device.release(areas->residual);
    device.release(areas->new_residual);
    device.release(areas->weight);
    free((void *)areas);
}

static char *residual_of(const struct call *call, bool is_new) {
    return (is_new && !call->in_place ? call->norm->new_residual : call->norm->residual) +
           call->recv_offset * types[call->type].bytes + call->offset;
}

tutti_status norm_issue(tutti_comm *comm, const struct call *call) {
    size_t width = (size_t)options.width;
    return tutti_allreduce_rms_norm(comm, call->send, residual_of(call, false), call->norm->weight,
                                    residual_of(call, true), call->recv, call->count / width, width,
                                    call->type, NULL, device.stream);
}

/* The inputs come second: in place, they are the outputs. */
void norm_prepare(const struct call *call, unsigned round) {
    static const unsigned char nan[] = {0xff, 0xff};
    buffers_fill(call->recv, call_bytes(call), (struct period){nan, sizeof nan});
    buffers_fill(residual_of(call, true), call_bytes(call), (struct period){nan, sizeof nan});
    fill_inputs(call->type, call->send, call->count, round, job.rank);
    fill_inputs(call->type, residual_of(call, false), call->count, round, RESIDUAL_RANK);
}

static void expect_row(tutti_type type, unsigned round, size_t first, unsigned char *new_residual,
                       unsigned char *out) {
    const tutti_norm defaults = TUTTI_NORM_INIT;
    size_t width = (size_t)options.width;
    int *sums = allocate(width, sizeof *sums), squares = 0;
    for (size_t i = 0; i < width; i++) {
        for (int rank = RESIDUAL_RANK; rank < job.size; rank++)
            sums[i] += input(round, first + i, rank);
        squares += sums[i] * sums[i];
    }
    float factor = 1 / sqrtf((float)squares / (float)width + defaults.epsilon);
    for (size_t i = 0; i < width; i++) {
        store(type, new_residual, first + i, sums[i]);
        store(type, out, first + i, (float)sums[i] * factor * weight_at(i));
    }
    free(sums);
}

size_t norm_count_wrong(const struct backend *backend, const struct call *call, unsigned round) {
    size_t width = (size_t)options.width, period = min_size(call->count, PERIOD_ROWS * width);
    size_t element = types[call->type].bytes, bytes = period * element;
    unsigned char *new_residual = allocate(2 * bytes + 1, 1), *out = new_residual + bytes;
    struct errors errors = {.element_bytes = element};
    for (size_t first = 0; first < period; first += width)
        expect_row(call->type, round, first, new_residual, out);
    buffers_compare(&errors, residual_of(call, true), 0, call_bytes(call),
                    (struct period){new_residual, bytes});
    buffers_compare(&errors, call->recv, 0, call_bytes(call), (struct period){out, bytes});
    free(new_residual);
    return buffers_report(&errors, backend, call);
}
