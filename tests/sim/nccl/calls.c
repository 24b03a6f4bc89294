/* NCCL's calls, and its checks of them. VERSION is the one that this build emulates. */
#include <string.h>

#include "double.h"

int version_emulated(void) {
    return nccl_control.version ? nccl_control.version : VERSION;
}

static struct scaling *scaling_of(ncclComm_t comm, ncclRedOp_t op) {
    const unsigned index = (unsigned)op - ncclNumOps;
    return index < MOST_OPS && comm->ops[index].is_used ? &comm->ops[index] : NULL;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
    int index = 0;
    while (index < MOST_OPS && comm->ops[index].is_used)
        index++;
    if (index == MOST_OPS || width_of(datatype) == 0)
        return complain(ncclInvalidArgument, "too many operations, or an unknown type");
    comm->ops[index] = (struct scaling){.is_used = true, .type = datatype};
    if (residence == ncclScalarDevice)
        comm->ops[index].address = scalar;
    else
        memcpy(&comm->ops[index].bits, scalar, width_of(datatype));
    *op = (ncclRedOp_t)(ncclNumOps + index);
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
    struct scaling *scaling = scaling_of(comm, op);
    if (!scaling)
        return complain(ncclInvalidArgument, "operation %d is unknown", op);
    scaling->is_used = false;
    return ncclSuccess;
}

static ncclResult_t check(ncclComm_t comm, const struct task *task) {
    const struct scaling *scaling = scaling_of(comm, task->op);
    if (comm->is_joining || comm->unlaunched)
        return complain(ncclInvalidArgument, "the last operation is still in progress");
    if (task->root < 0 || task->root >= comm->ranks)
        return complain(ncclInvalidArgument, "there is no rank %d", task->root);
    if (width_of(task->type) == 0)
        return complain(ncclInvalidArgument, "type %d is unknown", task->type);
    if ((unsigned)task->op >= ncclNumOps && (!scaling || scaling->type != task->type))
        return complain(ncclInvalidArgument, "operation %d is unknown for this type", task->op);
    if (nccl_control.fault == NCCL_CALL_FAILS)
        return complain(ncclSystemError, "the simulated network refused a connection");
    return comm->error;
}

static ncclResult_t add(ncclComm_t comm, struct task task, cudaStream_t stream) {
    const ncclResult_t result = group_fail(check(comm, &task));
    if (result != ncclSuccess || (task.count == 0 && task.kind < SEND))
        return result;
    if (scaling_of(comm, task.op)) {
        task.scaling = *scaling_of(comm, task.op);
        task.op = ncclSum;
    }
    nccl_control.reductions += task.kind <= REDUCE_SCATTER;
    nccl_control.transfers += task.kind >= SEND;
    return group_add_task(comm, &task, stream);
}

#define BUFFERS const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype
#define PLACE ncclComm_t comm, cudaStream_t stream
#define ADD(kind, op, root)                                                                        \
    add(comm,                                                                                      \
        (struct task){kind, sendbuff, recvbuff, count, datatype, op, root,                         \
                      .is_registered = false},                                                     \
        stream)

ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, PLACE) {
    return ADD(ALLREDUCE, op, 0);
}

ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t op, int root, PLACE) {
    return ADD(REDUCE, op, root);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t op, PLACE) {
    return ADD(REDUCE_SCATTER, op, 0);
}

ncclResult_t ncclBroadcast(BUFFERS, int root, PLACE) {
    return ADD(BROADCAST, ncclSum, root);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ncclResult_t ncclAllGather(BUFFERS, PLACE) {
    return ADD(ALLGATHER, ncclSum, 0);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      PLACE) {
    void *recvbuff = NULL;
    return ADD(SEND, ncclSum, peer);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, PLACE) {
    const void *sendbuff = NULL;
    return ADD(RECV, ncclSum, peer);
}

#if VERSION >= 22800
#if NCCL_VERSION_CODE < 22800
__typeof__(ncclBroadcast) ncclGather, ncclScatter;
__typeof__(ncclAllGather) ncclAlltoAll;
#endif

enum { EVERY_RANK = -1 };

/* NCCL makes these three of sends and receives too. */
static ncclResult_t exchange(BUFFERS, int sender, int receiver, PLACE) {
    const size_t bytes = count * width_of(datatype);
    ncclGroupStart();
    for (int peer = 0; peer < comm->ranks; peer++) {
        const size_t offset = (size_t)peer * bytes;
        if (sender == EVERY_RANK ? receiver == EVERY_RANK || receiver == peer
                                 : sender == comm->rank)
            ncclSend((const char *)sendbuff + (receiver == EVERY_RANK) * offset, count, datatype,
                     peer, comm, stream);
        if (receiver == EVERY_RANK ? sender == EVERY_RANK || sender == peer
                                   : receiver == comm->rank)
            ncclRecv((char *)recvbuff + (sender == EVERY_RANK) * offset, count, datatype, peer,
                     comm, stream);
    }
    return ncclGroupEnd();
}

ncclResult_t ncclGather(BUFFERS, int root, PLACE) {
    return exchange(sendbuff, recvbuff, count, datatype, EVERY_RANK, root, comm, stream);
}

ncclResult_t ncclScatter(BUFFERS, int root, PLACE) {
    return exchange(sendbuff, recvbuff, count, datatype, root, EVERY_RANK, comm, stream);
}

ncclResult_t ncclAlltoAll(BUFFERS, PLACE) {
    return exchange(sendbuff, recvbuff, count, datatype, EVERY_RANK, EVERY_RANK, comm, stream);
}
#endif
