/* A rank's local work in host memory. */
#include "device/local.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/types.h"
#include "device/host/routed.h"

enum { CACHE_LINE = 64 };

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

static void list_inputs(struct host_local *local, const struct reduce_args *args) {
    for (int i = 0; i < args->count; i++)
        local->inputs[i] = i == args->own ? args->own_input : args->inputs + i * args->stride;
}

static tutti_status host_reduce(struct local *base, const struct reduce_args *args,
                                tutti_stream stream) {
    struct host_local *local = (struct host_local *)base;
    size_t count = args->bytes / tutti_type_size(args->type);
    list_inputs(local, args);
    if (args->op == OP_SCALED_SUM)
        reduce_host_scaled(local->level, args->type, args->out, local->inputs, args->scalars,
                           args->count, count);
    else if (args->op == TUTTI_AVG)
        reduce_host_average(local->level, args->type, args->out, local->inputs, args->count,
                            args->divisor, count);
    else
        reduce_host(local->level, args->type, args->op, args->out, local->inputs, args->count,
                    count);
    return TUTTI_OK;
}

static void host_reduce_partial(struct local *base, const struct reduce_args *args,
                                const char *partial, bool finishes) {
    struct host_local *local = (struct host_local *)base;
    list_inputs(local, args);
    reduce_host_partial(&(struct partial_args){args->out, partial, local->inputs, args->scalars,
                                               args->bytes, args->count, args->divisor, args->type,
                                               args->op, finishes});
}

static tutti_status host_norm(struct local *base, const struct norm_args *args,
                              tutti_stream stream) {
    reduce_host_norm(((struct host_local *)base)->level, args);
    return TUTTI_OK;
}

static tutti_status host_convert(struct local *base, const struct convert_args *args,
                                 tutti_stream stream) {
    reduce_host_convert(((struct host_local *)base)->level, args);
    return TUTTI_OK;
}

static tutti_status host_routed(struct local *base, enum routed_work work,
                                const struct step_args *args, tutti_stream stream) {
    return host_routed_run(((struct host_local *)base)->level, work, args);
}

static tutti_status allocate_scratch(struct local *local, size_t bytes) {
    local->scratch = aligned_alloc(CACHE_LINE, bytes);
    if (!local->scratch)
        return error_from_errno("allocate scratch memory");
    local->scratch_bytes = bytes;
    /* A barrier sends bytes that nothing has written. */
    memset(local->scratch, 0, CACHE_LINE);
    return TUTTI_OK;
}

static tutti_status host_add_scratch(struct local *local, size_t bytes) {
    tutti_status status = allocate_scratch(local, bytes);
    if (status == TUTTI_OK)
        memset(local->scratch, 0, bytes);
    return status;
}

static const struct local_ops host_ops = {.close = host_close,
                                          .copy = host_copy,
                                          .write = host_copy,
                                          .reduce = host_reduce,
                                          .norm = host_norm,
                                          .convert = host_convert,
                                          .routed = host_routed,
                                          .add_scratch = host_add_scratch,
                                          .reduce_partial = host_reduce_partial};

tutti_status host_local_open(const struct local_needs *needs, struct local **opened) {
    struct host_local *local = malloc(sizeof *local + (size_t)needs->max_inputs * sizeof(void *));
    if (!local)
        return error_from_errno("allocate a route");
    local->base = (struct local){.ops = &host_ops};
    local->level = needs->level;
    *opened = &local->base;
    return needs->scratch_bytes > 0 ? allocate_scratch(&local->base, needs->scratch_bytes)
                                    : TUTTI_OK;
}
