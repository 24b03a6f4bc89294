/* tutti_allreduce_rms_norm: checks its shape, options and buffers. */
#include <tutti/norm.h>

#include <float.h>

#include "api/api.h"
#include "base/numbers.h"

static tutti_status read_options(const tutti_norm *options, struct norm_args *norm) {
    ASSERT_NOT_GROWN(tutti_norm, row_scales);
    if (options->size != sizeof *options)
        return FAIL(TUTTI_ERR_ARGUMENT, "options.size is %zu; start from TUTTI_NORM_INIT",
                    options->size);
    if (!(options->epsilon >= 0 && options->epsilon <= FLT_MAX))
        return FAIL(TUTTI_ERR_ARGUMENT, "epsilon is %g; it must be finite, and not negative",
                    options->epsilon);
    if (!(options->weight_offset >= -FLT_MAX && options->weight_offset <= FLT_MAX))
        return FAIL(TUTTI_ERR_ARGUMENT, "weight_offset is %g; it must be finite",
                    options->weight_offset);
    norm->epsilon = options->epsilon;
    norm->weight_offset = options->weight_offset;
    norm->fp8_out = options->fp8_out;
    norm->row_scales = options->row_scales;
    return TUTTI_OK;
}

static tutti_status check_shape(const struct norm_args *norm) {
#define IS_TYPE(each, name) norm->type == (each) ||
    if ((unsigned)norm->type >= TYPE_COUNT)
        return FAIL(TUTTI_ERR_ARGUMENT, "type %d is not a tutti_type", (int)norm->type);
    if (!(NORM_TYPES(IS_TYPE) false))
        return FAIL(TUTTI_ERR_ARGUMENT, "type is %s; it must be f32, f16 or bf16",
                    tutti_type_name(norm->type));
    if (norm->width == 0)
        return FAIL(TUTTI_ERR_LENGTH, "width is 0; a row needs at least one element");
    if (max_size(norm->rows, 1) > PTRDIFF_MAX / sizeof(float) / norm->width)
        return FAIL(TUTTI_ERR_LENGTH, "%zu rows of width %zu overflow a byte count", norm->rows,
                    norm->width);
    return TUTTI_OK;
}

/* Only these may be the same buffer. `out` cannot be `residual`, since it holds the sums first. */
static bool has_in_place_form(enum norm_role output, enum norm_role other) {
    return (output == NORM_NEW_RESIDUAL && other == NORM_RESIDUAL) ||
           ((output == NORM_NEW_RESIDUAL || output == NORM_OUT) && other == NORM_SEND);
}

static tutti_status check_buffers(struct call *call) {
    tutti_status status = TUTTI_OK;
    struct call_buffer buffers[NORM_ROLES];
    call_norm_buffers(call, buffers);
    for (enum norm_role role = 0; role < NORM_ROLES; role++) {
        const struct call_buffer *own = &buffers[role];
        uintptr_t start = (uintptr_t)*own->pointer;
        TRY(api_check_pointer(own->name, *own->pointer, own->bytes, own->type));
        for (enum norm_role other = 0; role >= NORM_FIRST_OUTPUT && other < role; other++) {
            uintptr_t other_start = (uintptr_t)*buffers[other].pointer;
            if (start < other_start + buffers[other].bytes && other_start < start + own->bytes &&
                !(start == other_start && has_in_place_form(role, other)))
                return FAIL(TUTTI_ERR_ARGUMENT,
                            "%s (%p) and %s (%p) overlap, but not in an in-place form",
                            buffers[other].name, (void *)other_start, own->name, (void *)start);
        }
    }
done:
    return status;
}

static tutti_status check_and_run(tutti_comm *comm, const void *send, struct norm_args *norm,
                                  const tutti_norm *options, tutti_stream stream) {
    tutti_status status;
    TRY(read_options(options, norm));
    TRY(check_shape(norm));
    struct call call = {.signature = {ALLREDUCE_RMS_NORM, norm->type, TUTTI_SUM,
                                      .count = norm->rows * norm->width, .width = norm->width},
                        .stream = stream};
    /* With no rows it is an empty allreduce. */
    if (norm->rows > 0) {
        call.bytes = call.send_bytes = call.recv_bytes =
            call.signature.count * tutti_type_size(norm->type);
        call.send = send;
        call.recv = norm->out;
        call.norm = norm;
        TRY(check_buffers(&call));
    }
    TRY(group_run_call(comm, &call, NULL));
done:
    return status;
}

tutti_status tutti_allreduce_rms_norm(tutti_comm *comm, const void *send, const void *residual,
                                      const void *weight, void *new_residual, void *out,
                                      size_t rows, size_t width, tutti_type type,
                                      const tutti_norm *options, tutti_stream stream) {
    static const tutti_norm defaults = TUTTI_NORM_INIT;
    const char *name = collectives[ALLREDUCE_RMS_NORM].name;
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    struct norm_args norm = {residual,     weight,         new_residual, out,
                             .rows = rows, .width = width, .type = type};
    return api_finish(comm, name,
                      check_and_run(comm, send, &norm, options ? options : &defaults, stream));
}
