/* The inputs are small whole numbers, so every sum is exact. */
#include "experts.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "buffers.h"
#include "clients/common/job.h"
#include "options.h"
#include "pattern.h"

enum { EXPERTS = 256, CHOICES = 8, PERIOD_ROWS = 31 };

struct experts_areas {
    tutti_routing routing; /* with the capacity that the largest call needs */
    char *experts, *weights, *rows, *counts;
};

static void choose(int rank, size_t token, size_t experts, int64_t chosen[CHOICES]) {
    uint64_t seed = pattern_mix((uint64_t)rank, token);
    for (int choice = 0; choice < CHOICES;) {
        bool is_new = true;
        seed = pattern_mix(seed, 1);
        chosen[choice] = (int64_t)(seed % experts);
        for (int earlier = 0; earlier < choice; earlier++)
            is_new &= chosen[earlier] != chosen[choice];
        choice += is_new;
    }
}

static void upload_all(char *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += DEVICE_TRANSFER_BYTES)
        device.upload(to + at, (const char *)from + at,
                      min_size(bytes - at, DEVICE_TRANSFER_BYTES));
    device.wait();
}

const struct experts_areas *experts_open(tutti_type type) {
    const float weight = 1.0F / CHOICES;
    size_t row_bytes = (size_t)options.width * types[type].bytes;
    size_t tokens = options.max_bytes / row_bytes + 1, local = divide_up(EXPERTS, job.size);
    struct experts_areas *areas = allocate(1, sizeof *areas);
    int64_t *own = allocate(tokens * CHOICES, sizeof *own), others[CHOICES];
    tutti_routing routing = TUTTI_ROUTING_INIT;
    routing.num_experts = local * job.size;
    routing.choices = CHOICES;
    for (int rank = 0; rank < job.size; rank++)
        for (size_t token = 0; token < tokens; token++) {
            int64_t *chosen = rank == job.rank ? own + token * CHOICES : others;
            choose(rank, token, routing.num_experts, chosen);
            for (int choice = 0; choice < CHOICES; choice++)
                routing.capacity += chosen[choice] / (int64_t)local == job.rank;
        }
    routing.plan = device.allocate(tutti_plan_bytes(tokens, CHOICES, routing.num_experts));
    areas->routing = routing;
    areas->experts = device.allocate(tokens * CHOICES * sizeof *own);
    areas->weights = device.allocate(tokens * CHOICES * sizeof weight);
    areas->rows = device.allocate((routing.capacity + 1) * row_bytes);
    areas->counts = device.allocate(local * sizeof(int32_t));
    buffers_fill(areas->weights, tokens * CHOICES * sizeof weight,
                 (struct period){(const unsigned char *)&weight, sizeof weight});
    upload_all(areas->experts, own, tokens * CHOICES * sizeof *own);
    free(own);
    return areas;
}

void experts_close(const struct experts_areas *areas) {
    void *all[] = {areas->routing.plan, areas->experts, areas->weights, areas->rows, areas->counts};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        device.release(all[i]);
    free((void *)areas);
}

tutti_status experts_issue(tutti_comm *comm, const struct call *call) {
    const struct experts_areas *areas = call->experts;
    size_t width = (size_t)options.width;
    tutti_routing routing = areas->routing;
    routing.tokens = call->count / width;
    routing.max_tokens = max_size(routing.tokens, 1);
    tutti_status status =
        tutti_dispatch(comm, &routing, (int64_t *)areas->experts, call->send, areas->rows,
                       (int32_t *)areas->counts, width, call->type, NULL, device.stream);
    return status != TUTTI_OK ? status
                              : tutti_combine(comm, &routing, areas->rows, (float *)areas->weights,
                                              call->recv, width, call->type, device.stream);
}

/* The caller frees its bytes. */
static struct period make_inputs(const struct call *call, unsigned round) {
    size_t count = min_size(call->count, PERIOD_ROWS * (size_t)options.width);
    size_t element = types[call->type].bytes;
    unsigned char *values = allocate(count + 1, element);
    for (size_t i = 0; i < count; i++) {
        uint64_t drawn = pattern_mix(pattern_mix(round, (uint64_t)job.rank), i);
        uint64_t bits = type_encode_float(call->type, (double)(drawn % 31) - 15);
        memcpy(values + i * element, &bits, element);
    }
    return (struct period){values, count * element};
}

/* The inputs come second: in place, they are the outputs. */
void experts_prepare(const struct call *call, unsigned round) {
    static const unsigned char nan[] = {0xff, 0xff};
    struct period inputs = make_inputs(call, round);
    buffers_fill(call->recv, call_bytes(call), (struct period){nan, sizeof nan});
    buffers_fill(call->send, call_bytes(call), inputs);
    device.wait();
    free((void *)inputs.bytes);
}

size_t experts_count_wrong(const struct backend *backend, const struct call *call, unsigned round) {
    struct period inputs = make_inputs(call, round);
    struct errors errors = {.element_bytes = types[call->type].bytes};
    buffers_compare(&errors, call->recv, 0, call_bytes(call), inputs);
    free((void *)inputs.bytes);
    return buffers_report(&errors, backend, call);
}
