/* Collectives, sends and receives, and pre-multiplied sums. */
#include "entry.h"
#include "group.h"

struct type_and_op {
    tutti_type type;
    tutti_op op;
};

/* Tutti numbers the operations that it makes from here, and the program gets those numbers. */
enum { FIRST_CREATED_OP = 256 };

static ncclResult_t translate(ncclDataType_t type, ncclRedOp_t op, const char *name,
                              struct type_and_op *native) {
    static const tutti_type types[] = {
        [ncclInt8] = TUTTI_I8,           [ncclUint8] = TUTTI_U8,
        [ncclInt32] = TUTTI_I32,         [ncclUint32] = TUTTI_U32,
        [ncclInt64] = TUTTI_I64,         [ncclUint64] = TUTTI_U64,
        [ncclFloat16] = TUTTI_F16,       [ncclFloat32] = TUTTI_F32,
        [ncclFloat64] = TUTTI_F64,       [ncclBfloat16] = TUTTI_BF16,
        [ncclFloat8e4m3] = TUTTI_F8E4M3, [ncclFloat8e5m2] = TUTTI_F8E5M2};
    static const tutti_op ops[] = {[ncclSum] = TUTTI_SUM,
                                   [ncclProd] = TUTTI_PROD,
                                   [ncclMax] = TUTTI_MAX,
                                   [ncclMin] = TUTTI_MIN,
                                   [ncclAvg] = TUTTI_AVG};
    bool is_built_in = (unsigned)op < sizeof ops / sizeof *ops;
    if ((unsigned)type >= sizeof types / sizeof *types)
        return FAIL(ncclInvalidArgument, "%s: %d is not an ncclDataType_t", name, (int)type);
    if (!is_built_in && (int)op < FIRST_CREATED_OP)
        return FAIL(ncclInvalidArgument, "%s: %d is not an ncclRedOp_t", name, (int)op);
    *native = (struct type_and_op){types[type], is_built_in ? ops[op] : (tutti_op)op};
    return ncclSuccess;
}

static ncclResult_t enter(ncclComm_t comm, ncclDataType_t type, ncclRedOp_t op, const char *name,
                          struct type_and_op *native) {
    ncclResult_t result = translate(type, op, name, native);
    if (result == ncclSuccess)
        result = handle_enter(comm, READY, name);
    return result == ncclSuccess ? ncclSuccess : group_refuse(result);
}

static ncclResult_t leave(ncclComm_t comm, tutti_status status) {
    ncclResult_t result = result_of(status);
    if (result != ncclSuccess && tutti_status_is_fatal(status))
        comm->has_reported = true;
    handle_leave(comm);
    return result;
}

/* The arguments are those of Tutti's function between the communicator and the stream. */
#define FORWARD(function, operation, ...)                                                          \
    struct type_and_op native = {0};                                                               \
    ncclResult_t result = enter(comm, datatype, operation, __func__, &native);                     \
    if (result != ncclSuccess)                                                                     \
        return result;                                                                             \
    return leave(comm, function(comm->rank, __VA_ARGS__, stream))

#define BUFFERS const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype
#define COMM_AND_STREAM ncclComm_t comm, cudaStream_t stream

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ENTRY(ncclAllReduce, BUFFERS, ncclRedOp_t op, COMM_AND_STREAM) {
    FORWARD(tutti_allreduce, op, sendbuff, recvbuff, count, native.type, native.op);
}

ENTRY(ncclReduce, BUFFERS, ncclRedOp_t op, int root, COMM_AND_STREAM) {
    FORWARD(tutti_reduce, op, sendbuff, recvbuff, count, native.type, native.op, root);
}

ENTRY(ncclReduceScatter, BUFFERS, ncclRedOp_t op, COMM_AND_STREAM) {
    FORWARD(tutti_reduce_scatter, op, sendbuff, recvbuff, count, native.type, native.op);
}

ENTRY(ncclBroadcast, BUFFERS, int root, COMM_AND_STREAM) {
    FORWARD(tutti_broadcast, ncclSum, sendbuff, recvbuff, count, native.type, root);
}

ENTRY(ncclBcast, void *buff, size_t count, ncclDataType_t datatype, int root, COMM_AND_STREAM) {
    FORWARD(tutti_broadcast, ncclSum, buff, buff, count, native.type, root);
}

ENTRY(ncclAllGather, BUFFERS, COMM_AND_STREAM) {
    FORWARD(tutti_allgather, ncclSum, sendbuff, recvbuff, count, native.type);
}

ENTRY(ncclAlltoAll, BUFFERS, COMM_AND_STREAM) {
    FORWARD(tutti_alltoall, ncclSum, sendbuff, recvbuff, count, native.type);
}

ENTRY(ncclGather, BUFFERS, int root, COMM_AND_STREAM) {
    FORWARD(tutti_gather, ncclSum, sendbuff, recvbuff, count, native.type, root);
}

ENTRY(ncclScatter, BUFFERS, int root, COMM_AND_STREAM) {
    FORWARD(tutti_scatter, ncclSum, sendbuff, recvbuff, count, native.type, root);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

ENTRY(ncclSend, const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
      COMM_AND_STREAM) {
    FORWARD(tutti_send, ncclSum, sendbuff, count, native.type, peer);
}

ENTRY(ncclRecv, void *recvbuff, size_t count, ncclDataType_t datatype, int peer, COMM_AND_STREAM) {
    FORWARD(tutti_recv, ncclSum, recvbuff, count, native.type, peer);
}

ENTRY(ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
      ncclScalarResidence_t residence, ncclComm_t comm) {
    ncclResult_t result;
    struct type_and_op native;
    TRY(REQUIRE(op));
    if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate)
        return FAIL(ncclInvalidArgument, "%s: %d is not an ncclScalarResidence_t", __func__,
                    (int)residence);
    TRY(translate(datatype, ncclSum, __func__, &native));
    TRY(handle_enter(comm, READY, __func__));
    TRY(leave(comm, tutti_op_create_scaled_sum(comm->rank, scalar, native.type,
                                               residence == ncclScalarDevice ? TUTTI_SCALAR_DEVICE
                                                                             : TUTTI_SCALAR_HOST,
                                               &native.op)));
    *op = (ncclRedOp_t)native.op;
done:
    return result;
}

ENTRY(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
    ncclResult_t result = handle_enter(comm, REVOKED, __func__);
    return result == ncclSuccess ? leave(comm, tutti_op_destroy(comm->rank, (tutti_op)op)) : result;
}
