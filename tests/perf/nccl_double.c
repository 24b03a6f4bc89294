/* As much of libnccl as tutti-perf uses, on top of Tutti, so that --against nccl runs on the
   simulated driver. */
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
    *version = 22703; /* one without ncclGather */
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

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    return result_of(tutti_allreduce((tutti_comm *)comm, sendbuff, recvbuff, count, types[datatype],
                                     ops[op], stream));
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return result_of(tutti_broadcast((tutti_comm *)comm, sendbuff, recvbuff, count, types[datatype],
                                     root, stream));
}
