/* A rank's local work in host memory. */
#include "device/local.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/types.h"

struct host_local {
    struct local base;
    reduce_level level;
    const void *inputs[];
};

static void host_close(struct local *local) {
    if (!local->keep_memory)
        free(local->scratch);
    free(local);
}

static tutti_status host_copy(struct local *local, void *to, const void *from, size_t bytes,
                              tutti_stream stream) {
    memcpy(to, from, bytes);
    return TUTTI_OK;
}

static tutti_status host_fold(struct local *base, const struct fold *fold, tutti_stream stream) {
    struct host_local *local = (struct host_local *)base;
    size_t count = fold->bytes / tutti_type_size(fold->type);
    for (int i = 0; i < fold->count; i++)
        local->inputs[i] = i == fold->own ? fold->own_input : fold->inputs + i * fold->stride;
    if (fold->op == OP_SCALED_SUM)
        reduce_host_scaled(local->level, fold->type, fold->out, local->inputs, fold->scalars,
                           fold->count, count);
    else if (fold->op == TUTTI_AVG)
        reduce_host_average(local->level, fold->type, fold->out, local->inputs, fold->count,
                            fold->divisor, count);
    else
        reduce_host(local->level, fold->type, fold->op, fold->out, local->inputs, fold->count,
                    count);
    return TUTTI_OK;
}

static const struct local_ops host_ops = {
    .close = host_close, .copy = host_copy, .write = host_copy, .fold = host_fold};

tutti_status host_local_open(const struct local_needs *needs, struct local **opened) {
    enum { CACHE_LINE = 64 };
    struct host_local *local = malloc(sizeof *local + (size_t)needs->max_inputs * sizeof(void *));
    if (!local)
        return error_from_errno("allocate a route");
    local->base = (struct local){&host_ops, aligned_alloc(CACHE_LINE, needs->scratch_bytes),
                                 .scratch_bytes = needs->scratch_bytes};
    local->level = needs->level;
    *opened = &local->base;
    if (!local->base.scratch)
        return error_from_errno("allocate scratch memory");
    /* A barrier sends bytes that nothing has written. */
    memset(local->base.scratch, 0, CACHE_LINE);
    return TUTTI_OK;
}
