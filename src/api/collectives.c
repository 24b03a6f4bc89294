/* The public collectives. Arguments are checked here, once; the layers below assume good ones. */
#include "base/types.h"
#include "core/comm.h"

/* What one rank reads and writes, in units of the call's `count`. */
struct footprint {
    size_t send_shares, recv_shares;
    size_t in_place_share; /* where in recv an in-place send starts */
};

static struct footprint footprint_of(const tutti_comm *comm, const struct signature *signature) {
    bool is_root = comm->rank == signature->root;
    switch (signature->kind) {
    case BROADCAST: return (struct footprint){is_root, 1, 0};
    case GATHER: return (struct footprint){1, is_root ? (size_t)comm->size : 0, (size_t)comm->rank};
    default: return (struct footprint){1, 1, 0};
    }
}

static tutti_status check_signature(const tutti_comm *comm, struct call *call) {
    const struct signature *signature = &call->signature;
    size_t element = tutti_type_size(signature->type), largest;
    if (element == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "type %d is not a tutti_type", (int)signature->type);
    if ((unsigned)signature->op >= OP_COUNT)
        return FAIL(TUTTI_ERR_ARGUMENT, "operation %d is not a tutti_op", signature->op);
    if (op_is_bitwise(signature->op) && type_is_float(signature->type))
        return FAIL(TUTTI_ERR_ARGUMENT, "operation %s takes integers, not %s",
                    tutti_op_name(signature->op), tutti_type_name(signature->type));
    if (signature->root < 0 || signature->root >= comm->size)
        return FAIL(TUTTI_ERR_RANK, "root %d is outside 0 to %d", signature->root, comm->size - 1);
    /* By the root's length on every rank, so that all refuse alike. */
    size_t shares = signature->kind == GATHER ? (size_t)comm->size : 1;
    if (__builtin_mul_overflow(signature->count, element * shares, &largest) ||
        largest > PTRDIFF_MAX)
        return FAIL(TUTTI_ERR_LENGTH, "a count of %zu x %s overflows a byte count",
                    signature->count, tutti_type_name(signature->type));
    call->bytes = signature->count * element;
    return TUTTI_OK;
}

static tutti_status check_pointer(const void *pointer, size_t bytes, tutti_type type,
                                  const char *role) {
    if (bytes == 0)
        return TUTTI_OK;
    if (!pointer)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s is NULL, but %zu bytes are needed there", role, bytes);
    if ((uintptr_t)pointer & (tutti_type_size(type) - 1))
        return FAIL(TUTTI_ERR_ARGUMENT, "%s (%p) is not aligned for %s", role, pointer,
                    tutti_type_name(type));
    if (bytes > UINTPTR_MAX - (uintptr_t)pointer)
        return FAIL(TUTTI_ERR_LENGTH, "%s (%p) plus %zu bytes overflows an address", role, pointer,
                    bytes);
    return TUTTI_OK;
}

static tutti_status check_and_submit(tutti_comm *comm, struct call *call) {
    tutti_status status;
    TRY(check_signature(comm, call));
    struct footprint footprint = footprint_of(comm, &call->signature);
    size_t send_bytes = footprint.send_shares * call->bytes;
    size_t recv_bytes = footprint.recv_shares * call->bytes;
    TRY(check_pointer(call->send, send_bytes, call->signature.type, "send"));
    TRY(check_pointer(call->recv, recv_bytes, call->signature.type, "recv"));
    uintptr_t send = (uintptr_t)call->send, recv = (uintptr_t)call->recv;
    if (send_bytes > 0 && recv_bytes > 0 && send < recv + recv_bytes && recv < send + send_bytes &&
        send != recv + footprint.in_place_share * call->bytes)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "send (%p) and recv (%p) overlap, but not in the in-place form", call->send,
                    call->recv);
    call->send = send_bytes > 0 ? call->send : NULL;
    call->recv = recv_bytes > 0 ? call->recv : NULL;
    TRY(comm_submit(comm, call, send_bytes, recv_bytes));
done:
    return status;
}

static tutti_status run(tutti_comm *comm, struct signature signature, const void *send, void *recv,
                        tutti_stream stream) {
    const char *name = collectives[signature.kind].name;
    if (!comm)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_%s: the communicator is NULL", name);
    struct call call = {.signature = signature, .send = send, .recv = recv, .stream = stream};
    tutti_status status = check_and_submit(comm, &call);
    if (status == TUTTI_OK || tutti_status_is_fatal(status))
        return status;
    return FAIL(status, "tutti_%s on rank %d: %s", name, comm->rank, tutti_last_error());
}

tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, tutti_op op, tutti_stream stream) {
    return run(comm, (struct signature){ALLREDUCE, type, op, 0, count}, send, recv, stream);
}

tutti_status tutti_broadcast(tutti_comm *comm, const void *send, void *recv, size_t count,
                             tutti_type type, int root, tutti_stream stream) {
    return run(comm, (struct signature){BROADCAST, type, 0, root, count}, send, recv, stream);
}

tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                          tutti_type type, int root, tutti_stream stream) {
    return run(comm, (struct signature){GATHER, type, 0, root, count}, send, recv, stream);
}
