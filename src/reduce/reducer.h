/* A reduction whose kernels are looked up once, for callers that run it in many short ranges. The
   rules are those of reduce.h. */
#ifndef REDUCE_REDUCER_H
#define REDUCE_REDUCER_H

#include "reduce/float_mode.h"
#include "reduce/reduce.h"
#include "reduce/table.h"

struct reducer {
    reduce_kernel *vectors, *tail;
    size_t vector_bytes;
    const uint64_t *scalars; /* as reduce_kernel takes them */
    int input_count;
    bool needs_mode;
};

/* It lasts as long as the process. */
const reduce_table *reduce_table_of(reduce_level level);

/* `op` may be SCALED_SUM. */
static inline struct reducer reducer_of(const reduce_table *table, tutti_type type, tutti_op op,
                                        const uint64_t *scalars, int input_count) {
    /* Narrow integers are divided as floats, and floats are compared as integers. */
    bool in_floats = op == TUTTI_AVG || (type_is_float(type) && !op_is_min_or_max(op));
    return (struct reducer){table->vectors[type][op],
                            table->tail[type][op],
                            table->vector_bytes,
                            scalars,
                            input_count,
                            in_floats};
}

/* These two enclose the runs. None of the caller's code may run between them. */
static inline float_mode reducer_enter(const struct reducer *reducer) {
    return reducer->needs_mode ? float_mode_enter() : (float_mode){0};
}

static inline void reducer_leave(const struct reducer *reducer, float_mode caller) {
    if (reducer->needs_mode)
        float_mode_leave(caller);
}

/* Reduces the `bytes` that start `at` bytes into each input, to the start of `out`. */
static inline void reducer_run(const struct reducer *reducer, char *out, const void *const *inputs,
                               size_t at, size_t bytes) {
    size_t done = bytes & ~(reducer->vector_bytes - 1);
    if (done)
        reducer->vectors(out, inputs, reducer->scalars, reducer->input_count, at, at + done);
    for (; done < bytes; done += TAIL_BYTES)
        reducer->tail(out + done, inputs, reducer->scalars, reducer->input_count, at + done,
                      at + (bytes - done < TAIL_BYTES ? bytes : done + TAIL_BYTES));
}

#endif
