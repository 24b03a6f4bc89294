/* Operations: the built-in ones, and those that the caller makes. */
#include <tutti/op.h>

#include <stdlib.h>
#include <string.h>

#include "api/api.h"
#include "core/local.h"

enum { FIRST_MADE_OP = 256 };

static struct made_op *find(const tutti_comm *comm, tutti_op op) {
    for (size_t i = comm->op_count; i-- > 0;)
        if (comm->ops[i].op == op)
            return &comm->ops[i];
    return NULL;
}

tutti_status api_check_op(const tutti_comm *comm, struct call *call) {
    struct signature *signature = &call->signature;
    if ((unsigned)signature->op < TUTTI_BAND)
        return TUTTI_OK;
    /* Integers have no NaN, so every route's MIN and MAX serve. */
    if (op_keeps_nan(signature->op) && !type_is_float(signature->type))
        signature->op = signature->op == TUTTI_MINIMUM ? TUTTI_MIN : TUTTI_MAX;
    if (op_is_bitwise(signature->op) && type_is_float(signature->type))
        return FAIL(TUTTI_ERR_ARGUMENT, "operation %s takes integers, not %s",
                    tutti_op_name(signature->op), tutti_type_name(signature->type));
    if ((unsigned)signature->op < OP_COUNT)
        return TUTTI_OK;
    const struct made_op *made = find(comm, signature->op);
    if (!made)
        return FAIL(TUTTI_ERR_ARGUMENT, "operation %d is not a tutti_op of this communicator",
                    signature->op);
    if (made->type != signature->type)
        return FAIL(TUTTI_ERR_ARGUMENT, "operation %d was made for %s, not %s", signature->op,
                    tutti_type_name(made->type), tutti_type_name(signature->type));
    signature->op = OP_SCALED_SUM;
    call->scalar = made->scalar;
    return TUTTI_OK;
}

static bool any_member_has(const tutti_comm *comm, tutti_op op) {
    for (int i = 0; i < comm_member_count(comm); i++)
        if (find(comm_member(comm, i), op))
            return true;
    return false;
}

/* Numbers run through the whole process, so that another communicator's operation, or a destroyed
   one, is refused and not taken for a different one. */
static tutti_status add(tutti_comm *comm, struct made_op made, tutti_op *op) {
    static _Atomic uint32_t serial;
    for (int i = 0; i < comm_member_count(comm); i++) {
        tutti_comm *rank = comm_member(comm, i);
        struct made_op *ops = reallocarray(rank->ops, rank->op_count + 1, sizeof *ops);
        if (!ops)
            return error_from_errno("allocate an operation");
        rank->ops = ops;
    }
    do
        made.op =
            FIRST_MADE_OP + (tutti_op)(atomic_fetch_add(&serial, 1) % (INT32_MAX - FIRST_MADE_OP));
    while (any_member_has(comm, made.op));
    for (int i = 0; i < comm_member_count(comm); i++) {
        tutti_comm *rank = comm_member(comm, i);
        rank->ops[rank->op_count++] = made;
    }
    *op = made.op;
    return TUTTI_OK;
}

tutti_status tutti_op_create_scaled_sum(tutti_comm *comm, const void *scalar, tutti_type type,
                                        tutti_scalar_place place, tutti_op *op) {
    tutti_status status;
    size_t bytes = tutti_type_size(type);
    TRY(api_check_handle(comm, "op_create_scaled_sum"));
    if (!scalar || !op)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_op_create_scaled_sum: %s is NULL",
                    op ? "scalar" : "op");
    if (bytes == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_op_create_scaled_sum: type %d is not a tutti_type",
                    (int)type);
    if (place != TUTTI_SCALAR_HOST && place != TUTTI_SCALAR_DEVICE)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "tutti_op_create_scaled_sum: place %d is not a tutti_scalar_place", (int)place);
    if (place == TUTTI_SCALAR_DEVICE && (uintptr_t)scalar % bytes != 0)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "tutti_op_create_scaled_sum: scalar (%p) is not aligned for %s", scalar,
                    tutti_type_name(type));
    struct made_op made = {.type = type,
                           .scalar.address = place == TUTTI_SCALAR_DEVICE ? scalar : NULL};
    if (place == TUTTI_SCALAR_HOST)
        memcpy(&made.scalar.bits, scalar, bytes);
    TRY(add(comm, made, op));
done:
    return status;
}

tutti_status tutti_op_destroy(tutti_comm *comm, tutti_op op) {
    tutti_status status = api_check_handle(comm, "op_destroy");
    if (status != TUTTI_OK)
        return status;
    if (!any_member_has(comm, op))
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "tutti_op_destroy: %d is not an operation that was made on this communicator",
                    op);
    for (int i = 0; i < comm_member_count(comm); i++) {
        tutti_comm *rank = comm_member(comm, i);
        struct made_op *made = find(rank, op);
        if (made)
            *made = rank->ops[--rank->op_count];
    }
    return TUTTI_OK;
}
