/* As much of libnccl as tutti-perf uses, on top of Tutti, so that --against nccl runs on the
   simulated driver. VERSION is the one that it plays. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#include <tutti/tutti.h>

_Static_assert(sizeof(tutti_id) == sizeof(ncclUniqueId), "one id serves as the other");

/* In the order of NCCL's enumerators. */
static const tutti_type types[] = {TUTTI_I8,  TUTTI_U8,   TUTTI_I32,    TUTTI_U32,
                                   TUTTI_I64, TUTTI_U64,  TUTTI_F16,    TUTTI_F32,
                                   TUTTI_F64, TUTTI_BF16, TUTTI_F8E4M3, TUTTI_F8E5M2};
static const tutti_op ops[] = {TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN, TUTTI_AVG};

static ncclResult_t result_of(tutti_status status) {
    return status == TUTTI_OK ? ncclSuccess : ncclInternalError;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = VERSION;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclSuccess ? "no error" : "an error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return tutti_last_error();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    return result_of(tutti_id_create((tutti_id *)uniqueId));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    bool overridden = getenv("NCCL_MIN_CTAS") || getenv("NCCL_MAX_CTAS");
    fprintf(stderr, "rank %d: CTAs %d to %d%s\n", rank, config->minCTAs, config->maxCTAs,
            overridden ? ", overridden" : "");
    return result_of(tutti_comm_create((tutti_id *)&commId, rank, nranks, TUTTI_ANY_GPU, NULL,
                                       (tutti_comm **)comm));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    *asyncError = result_of(tutti_comm_status((tutti_comm *)comm));
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    tutti_comm_abort((tutti_comm *)comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    tutti_comm_destroy((tutti_comm *)comm);
    return ncclSuccess;
}

/* nccl.h declares these without a prototype. NOLINTNEXTLINE(readability-redundant-declaration) */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void);

ncclResult_t ncclGroupStart(void) {
    fputs("NCCL group\n", stderr);
    return result_of(tutti_group_begin());
}

ncclResult_t ncclGroupEnd(void) {
    return result_of(tutti_group_end());
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
    tutti_scalar_place place =
        residence == ncclScalarDevice ? TUTTI_SCALAR_DEVICE : TUTTI_SCALAR_HOST;
    return result_of(tutti_op_create_scaled_sum((tutti_comm *)comm, scalar, types[datatype], place,
                                                (tutti_op *)op));
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
    return result_of(tutti_op_destroy((tutti_comm *)comm, (tutti_op)op));
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return result_of(
        tutti_send((tutti_comm *)comm, sendbuff, count, types[datatype], peer, stream));
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return result_of(
        tutti_recv((tutti_comm *)comm, recvbuff, count, types[datatype], peer, stream));
}

static tutti_op op_of(ncclRedOp_t op) {
    return op < ncclNumOps ? ops[op] : (tutti_op)op;
}

/* The parameters between the type and the communicator, and what Tutti gets for them. */
#define PLAIN
#define PLAIN_ARGUMENTS
#define OP ncclRedOp_t op,
#define OP_ARGUMENTS op_of(op),
#define ROOT int root,
#define ROOT_ARGUMENTS root,
#define OP_ROOT OP ROOT
#define OP_ROOT_ARGUMENTS OP_ARGUMENTS ROOT_ARGUMENTS

#define COLLECTIVE(name, function, kind)                                                           \
    ncclResult_t name(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, \
                      kind ncclComm_t comm, cudaStream_t stream) {                                 \
        return result_of(function((tutti_comm *)comm, sendbuff, recvbuff, count, types[datatype],  \
                                  kind##_ARGUMENTS stream));                                       \
    }

COLLECTIVE(ncclAllReduce, tutti_allreduce, OP)
COLLECTIVE(ncclReduce, tutti_reduce, OP_ROOT)
COLLECTIVE(ncclBroadcast, tutti_broadcast, ROOT)
COLLECTIVE(ncclAllGather, tutti_allgather, PLAIN)
COLLECTIVE(ncclReduceScatter, tutti_reduce_scatter, OP)

#if VERSION >= 22800
#if NCCL_VERSION_CODE < 22800
__typeof__(ncclBroadcast) ncclGather, ncclScatter;
__typeof__(ncclAllGather) ncclAlltoAll;
#endif
COLLECTIVE(ncclGather, tutti_gather, ROOT)
COLLECTIVE(ncclScatter, tutti_scatter, ROOT)
COLLECTIVE(ncclAlltoAll, tutti_alltoall, PLAIN)
#endif
