/* Lays patterns over the device's memory, and compares it with them. */
#include "buffers.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "clients/common/job.h"
#include "options.h"
#include "pattern.h"

size_t buffers_area_bytes(void) {
    int offset = options.unalign == ALL ? RANDOM_MAX_OFFSET : options.unalign;
    return (options.max_bytes / sizeof(uint64_t) + offset + 1) * sizeof(uint64_t);
}

struct areas buffers_allocate(size_t bytes) {
    char *send = device.allocate(bytes);
    return (struct areas){send, device.allocate(bytes)};
}

void buffers_release(struct areas areas) {
    device.release(areas.send);
    device.release(areas.recv);
}

void buffers_place(struct areas areas, struct call *call) {
    size_t bytes = types[call->type].bytes;
    call_place(call, areas.send + call->send_offset * bytes,
               areas.recv + call->recv_offset * bytes);
}

static void fill(char *memory, size_t bytes, const struct pattern *pattern) {
    if (bytes == 0)
        return;
    device.upload(memory, pattern->bytes, pattern->length);
    for (size_t filled = pattern->length; filled < bytes; filled *= 2)
        device.copy(memory + filled, memory, min_size(filled, bytes - filled));
}

void buffers_prime(struct areas areas, const struct call *call) {
    struct pattern inputs;
    size_t bytes = buffers_area_bytes(), count = bytes / types[call->type].bytes;
    pattern_make(&inputs, call, (struct origin){job.rank, 0}, count, 0);
    fill(areas.send, bytes, &inputs);
    fill(areas.recv, bytes, &inputs);
    device.wait();
}

/* False if the call leaves that share of this rank's `recv` alone. */
static bool make_expected(struct pattern *pattern, const struct call *call, int share,
                          unsigned round) {
    struct origin origin = collectives[call->collective].origin(share, call->root);
    if (origin.rank == NO_RANK)
        return false;
    pattern_make(pattern, call, origin, call->received.counts[share], round);
    return true;
}

static void fill_share(char *buffer, const struct layout *layout, int share, size_t element_bytes,
                       const struct pattern *pattern) {
    fill(buffer + layout->offsets[share] * element_bytes, layout->counts[share] * element_bytes,
         pattern);
}

void buffers_prepare(const struct call *call, unsigned round) {
    size_t element_bytes = types[call->type].bytes;
    struct pattern pattern;
    for (int share = 0; share < call->received.shares; share++) {
        if (!make_expected(&pattern, call, share, round))
            continue;
        for (size_t i = 0; i < pattern.length; i++)
            pattern.bytes[i] ^= 0xff;
        fill_share(call->recv, &call->received, share, element_bytes, &pattern);
    }
    /* The inputs come second: in place, they overlap `recv`. */
    for (int share = 0; share < call->sent.shares; share++) {
        pattern_make(&pattern, call, (struct origin){job.rank, share}, call->sent.counts[share],
                     round);
        fill_share(call->send, &call->sent, share, element_bytes, &pattern);
    }
    device.wait();
}

struct errors {
    size_t element_bytes;
    size_t wrong;
    /* The first wrong element. */
    size_t index;
    uint64_t found, expected;
};

/* Compares one period, or less, that lies `offset` bytes into `recv`. */
static void compare_period(struct errors *errors, const char *found, size_t bytes, size_t offset,
                           const struct pattern *expected) {
    if (memcmp(found, expected->bytes, bytes) == 0)
        return;
    size_t step = errors->element_bytes;
    for (size_t at = 0; at < bytes; at += step) {
        if (memcmp(found + at, expected->bytes + at, step) == 0 || errors->wrong++ > 0)
            continue;
        errors->index = (offset + at) / step;
        memcpy(&errors->found, found + at, step);
        memcpy(&errors->expected, expected->bytes + at, step);
    }
}

static void compare_share(struct errors *errors, const struct call *call, int share,
                          const struct pattern *expected) {
    size_t offset = call->received.offsets[share] * errors->element_bytes;
    size_t end = offset + call->received.counts[share] * errors->element_bytes;
    while (offset < end) {
        size_t whole_periods = DEVICE_TRANSFER_BYTES / expected->length * expected->length;
        size_t bytes = min_size(whole_periods, end - offset);
        const char *found = device.download(call->recv + offset, bytes);
        for (size_t at = 0; at < bytes; at += expected->length)
            compare_period(errors, found + at, min_size(expected->length, bytes - at), offset + at,
                           expected);
        offset += bytes;
    }
}

size_t buffers_count_wrong(const struct backend *backend, const struct call *call, unsigned round) {
    static _Thread_local bool described;
    struct errors errors = {.element_bytes = types[call->type].bytes};
    struct pattern expected;
    for (int share = 0; share < call->received.shares; share++)
        if (make_expected(&expected, call, share, round))
            compare_share(&errors, call, share, &expected);
    if (errors.wrong && !described) {
        fprintf(stderr,
                "tutti-perf: rank %d: %s, %zu x %s, op %s, %s: element %zu is 0x%" PRIx64
                ", not 0x%" PRIx64 "\n",
                job.rank, backend->name, call->count, types[call->type].name, op_name(call->op),
                call->in_place ? "in place" : "out of place", errors.index, errors.found,
                errors.expected);
        described = true;
    }
    return errors.wrong;
}
