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

void buffers_fill(char *memory, size_t bytes, struct period period) {
    if (bytes == 0)
        return;
    device.upload(memory, period.bytes, period.length);
    for (size_t filled = period.length; filled < bytes; filled *= 2)
        device.copy(memory + filled, memory, min_size(filled, bytes - filled));
}

static struct period period_of(const struct pattern *pattern) {
    return (struct period){pattern->bytes, pattern->length};
}

static void fill(char *memory, size_t bytes, const struct pattern *pattern) {
    buffers_fill(memory, bytes, period_of(pattern));
}

void buffers_prime(struct areas areas, const struct call *call) {
    struct pattern inputs;
    size_t bytes = buffers_area_bytes(), count = bytes / types[call->type].bytes;
    struct call summed = {.type = call->type, .op = TUTTI_SUM};
    pattern_make(&inputs, has_rows(call->collective) ? &summed : call, (struct origin){job.rank, 0},
                 count, 0);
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

/* Compares one period, or less, that lies `offset` bytes into its buffer. */
static void compare_period(struct errors *errors, const char *found, size_t bytes, size_t offset,
                           const unsigned char *expected) {
    if (memcmp(found, expected, bytes) == 0)
        return;
    size_t step = errors->element_bytes;
    for (size_t at = 0; at < bytes; at += step) {
        if (memcmp(found + at, expected + at, step) == 0 || errors->wrong++ > 0)
            continue;
        errors->index = (offset + at) / step;
        memcpy(&errors->found, found + at, step);
        memcpy(&errors->expected, expected + at, step);
    }
}

void buffers_compare(struct errors *errors, const char *buffer, size_t offset, size_t bytes,
                     struct period expected) {
    for (size_t end = offset + bytes; offset < end; offset += bytes) {
        bytes = min_size(DEVICE_TRANSFER_BYTES / expected.length * expected.length, end - offset);
        const char *found = device.download(buffer + offset, bytes);
        for (size_t at = 0; at < bytes; at += expected.length)
            compare_period(errors, found + at, min_size(expected.length, bytes - at), offset + at,
                           expected.bytes);
    }
}

size_t buffers_report(const struct errors *errors, const struct backend *backend,
                      const struct call *call) {
    static _Thread_local bool described;
    if (errors->wrong && !described) {
        fprintf(stderr,
                "tutti-perf: rank %d: %s, %zu x %s, op %s, %s: element %zu is 0x%" PRIx64
                ", not 0x%" PRIx64 "\n",
                job_world()->rank, backend->name, call->count, types[call->type].name,
                op_name(call->op), call->in_place ? "in place" : "out of place", errors->index,
                errors->found, errors->expected);
        described = true;
    }
    return errors->wrong;
}

size_t buffers_count_wrong(const struct backend *backend, const struct call *call, unsigned round) {
    size_t element_bytes = types[call->type].bytes;
    struct errors errors = {.element_bytes = element_bytes};
    struct pattern expected;
    for (int share = 0; share < call->received.shares; share++)
        if (make_expected(&expected, call, share, round))
            buffers_compare(&errors, call->recv, call->received.offsets[share] * element_bytes,
                            call->received.counts[share] * element_bytes, period_of(&expected));
    return buffers_report(&errors, backend, call);
}
