/* The mixed calls: checks their types, wire and buffers. */
#include <tutti/mixed.h>

#include "api/api.h"

tutti_status api_check_summed_type(const char *role, tutti_type type) {
    if ((unsigned)type >= TYPE_COUNT)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s %d is not a tutti_type", role, (int)type);
    if (type != TUTTI_F32 && type != TUTTI_F16 && type != TUTTI_BF16)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s is %s; it must be f32, f16 or bf16", role,
                    tutti_type_name(type));
    return TUTTI_OK;
}

static tutti_status check_signature(const struct signature *signature) {
    tutti_status status;
    const char *op = tutti_op_name(signature->op);
    TRY(api_check_summed_type("send_type", signature->type));
    TRY(api_check_summed_type("recv_type", signature->recv_type));
    if (signature->op != TUTTI_SUM && signature->op != TUTTI_AVG)
        return FAIL(TUTTI_ERR_ARGUMENT, "op is %s; it must be sum or avg",
                    op ? op : phrase_of("%d", (int)signature->op).text);
    if (!tutti_wire_name(signature->wire))
        return FAIL(TUTTI_ERR_ARGUMENT, "wire %d is not a tutti_wire", (int)signature->wire);
done:
    return status;
}

static tutti_status check_buffers(const tutti_comm *comm, struct call *call) {
    tutti_status status;
    const struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    size_t ranks = (size_t)comm->size, rank = (size_t)comm->rank;
    if (signature->count >
        PTRDIFF_MAX / sizeof(float) / (facts->send_shares || facts->recv_shares ? ranks : 1))
        return FAIL(TUTTI_ERR_LENGTH, "a count of %zu overflows a byte count", signature->count);
    size_t read = signature->count * tutti_type_size(signature->type),
           written = signature->count * tutti_type_size(signature->recv_type);
    call->bytes = read;
    call->send_bytes = read * (facts->send_shares ? ranks : 1);
    call->recv_bytes = written * (facts->recv_shares ? ranks : 1);
    TRY(api_check_pointer("send", call->send, call->send_bytes, signature->type));
    TRY(api_check_pointer("recv", call->recv, call->recv_bytes, signature->recv_type));
    uintptr_t send = (uintptr_t)call->send, recv = (uintptr_t)call->recv;
    bool in_place = read == written && send + (facts->send_shares ? rank * read : 0) ==
                                           recv + (facts->recv_shares ? rank * written : 0);
    if (send < recv + call->recv_bytes && recv < send + call->send_bytes && !in_place)
        return FAIL(TUTTI_ERR_ARGUMENT, "send (%p) and recv (%p) overlap, but %s", call->send,
                    call->recv,
                    read == written ? "not in the in-place form"
                                    : "types of two sizes have no in-place form");
    if (signature->count == 0)
        call->send = call->recv = NULL;
done:
    return status;
}

static tutti_status run(tutti_comm *comm, struct call call) {
    const char *name = collectives[call.signature.kind].name;
    tutti_status status = api_check_comm(comm, name);
    if (status != TUTTI_OK)
        return group_note(status);
    TRY(check_signature(&call.signature));
    TRY(check_buffers(comm, &call));
    TRY(composed_prepare(comm, &call));
    TRY(group_run_call(comm, &call, NULL));
done:
    return api_finish(comm, name, status);
}

#define RUN(kind, op)                                                                              \
    run(comm,                                                                                      \
        (struct call){{kind, send_type, op, .count = count, .recv_type = recv_type, .wire = wire}, \
                      .send = send,                                                                \
                      .recv = recv,                                                                \
                      .stream = stream})

tutti_status tutti_allreduce_mixed(tutti_comm *comm, const void *send, void *recv, size_t count,
                                   tutti_type send_type, tutti_type recv_type, tutti_op op,
                                   tutti_wire wire, tutti_stream stream) {
    return RUN(ALLREDUCE_MIXED, op);
}

tutti_status tutti_reduce_scatter_mixed(tutti_comm *comm, const void *send, void *recv,
                                        size_t count, tutti_type send_type, tutti_type recv_type,
                                        tutti_op op, tutti_wire wire, tutti_stream stream) {
    return RUN(REDUCE_SCATTER_MIXED, op);
}

tutti_status tutti_allgather_mixed(tutti_comm *comm, const void *send, void *recv, size_t count,
                                   tutti_type send_type, tutti_type recv_type, tutti_wire wire,
                                   tutti_stream stream) {
    return RUN(ALLGATHER_MIXED, 0);
}
