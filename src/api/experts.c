/* Dispatch, combine, and the alltoallv with its counts on the device: checks their arguments. */
#include <tutti/experts.h>

#include "api/api.h"
#include "base/numbers.h"

/* So that rows and choices can be numbered in 32 bits, and no length overflows. */
#define MAX_TOKENS ((size_t)INT32_MAX / TUTTI_MAX_CHOICES)
#define MAX_WIDTH ((size_t)1 << 28)

static tutti_status check_range(const char *name, size_t value, size_t least, size_t most) {
    if (value < least || value > most)
        return FAIL(TUTTI_ERR_LENGTH, "%s is %zu; it must be from %zu to %zu", name, value, least,
                    most);
    return TUTTI_OK;
}

static tutti_status check_buffers(const struct call *call) {
    tutti_status status = TUTTI_OK;
    struct call_buffer buffers[MAX_ROUTED_BUFFERS];
    size_t inputs, count = call_routed_buffers(call, buffers, &inputs);
    for (const struct call_buffer *own = buffers; own < buffers + count; own++) {
        uintptr_t start = (uintptr_t)*own->pointer;
        TRY(api_check_pointer(own->name, *own->pointer, own->bytes, own->type));
        for (const struct call_buffer *other = buffers; own >= buffers + inputs && other < own;
             other++) {
            uintptr_t other_start = (uintptr_t)*other->pointer;
            if (own->bytes > 0 && other->bytes > 0 && start < other_start + other->bytes &&
                other_start < start + own->bytes)
                return FAIL(TUTTI_ERR_ARGUMENT, "%s (%p) and %s (%p) overlap", other->name,
                            *other->pointer, own->name, *own->pointer);
        }
    }
done:
    return status;
}

static tutti_status run_halves(tutti_comm *comm, struct call call, bool makes_plan, bool moves,
                               const struct launch_hooks *hooks) {
    struct routed_args args = *call.routed;
    args.makes_plan = makes_plan;
    args.moves = moves;
    call.routed = &args;
    tutti_status status = composed_prepare(comm, &call);
    return status == TUTTI_OK ? group_run_call(comm, &call, hooks) : status;
}

/* For a route that needs the lengths on the host, where the caller has given no bound. */
static tutti_status run_with_wait(tutti_comm *comm, struct call *call,
                                  const struct launch_hooks *hooks) {
    tutti_status status = TUTTI_OK;
    struct routed_args *args = call->routed;
    struct plan_header plan;
    if (!group_is_open())
        TRY(comm_fence(comm, call->stream));
    if (group_is_open() || comm->device->is_capturing)
        return FAIL(TUTTI_ERR_USAGE,
                    "on this route a call in a group or a graph needs its lengths on the host; "
                    "set %s",
                    args->kind == ROUTED_ALLTOALLV ? "max_count" : "max_tokens");
    if (args->makes_plan)
        TRY(run_halves(comm, *call, true, false, hooks));
    status = composed_fetch(comm, &plan, args->plan, sizeof plan, call->stream);
    if (status == TUTTI_OK) {
        args->longest = plan.check == args->check ? plan.longest : 0;
        status = run_halves(comm, *call, false, true, hooks);
    }
    /* Half of the call has run, so this cannot be a mere refusal. */
    if (status != TUTTI_OK && args->makes_plan && !tutti_status_is_fatal(status))
        return monitor_fail(&comm->monitor, TUTTI_ERR_BACKEND);
done:
    return status;
}

static tutti_status run(tutti_comm *comm, struct call *call, const struct launch_hooks *hooks) {
    tutti_status status;
    struct routed_args *args = call->routed;
    const struct composer *composer = &comm->routes.composer;
    args->ranks = comm->size;
    TRY(check_buffers(call));
    TRY(composed_open(comm));
    routed_prepare(composer, args);
    args->longest = (comm->size == 1 ? args->length : args->bound) *
                    (args->kind == ROUTED_ALLTOALLV ? args->row_bytes : 1);
    if (composer->on_host || composer->mover || args->bound > 0 || comm->size == 1)
        return run_halves(comm, *call, args->makes_plan, true, hooks);
    TRY(run_with_wait(comm, call, hooks));
done:
    return status;
}

static tutti_status check_type(tutti_type type) {
    if ((unsigned)type >= TYPE_COUNT)
        return FAIL(TUTTI_ERR_ARGUMENT, "type %d is not a tutti_type", (int)type);
    return TUTTI_OK;
}

static tutti_status check_routing(const tutti_comm *comm, const tutti_routing *routing) {
    tutti_status status;
    ASSERT_NOT_GROWN(tutti_routing, plan);
    if (!routing)
        return FAIL(TUTTI_ERR_ARGUMENT, "routing is NULL");
    if (routing->size != sizeof *routing)
        return FAIL(TUTTI_ERR_ARGUMENT, "routing.size is %zu; start from TUTTI_ROUTING_INIT",
                    routing->size);
    TRY(check_range("num_experts", routing->num_experts, 1, TUTTI_MAX_EXPERTS));
    TRY(check_range("choices", routing->choices, 1, TUTTI_MAX_CHOICES));
    TRY(check_range("alignment", routing->alignment, 1, UINT16_MAX));
    TRY(check_range("max_tokens", routing->max_tokens, 0, MAX_TOKENS));
    TRY(check_range("tokens", routing->tokens, 0,
                    routing->max_tokens ? routing->max_tokens : MAX_TOKENS));
    TRY(check_range("capacity", routing->capacity, 0, INT32_MAX));
    if (routing->num_experts % (size_t)comm->size != 0)
        return FAIL(TUTTI_ERR_LENGTH, "%zu experts do not make %d equal runs", routing->num_experts,
                    comm->size);
done:
    return status;
}

/* Completes what a dispatch and a combine have in common, and runs the call. */
static tutti_status run_routing(tutti_comm *comm, const tutti_routing *routing,
                                struct routed_args *args, size_t width, tutti_stream stream) {
    tutti_status status;
    TRY(check_routing(comm, routing));
    TRY(check_type(args->type));
    TRY(check_range("width", width, 1, MAX_WIDTH));
    args->plan = routing->plan;
    args->length = routing->tokens;
    args->capacity = routing->capacity;
    args->bound = routing->max_tokens;
    args->row_bytes = width * tutti_type_size(args->type);
    args->num_experts = (uint32_t)routing->num_experts;
    args->choices = (uint32_t)routing->choices;
    args->alignment = (uint32_t)routing->alignment;
    const uint64_t shape[] = {args->length,         args->capacity,      args->num_experts,
                              args->choices,        args->alignment,     args->bound,
                              (uint64_t)comm->rank, (uint64_t)comm->size};
    for (size_t i = 0; i < COUNT_OF(shape); i++)
        args->check = digest_add(args->check, shape[i]) | 1;
    bool combines = args->kind == ROUTED_COMBINE;
    struct call call = {
        {combines ? COMBINE : DISPATCH, args->type, .root = (int)args->bound, .count = width,
         .num_experts = (uint16_t)args->num_experts, .alignment = (uint16_t)args->alignment,
         .scales = (uint16_t)(args->scale_bytes / sizeof(float)), .choices = (uint8_t)args->choices,
         .reuses_plan = !combines && !args->makes_plan},
        .send_bytes = args->length * args->row_bytes,
        .stream = stream,
        .routed = args};
    TRY(run(comm, &call, NULL));
done:
    return status;
}

size_t tutti_plan_bytes(size_t tokens, size_t choices, size_t num_experts) {
    return routed_plan_bytes(tokens, choices, num_experts);
}

static tutti_status read_options(const tutti_dispatch_options *options, struct routed_args *args) {
    if (options->size != sizeof *options)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "options.size is %zu; start from TUTTI_DISPATCH_OPTIONS_INIT", options->size);
    args->scale_bytes = options->scales_per_token * sizeof(float);
    args->scales = (const char *)options->scales;
    args->row_scales = (char *)options->row_scales;
    args->row_choices = options->row_choices;
    args->clears_unused = options->clears_unused;
    args->makes_plan = !options->reuses_plan;
    return check_range("scales_per_token", options->scales_per_token, 0, UINT16_MAX);
}

tutti_status tutti_dispatch(tutti_comm *comm, const tutti_routing *routing, const int64_t *experts,
                            const void *x, void *rows, int32_t *counts, size_t width,
                            tutti_type type, const tutti_dispatch_options *options,
                            tutti_stream stream) {
    static const tutti_dispatch_options defaults = TUTTI_DISPATCH_OPTIONS_INIT;
    const char *name = collectives[DISPATCH].name;
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    struct routed_args args = {ROUTED_DISPATCH, type, .from = x, .to = rows, .experts = experts};
    args.counts = counts;
    TRY(read_options(options ? options : &defaults, &args));
    TRY(run_routing(comm, routing, &args, width, stream));
done:
    return api_finish(comm, name, status);
}

tutti_status tutti_combine(tutti_comm *comm, const tutti_routing *routing, const void *rows,
                           const float *weights, void *y, size_t width, tutti_type type,
                           tutti_stream stream) {
    const char *name = collectives[COMBINE].name;
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    struct routed_args args = {ROUTED_COMBINE, type, .from = rows, .to = y, .weights = weights};
    TRY(api_check_summed_type("type", type));
    TRY(run_routing(comm, routing, &args, width, stream));
done:
    return api_finish(comm, name, status);
}

tutti_status api_run_alltoallv_device(tutti_comm *comm, const char *name, struct routed_args args,
                                      tutti_stream stream, const struct launch_hooks *hooks) {
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    TRY(check_type(args.type));
    args.row_bytes = tutti_type_size(args.type);
    args.check = args.makes_plan = true;
    TRY(check_range("send_capacity", args.length, 0, PTRDIFF_MAX / args.row_bytes));
    TRY(check_range("recv_capacity", args.capacity, 0, PTRDIFF_MAX / args.row_bytes));
    TRY(check_range("max_count", args.bound, 0, (size_t)1 << 40));
    TRY(run(comm,
            &(struct call){{ALLTOALLV_DEVICE, args.type, .count = args.bound},
                           .stream = stream,
                           .routed = &args},
            hooks));
done:
    return api_finish(comm, name, status);
}

tutti_status tutti_alltoallv_device(tutti_comm *comm, const void *send, size_t send_capacity,
                                    const uint64_t *send_counts, void *recv, size_t recv_capacity,
                                    uint64_t *recv_counts, size_t max_count, tutti_type type,
                                    tutti_stream stream) {
    struct routed_args args = {ROUTED_ALLTOALLV,
                               type,
                               .from = send,
                               .to = recv,
                               .send_counts = send_counts,
                               .length = send_capacity,
                               .capacity = recv_capacity,
                               .bound = max_count};
    args.recv_counts = recv_counts;
    return api_run_alltoallv_device(comm, collectives[ALLTOALLV_DEVICE].name, args, stream, NULL);
}
