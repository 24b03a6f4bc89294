/* The mixed calls of docs/arithmetic.md, one element at a time, sharing no code with the library.
 */
#include "conformance/mixed_case.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/random.h"
#include "support/reference.h"

enum { BLOCK = 128, GUARD = 64, POISON = 0xa5 };

static size_t sent_count(const struct mixed_case *mixed) {
    return mixed->count * (mixed->kind == MIXED_REDUCE_SCATTER ? (size_t)mixed->rank->size : 1);
}

static size_t received_count(const struct mixed_case *mixed) {
    return mixed->count * (mixed->kind == MIXED_ALLGATHER ? (size_t)mixed->rank->size : 1);
}

static float rounded(tutti_type type, double value) {
    uint32_t bits;
    reference_store(type, &bits, 0, value);
    return (float)reference_value(type, &bits, 0);
}

static double normal(uint64_t *random) {
    double radius = (double)((random_next(random) >> 11) + 1) * 0x1p-53;
    return sqrt(-2 * log(radius)) * cos((double)(random_next(random) >> 11) * 0x1p-52 * M_PI);
}

/* Extremes come in runs, so that some blocks hold one kind alone. */
static void fill(const struct mixed_case *mixed, void *values, uint64_t seed) {
    const struct float_limits limits = reference_limits(mixed->send_type);
    const size_t element = tutti_type_size(mixed->send_type), count = sent_count(mixed);
    for (size_t i = 0; i < count; i++) {
        double value = normal(&seed);
        switch (mixed->is_extreme ? i / 300 % 7 : 0) {
        case 1: value *= 0; break;
        case 2: value *= (double)limits.least_normal * 8; break;
        case 3: value = copysign((double)limits.largest, value); break;
        case 4: value = random_one_in(&seed, 900) ? copysign(INFINITY, value) : value; break;
        case 5: value = i % 100 ? round(value * 40) / 2 : 127; break;
        default: break;
        }
        reference_store(mixed->send_type, values, i, value);
        if (mixed->is_extreme && i / 300 % 7 == 6 && random_one_in(&seed, 900))
            memset((char *)values + i * element, 0xff, element);
    }
}

static void quantize(float *block, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, isnan(block[i]) ? INFINITY : fabsf(block[i]));
    float scale = fmaxf(largest / 127, FLT_MIN);
    scale = isinf(scale * 127) ? nextafterf(scale, 0) : scale;
    for (size_t i = 0; i < count; i++)
        block[i] = isinf(largest) ? NAN : (float)lrintf(block[i] * (1 / scale)) * scale;
}

static void travel(tutti_wire wire, float *share, size_t count) {
    for (size_t i = 0; wire == TUTTI_WIRE_BF16 && i < count; i++)
        share[i] = rounded(TUTTI_BF16, share[i]);
    for (size_t i = 0; wire == TUTTI_WIRE_INT8 && i < count; i += BLOCK)
        quantize(share + i, count - i < BLOCK ? count - i : BLOCK);
}

static void expect(struct mixed_case *mixed, uint64_t seed) {
    const struct rank *rank = mixed->rank;
    const size_t count = mixed->count, received = received_count(mixed);
    const size_t own = mixed->kind == MIXED_REDUCE_SCATTER ? (size_t)rank->index * count : 0;
    float *results = calloc(received + count + sent_count(mixed) + 1, sizeof(float));
    CHECK(results);
    float *share = results + received, *input = share + count;
    for (int sender = 0; sender < rank->size; sender++) {
        fill(mixed, input, random_derive(seed, (uint64_t)sender));
        for (size_t i = 0; i < count; i++)
            share[i] = (float)reference_value(mixed->send_type, input, own + i);
        travel(mixed->wire, share, count);
        for (size_t i = 0; i < count; i++)
            if (mixed->kind == MIXED_ALLGATHER)
                results[(size_t)sender * count + i] = share[i];
            else
                results[i] = sender > 0 ? results[i] + share[i] : share[i];
    }
    for (size_t i = 0; mixed->kind != MIXED_ALLGATHER && mixed->op == TUTTI_AVG && i < count; i++)
        results[i] /= (float)rank->size;
    if (mixed->kind == MIXED_ALLREDUCE)
        travel(mixed->wire, results, count);
    for (size_t i = 0; i < received; i++)
        reference_store(mixed->recv_type, mixed->expected + mixed->recv_at, i, results[i]);
    free(results);
}

struct mixed_case mixed_case_create(struct rank *rank, struct mixed_case mixed) {
    mixed.rank = rank;
    const size_t read = tutti_type_size(mixed.send_type),
                 written = tutti_type_size(mixed.recv_type);
    const size_t own = (size_t)rank->index * mixed.count * read;
    const size_t half = round_up(sent_count(&mixed) * read, GUARD) + 2 * (size_t)GUARD;
    mixed.send_at = GUARD + (mixed.is_skewed ? read : 0);
    mixed.recv_at = half + (mixed.is_skewed ? 3 * written : 0);
    if (mixed.in_place && read == written && mixed.kind == MIXED_ALLGATHER)
        mixed.send_at = mixed.recv_at + own;
    else if (mixed.in_place && read == written)
        mixed.recv_at = mixed.send_at + (mixed.kind == MIXED_REDUCE_SCATTER ? own : 0);
    mixed.memory =
        memory_create(memory_plain(rank->device), half + received_count(&mixed) * written + GUARD);
    CHECK((mixed.expected = malloc(mixed.memory.bytes)));
    mixed_case_load(&mixed);
    return mixed;
}

void mixed_case_load(struct mixed_case *mixed) {
    const uint64_t seed = random_next(&mixed->rank->shared_random);
    memset(mixed->memory.image, POISON, mixed->memory.bytes);
    fill(mixed, mixed->memory.image + mixed->send_at,
         random_derive(seed, (uint64_t)mixed->rank->index));
    memcpy(mixed->expected, mixed->memory.image, mixed->memory.bytes);
    expect(mixed, seed);
    memory_upload(&mixed->memory);
}

tutti_status mixed_case_issue(const struct mixed_case *mixed, tutti_stream stream) {
    unsigned char *send = mixed->memory.address + mixed->send_at,
                  *recv = mixed->memory.address + mixed->recv_at;
    if (mixed->kind == MIXED_ALLGATHER)
        return tutti_allgather_mixed(mixed->rank->comm, send, recv, mixed->count, mixed->send_type,
                                     mixed->recv_type, mixed->wire, stream);
    return (mixed->kind == MIXED_ALLREDUCE ? tutti_allreduce_mixed : tutti_reduce_scatter_mixed)(
        mixed->rank->comm, send, recv, mixed->count, mixed->send_type, mixed->recv_type, mixed->op,
        mixed->wire, stream);
}

void mixed_case_verify(const struct mixed_case *mixed) {
    const tutti_type type = mixed->recv_type;
    const size_t count = received_count(mixed),
                 end = mixed->recv_at + count * tutti_type_size(type);
    const unsigned char *got = mixed->memory.image, *expected = mixed->expected;
    CHECK_OK(tutti_comm_wait(mixed->rank->comm));
    memory_download(&mixed->memory);
    const size_t wrong =
        reference_first_difference(type, got + mixed->recv_at, expected + mixed->recv_at, count);
    CHECK_THAT(wrong == count, "kind %d, %zu x %s to %s, %s, wire %s: element %zu is %a, not %a",
               (int)mixed->kind, mixed->count, tutti_type_name(mixed->send_type),
               tutti_type_name(type), tutti_op_name(mixed->op), tutti_wire_name(mixed->wire), wrong,
               reference_value(type, got + mixed->recv_at, wrong),
               reference_value(type, expected + mixed->recv_at, wrong));
    CHECK(memcmp(got, expected, mixed->recv_at) == 0);
    CHECK(memcmp(got + end, expected + end, mixed->memory.bytes - end) == 0);
}

void mixed_case_destroy(struct mixed_case *mixed) {
    memory_destroy(&mixed->memory);
    free(mixed->expected);
}
