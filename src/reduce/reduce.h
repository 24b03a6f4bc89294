/* Ordered reductions in host memory, as docs/arithmetic.md defines them. */
#ifndef REDUCE_REDUCE_H
#define REDUCE_REDUCE_H

#include <stdbool.h>

#include "reduce/convert_args.h"
#include "reduce/norm_args.h"

typedef enum { REDUCE_PORTABLE, REDUCE_NEON, REDUCE_AVX2, REDUCE_AVX512 } reduce_level;

/* The highest level, up to `limit`, that this build, CPU and operating system all support. */
reduce_level reduce_level_up_to(reduce_level limit);

/* out[i] = ((inputs[0][i] op inputs[1][i]) op inputs[2][i]) ..., with the same bits at every level.
   The type and operation are a valid pair, MINIMUM and MAXIMUM are for floats, and input_count
   >= 1. Pointers need only element alignment. `out` may be exactly one of the inputs. Nothing
   outside the `count` elements is touched, and the caller's floating-point mode and flags are
   neither obeyed nor changed. */
void reduce_host(reduce_level level, tutti_type type, tutti_op op, void *out,
                 const void *const *inputs, int input_count, size_t count);

/* The same for TUTTI_AVG, where the inputs are sums of `divisor` terms in all. */
void reduce_host_average(reduce_level level, tutti_type type, void *out, const void *const *inputs,
                         int input_count, int divisor, size_t count);

/* out[i] = (inputs[0][i] * scalars[0] + inputs[1][i] * scalars[1]) + ..., under the same rules.
   Each scalar is an element of `type` in the low bits, with the rest zero. */
void reduce_host_scaled(reduce_level level, tutti_type type, void *out, const void *const *inputs,
                        const uint64_t *scalars, int input_count, size_t count);

/* Some consecutive terms of a sum, product or average of F16 or BF16. A partial result is in F32,
   and only reduce_host_partial reads it: on any CPU, for the same `bytes`. */
struct partial_args {
    char *out;
    const char *partial; /* of the earlier terms, or NULL */
    const void *const *inputs;
    const uint64_t *scalars; /* of a scaled sum */
    size_t bytes;            /* of each input */
    int input_count, divisor;
    tutti_type type;
    tutti_op op;
    bool finishes; /* `out` gets the result, and may be an input; or else a partial result */
};

static inline size_t reduce_partial_bytes(size_t bytes) {
    return 2 * ((bytes + 15) & ~(size_t)15);
}

void reduce_host_partial(const struct partial_args *args);

/* Adds the residual to the sums in `out`, and normalises each row, under the same rules. */
void reduce_host_norm(reduce_level level, const struct norm_args *args);

/* Under the same rules. */
void reduce_host_convert(reduce_level level, const struct convert_args *args);

#endif
