/* The memory that a collective touches, which says whether it may run beside another. */
#ifndef CORE_FOOTPRINT_H
#define CORE_FOOTPRINT_H

#include "base/numbers.h"
#include "core/call.h"

struct span {
    uintptr_t start, end;
};

struct footprint {
    struct span send, scalar, recv;
};

static inline struct span span_of(const void *start, size_t bytes) {
    return start ? (struct span){(uintptr_t)start, (uintptr_t)start + bytes}
                 : (struct span){UINTPTR_MAX, 0};
}

static inline struct span hull(struct span a, struct span b) {
    return (struct span){min_size(a.start, b.start), max_size(a.end, b.end)};
}

/* A norm's further inputs count as its scalar, and all its outputs as its recv. */
static inline void add_norm_buffers(struct footprint *footprint, const struct call *call) {
    struct call_buffer buffers[NORM_ROLES];
    call_norm_buffers(call, buffers);
    for (enum norm_role role = NORM_RESIDUAL; role < NORM_ROLES; role++) {
        struct span *span = role < NORM_FIRST_OUTPUT ? &footprint->scalar : &footprint->recv;
        *span = hull(*span, span_of(*buffers[role].pointer, buffers[role].bytes));
    }
}

static inline struct footprint footprint_of(const struct call *call) {
    struct footprint footprint = {
        span_of(call->send, call->send_bytes),
        span_of(call->scalar.address, tutti_type_size(call->signature.type)),
        span_of(call->recv, call->recv_bytes)};
    if (call->norm)
        add_norm_buffers(&footprint, call);
    return footprint;
}

static inline bool overlap(struct span a, struct span b) {
    return a.start < b.end && b.start < a.end;
}

static inline bool conflict(struct footprint a, struct footprint b) {
    return overlap(a.recv, b.recv) || overlap(a.recv, b.send) || overlap(a.recv, b.scalar) ||
           overlap(b.recv, a.send) || overlap(b.recv, a.scalar);
}

#endif
