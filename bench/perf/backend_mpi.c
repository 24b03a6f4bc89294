/* MPI as the peer, on host memory. Its default error handler ends the job. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "backend.h"
#include "team.h"

static MPI_Datatype mpi_type(tutti_type type) {
    switch (type) {
    case TUTTI_I8: return MPI_INT8_T;
    case TUTTI_U8: return MPI_UINT8_T;
    case TUTTI_I16: return MPI_INT16_T;
    case TUTTI_U16: return MPI_UINT16_T;
    case TUTTI_I32: return MPI_INT32_T;
    case TUTTI_U32: return MPI_UINT32_T;
    case TUTTI_I64: return MPI_INT64_T;
    case TUTTI_U64: return MPI_UINT64_T;
    case TUTTI_F32: return MPI_FLOAT;
    case TUTTI_F64: return MPI_DOUBLE;
    default: return MPI_DATATYPE_NULL;
    }
}

static MPI_Op mpi_op(tutti_op op) {
    switch (op) {
    case TUTTI_SUM: return MPI_SUM;
    case TUTTI_PROD: return MPI_PROD;
    case TUTTI_MIN: return MPI_MIN;
    case TUTTI_MAX: return MPI_MAX;
    case TUTTI_BAND: return MPI_BAND;
    case TUTTI_BOR: return MPI_BOR;
    case TUTTI_BXOR: return MPI_BXOR;
    default: return MPI_OP_NULL;
    }
}

static const char *lacks(const struct call *call) {
    if (mpi_type(call->type) == MPI_DATATYPE_NULL)
        return "this type";
    if (call->op != NO_OP && mpi_op(call->op) == MPI_OP_NULL)
        return "this operation";
    return call->count > INT_MAX ? "counts of 2^31 and more" : NULL;
}

static void all_reduce(void *comm, const struct call *call) {
    (void)comm;
    MPI_Allreduce(call->in_place ? MPI_IN_PLACE : call->send, call->recv, (int)call->count,
                  mpi_type(call->type), mpi_op(call->op), MPI_COMM_WORLD);
}

/* MPI broadcasts only in place. The root makes its own copy last, so that no peer waits for it. */
static void broadcast(void *comm, const struct call *call) {
    (void)comm;
    bool is_root = team.rank == call->root;
    MPI_Bcast(is_root ? call->send : call->recv, (int)call->count, mpi_type(call->type), call->root,
              MPI_COMM_WORLD);
    if (is_root && !call->in_place)
        memcpy(call->recv, call->send, call->count * types[call->type].bytes);
}

static void gather(void *comm, const struct call *call) {
    (void)comm;
    MPI_Datatype type = mpi_type(call->type);
    MPI_Gather(call->in_place && team.rank == call->root ? MPI_IN_PLACE : call->send,
               (int)call->count, type, call->recv, (int)call->count, type, call->root,
               MPI_COMM_WORLD);
}

struct backend backend_open_mpi(void) {
    struct backend backend = {
        .name = "mpi",
        .issue = {[ALL_REDUCE] = all_reduce, [BROADCAST] = broadcast, [GATHER] = gather},
        .lacks = lacks,
    };
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(backend.version, sizeof backend.version, "%.*s", (int)strcspn(version, ",\n"),
             version);
    return backend;
}
