/* Reductions of short floats that stop halfway, and go on elsewhere. Only the portable level has
   them, since each level spreads the elements over its F32 lanes in its own way. */
#ifndef REDUCE_PARTIAL_H
#define REDUCE_PARTIAL_H

#include "reduce/kernels.h"
#include "reduce/reduce.h"

INLINE void partial_vector(tutti_type type, tutti_op op, const struct partial_args *args, size_t at,
                           size_t bytes) {
    vector totals[MAX_PARTS] = {0};
    if (args->partial)
        memcpy(totals, args->partial + 2 * at, 2 * sizeof(vector));
    for (int i = 0; i < args->input_count; i++) {
        const char *from = (const char *)args->inputs[i] + at;
        vector elements =
            bytes == sizeof(vector) ? vector_load(from) : vector_load_tail(from, bytes);
        vector scale = load_scale(type, op, args->scalars, i);
        if (i == 0 && !args->partial)
            load_terms(type, op, &elements, scale, totals);
        else
            accumulate(type, op, &elements, scale, totals);
    }
    if (args->finishes)
        vector_store_tail(args->out + at, bytes, finish(type, op, totals, args->divisor));
    else
        memcpy(args->out + 2 * at, totals, 2 * sizeof(vector));
}

INLINE void partial_vectors(tutti_type type, tutti_op op, struct partial_args args) {
    size_t at = 0;
    for (; args.bytes - at >= sizeof(vector); at += sizeof(vector))
        partial_vector(type, op, &args, at, sizeof(vector));
    if (at < args.bytes)
        partial_vector(type, op, &args, at, args.bytes - at);
}

INLINE void partial_of_type(tutti_type type, const struct partial_args *args) {
    switch ((int)args->op) {
    case TUTTI_PROD: partial_vectors(type, TUTTI_PROD, *args); break;
    case TUTTI_AVG: partial_vectors(type, TUTTI_AVG, *args); break;
    case SCALED_SUM: partial_vectors(type, SCALED_SUM, *args); break;
    default: partial_vectors(type, TUTTI_SUM, *args);
    }
}

static inline void reduce_partial(const struct partial_args *args) {
    if (args->type == TUTTI_F16)
        partial_of_type(TUTTI_F16, args);
    else
        partial_of_type(TUTTI_BF16, args);
}

#endif
