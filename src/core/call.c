/* Copies a call, and lowers a collective to a flow and to a zero-copy descriptor. */
#include "core/call.h"

#include <string.h>

#include "base/numbers.h"

void call_norm_buffers(const struct call *call, struct call_buffer buffers[NORM_ROLES]) {
    struct norm_args *norm = call->norm;
    tutti_type type = norm->type;
    size_t fp8_rows = norm->fp8_out || norm->row_scales ? norm->rows : 0;
    const struct call_buffer all[NORM_ROLES] = {
        {"send", (void **)&call->send, call->bytes, type},
        {"residual", (void **)&norm->residual, norm->residual ? call->bytes : 0, type},
        {"weight", (void **)&norm->weight, norm->width * tutti_type_size(type), type},
        {"new_residual", (void **)&norm->new_residual, call->bytes, type},
        {"out", (void **)&norm->out, call->bytes, type},
        {"fp8_out", (void **)&norm->fp8_out, fp8_rows * norm->width, TUTTI_F8E4M3},
        {"row_scales", (void **)&norm->row_scales, fp8_rows * sizeof(float), TUTTI_F32}};
    memcpy(buffers, all, sizeof all);
}

#define ROUTED_BUFFER(name, field, bytes, type)                                                    \
    { name, (void **)&args->field, bytes, type }

size_t call_routed_buffers(const struct call *call, struct call_buffer buffers[MAX_ROUTED_BUFFERS],
                           size_t *inputs) {
    struct routed_args *args = call->routed;
    size_t sent = args->length * args->row_bytes, held = args->capacity * args->row_bytes;
    size_t choices = args->length * args->choices, counts = (size_t)args->ranks * sizeof(uint64_t);
    if (args->kind == ROUTED_ALLTOALLV) {
        const struct call_buffer all[] = {
            ROUTED_BUFFER("send", from, sent, args->type),
            ROUTED_BUFFER("send_counts", send_counts, counts, TUTTI_U64),
            ROUTED_BUFFER("recv", to, held, args->type),
            ROUTED_BUFFER("recv_counts", recv_counts, counts, TUTTI_U64)};
        memcpy(buffers, all, sizeof all);
        *inputs = 2;
        return COUNT_OF(all);
    }
    bool combines = args->kind == ROUTED_COMBINE, plans = args->makes_plan;
    const struct call_buffer all[] = {
        ROUTED_BUFFER(combines ? "rows" : "x", from, combines ? held : sent, args->type),
        ROUTED_BUFFER("experts", experts, plans ? choices * sizeof(int64_t) : 0, TUTTI_I64),
        ROUTED_BUFFER("weights", weights, args->weights ? choices * sizeof(float) : 0, TUTTI_F32),
        ROUTED_BUFFER("scales", scales, args->length * args->scale_bytes, TUTTI_F32),
        ROUTED_BUFFER("plan", plan,
                      routed_plan_bytes(args->length, args->choices, args->num_experts), TUTTI_U64),
        ROUTED_BUFFER(combines ? "y" : "rows", to, combines ? sent : held, args->type),
        ROUTED_BUFFER("counts", counts, plans ? experts_per_rank(args) * sizeof(int32_t) : 0,
                      TUTTI_I32),
        ROUTED_BUFFER("row_scales", row_scales, args->capacity * args->scale_bytes, TUTTI_F32),
        ROUTED_BUFFER("row_choices", row_choices,
                      args->row_choices ? args->capacity * sizeof(int32_t) : 0, TUTTI_I32)};
    memcpy(buffers, all, sizeof all);
    *inputs = plans ? 4 : 5;
    return COUNT_OF(all);
}

size_t call_extra_bytes(const struct call *call, int ranks) {
    if (call->table)
        return 2 * (size_t)ranks * sizeof *call->table;
    return call->norm ? sizeof *call->norm : call->routed ? sizeof *call->routed : 0;
}

void call_copy_extra(struct call *call, int ranks, void *room) {
    if (call->table)
        call->table = memcpy(room, call->table, call_extra_bytes(call, ranks));
    else if (call->norm)
        call->norm = memcpy(room, call->norm, sizeof *call->norm);
    else if (call->routed)
        call->routed = memcpy(room, call->routed, sizeof *call->routed);
}

void flow_cut_into_shares(struct flow *flow, int ranks, size_t unit) {
    /* A broadcast's root takes no share: its link is busy enough sending them all once. */
    struct rank_range others = {(flow->senders.first + 1) % ranks, ranks - 1};
    flow->collectors = flow->reduces ? flow->receivers : others;
    flow->receivers = flow->reduces ? flow->senders : others;
    flow->whole_bytes = flow->bytes;
    flow->bytes = round_up(divide_up(flow->bytes, (size_t)flow->receivers.count), unit);
    flow->same_to_all = false;
}

static bool locate(const struct region *region, int rank, const void *start, size_t bytes,
                   uint64_t *serial, size_t *offset) {
    if (!region)
        return false;
    *serial = region->serial;
    *offset = bytes > 0 ? (uintptr_t)start - (uintptr_t)region->parts[rank] : 0;
    return *offset <= region->bytes[rank] && bytes <= region->bytes[rank] - *offset;
}

bool call_zcopy_desc(const struct call *call, const struct flow *flow, int rank, int ranks,
                     struct zcopy_desc *desc) {
    bool pushes = flow_pushes(flow);
    *desc = (struct zcopy_desc){0};
    /* In place, a push would land on a share that its owner has not sent yet. */
    if (ranks == 1 || (call->signature.kind == ALLTOALL && call->send == call->recv))
        return false;
    return (pushes || locate(call->send_region, rank, call->send, call->send_bytes,
                             &desc->send_serial, &desc->send_at)) &&
           (!(pushes || flow->collectors.count > 0) ||
            locate(call->recv_region, rank, call->recv, call->recv_bytes, &desc->recv_serial,
                   &desc->recv_at));
}
