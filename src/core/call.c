/* Copies a call, and lowers a collective to a flow and to a zero-copy descriptor. */
#include "core/call.h"

#include <string.h>

#include "base/numbers.h"

void call_norm_buffers(const struct call *call, struct norm_buffer buffers[NORM_ROLES]) {
    struct norm_args *norm = call->norm;
    tutti_type type = norm->type;
    size_t fp8_rows = norm->fp8_out || norm->row_scales ? norm->rows : 0;
    const struct norm_buffer all[NORM_ROLES] = {
        {"send", (void **)&call->send, call->bytes, type},
        {"residual", (void **)&norm->residual, norm->residual ? call->bytes : 0, type},
        {"weight", (void **)&norm->weight, norm->width * tutti_type_size(type), type},
        {"new_residual", (void **)&norm->new_residual, call->bytes, type},
        {"out", (void **)&norm->out, call->bytes, type},
        {"fp8_out", (void **)&norm->fp8_out, fp8_rows * norm->width, TUTTI_F8E4M3},
        {"row_scales", (void **)&norm->row_scales, fp8_rows * sizeof(float), TUTTI_F32}};
    memcpy(buffers, all, sizeof all);
}

size_t call_extra_bytes(const struct call *call, int ranks) {
    if (call->table)
        return 2 * (size_t)ranks * sizeof *call->table;
    return call->norm ? sizeof *call->norm : 0;
}

void call_copy_extra(struct call *call, int ranks, void *room) {
    if (call->table)
        call->table = memcpy(room, call->table, call_extra_bytes(call, ranks));
    else if (call->norm)
        call->norm = memcpy(room, call->norm, sizeof *call->norm);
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
