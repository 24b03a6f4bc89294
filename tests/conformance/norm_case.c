/* Lays out, issues and checks a norm. */
#include "conformance/norm_case.h"

#include <stdlib.h>
#include <string.h>

#include "conformance/suite.h"
#include "support/buffer_mode.h"
#include "support/reference.h"

enum { GUARD_BYTES = 256, POISON = 0xa5 };

static tutti_type type_of(const struct norm_case *norm, enum norm_buffer buffer) {
    return buffer == FP8_OUT ? TUTTI_F8E4M3 : buffer == ROW_SCALES ? TUTTI_F32 : norm->type;
}

static size_t count_of(const struct norm_case *norm, enum norm_buffer buffer) {
    return (buffer == WEIGHT ? 1 : norm->rows) * (buffer == ROW_SCALES ? 1 : norm->width);
}

static size_t bytes_of(const struct norm_case *norm, enum norm_buffer buffer) {
    return count_of(norm, buffer) * tutti_type_size(type_of(norm, buffer));
}

static struct norm_case allocate(struct norm_case norm) {
    const enum norm_buffer skewed =
        (enum norm_buffer)random_below(&norm.rank->own_random, NEW_RESIDUAL);
    size_t end = 0;
    for (enum norm_buffer buffer = 0; buffer < NORM_BUFFERS; buffer++) {
        bool is_skewed =
            norm.is_skewed && (buffer == skewed || random_one_in(&norm.rank->own_random, 4));
        size_t skew = is_skewed ? 1 + 2 * random_below(&norm.rank->own_random, 4) : 0;
        norm.offsets[buffer] = round_up(end, GUARD_BYTES) + GUARD_BYTES +
                               skew * tutti_type_size(type_of(&norm, buffer));
        end = norm.offsets[buffer] + bytes_of(&norm, buffer);
    }
    norm.offsets[NEW_RESIDUAL] = norm.offsets[norm.new_residual_in];
    norm.offsets[OUT] = norm.offsets[norm.out_in];
    norm.memory =
        buffer_mode_allocate(norm.rank, memory_plain(norm.rank->device), end + GUARD_BYTES);
    norm.expected = malloc(norm.memory.bytes);
    CHECK(norm.expected != NULL);
    return norm;
}

struct norm_case norm_case_plain(struct rank *rank, tutti_type type, size_t rows, size_t width) {
    return allocate((struct norm_case){type, rows, width, .lacks_options = true,
                                       .new_residual_in = NEW_RESIDUAL, .out_in = OUT,
                                       .epsilon = 1e-6F, .rank = rank});
}

struct norm_case norm_case_random(struct rank *rank, tutti_type type, size_t rows, size_t width,
                                  bool is_extreme, bool is_skewed) {
    static const enum norm_buffer places[][2] = {{NEW_RESIDUAL, OUT},
                                                 {RESIDUAL, OUT},
                                                 {RESIDUAL, SEND_BUFFER},
                                                 {SEND_BUFFER, OUT},
                                                 {NEW_RESIDUAL, SEND_BUFFER}};
    uint64_t *random = &rank->own_random;
    struct norm_case norm = {type, rows, width, is_extreme, .rank = rank};
    const enum norm_buffer *place = places[random_below(random, LENGTH(places))];
    norm.new_residual_in = place[0];
    norm.out_in = place[1];
    norm.lacks_residual = random_one_in(random, 4);
    norm.has_fp8 = random_one_in(random, 2);
    norm.is_skewed = is_skewed;
    norm.epsilon = (float)random_below(random, 3) * 1e-5F;
    norm.weight_offset = (float)random_below(random, 2);
    return allocate(norm);
}

static tutti_norm options_of(const struct norm_case *norm, unsigned char *memory) {
    tutti_norm chosen = TUTTI_NORM_INIT;
    chosen.epsilon = norm->epsilon;
    chosen.weight_offset = norm->weight_offset;
    if (norm->has_fp8) {
        chosen.fp8_out = memory + norm->offsets[FP8_OUT];
        chosen.row_scales = (float *)(memory + norm->offsets[ROW_SCALES]);
    }
    return chosen;
}

void norm_case_load(struct norm_case *norm, uint64_t seed) {
    const struct rank *rank = norm->rank;
    const size_t *at = norm->offsets, bytes = bytes_of(norm, SEND_BUFFER);
    const enum norm_inputs own = norm->is_extreme ? NORM_EXTREME : NORM_ORDINARY;
    unsigned char *image = norm->memory.image, *sent = malloc((size_t)rank->size * bytes + 1);
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    CHECK(sent != NULL);
    for (int i = 0; i < rank->size; i++) {
        inputs[i] = sent + i * bytes;
        norm_fill(norm->type, sent + i * bytes, norm->rows, norm->width,
                  options.arithmetic == EXACT ? own : NORM_EXACT, random_derive(seed, (uint64_t)i));
    }
    seed = random_derive(~seed, (uint64_t)rank->index);
    memset(image, POISON, norm->memory.bytes);
    memcpy(image + at[SEND_BUFFER], sent + rank->index * bytes, bytes);
    norm_fill(norm->type, image + at[RESIDUAL], norm->rows, norm->width, own, seed);
    norm_fill(norm->type, image + at[WEIGHT], 1, norm->width, NORM_ORDINARY, seed + 1);
    memory_upload(&norm->memory);

    memcpy(norm->expected, image, norm->memory.bytes);
    const tutti_norm chosen = options_of(norm, norm->expected);
    reference_reduce(norm->type, TUTTI_SUM, sent, inputs, rank->size, count_of(norm, SEND_BUFFER));
    norm_reference(norm->type, sent, norm->lacks_residual ? NULL : image + at[RESIDUAL],
                   image + at[WEIGHT], norm->expected + at[NEW_RESIDUAL], norm->expected + at[OUT],
                   norm->rows, norm->width, &chosen);
    free(sent);
}

void norm_case_issue(const struct norm_case *norm, tutti_stream stream) {
    unsigned char *memory = norm->memory.address;
    const size_t *at = norm->offsets;
    const tutti_norm chosen = options_of(norm, memory);
    CHECK_OK(tutti_allreduce_rms_norm(norm->rank->comm, memory + at[SEND_BUFFER],
                                      norm->lacks_residual ? NULL : memory + at[RESIDUAL],
                                      memory + at[WEIGHT], memory + at[NEW_RESIDUAL],
                                      memory + at[OUT], norm->rows, norm->width, norm->type,
                                      norm->lacks_options ? NULL : &chosen, stream));
}

void norm_case_verify(const struct norm_case *norm) {
    static const char *const names[] = {"send", "residual", "weight",    "new_residual",
                                        "out",  "fp8_out",  "row_scales"};
    CHECK_OK(tutti_comm_wait(norm->rank->comm));
    memory_download(&norm->memory);
    for (enum norm_buffer buffer = NEW_RESIDUAL; buffer < NORM_BUFFERS; buffer++) {
        const tutti_type type = type_of(norm, buffer);
        const unsigned char *found = norm->memory.image + norm->offsets[buffer];
        unsigned char *expected = norm->expected + norm->offsets[buffer];
        size_t at = reference_first_difference(type, found, expected, count_of(norm, buffer));
        CHECK_THAT(at == count_of(norm, buffer), "%zu x %zu x %s: element %zu of %s is %a, not %a",
                   norm->rows, norm->width, tutti_type_name(norm->type), at, names[buffer],
                   reference_value(type, found, at), reference_value(type, expected, at));
        /* NaNs may differ. */
        memcpy(expected, found, bytes_of(norm, buffer));
    }
    CHECK_THAT(memcmp(norm->memory.image, norm->expected, norm->memory.bytes) == 0,
               "%zu x %zu x %s: an input or a guard byte has changed", norm->rows, norm->width,
               tutti_type_name(norm->type));
}

void norm_case_destroy(struct norm_case *norm) {
    memory_destroy(&norm->memory);
    free(norm->expected);
}
