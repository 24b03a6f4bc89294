/* MPI as the peer, on host memory. Its default error handler ends the job. */
#include <limits.h>
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "backend.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/job_mpi.h"
#include "options.h"

static MPI_Request request;

#define CALL(blocking, nonblocking, ...)                                                           \
    (options.queued                                                                                \
         ? (MPI_##nonblocking(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE))       \
         : MPI_##blocking(__VA_ARGS__))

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
    size_t largest = call->count * (collectives[call->collective].uneven ? job.size : 1);
    return largest > INT_MAX ? "counts of 2^31 and more" : NULL;
}

/* In place, MPI leaves a rank's share of a reduce-scatter at the start of the buffer. */
static void adapt(struct call *call) {
    if (call->in_place &&
        (call->collective == REDUCE_SCATTER || call->collective == REDUCE_SCATTERV))
        call->recv = call->send;
}

/* A layout in MPI's integers. */
struct narrow_layout {
    int *counts, *offsets;
};

static struct narrow_layout sent, received;

static void narrow(struct narrow_layout *to, const struct layout *from) {
    if (!to->counts)
        *to = (struct narrow_layout){allocate(job.size, sizeof(int)),
                                     allocate(job.size, sizeof(int))};
    for (int share = 0; share < from->shares; share++) {
        to->counts[share] = (int)from->counts[share];
        to->offsets[share] = (int)from->offsets[share];
    }
}

/* In a collective with a root, only the root names MPI_IN_PLACE. */
static void *unless_in_place(const struct call *call, void *buffer) {
    return call->in_place && (call->root < 0 || call->root == job.rank) ? MPI_IN_PLACE : buffer;
}

/* MPI broadcasts only in place. The root makes its own copy last, so that no peer waits for it. */
static void broadcast(const struct call *call) {
    bool is_root = job.rank == call->root;
    CALL(Bcast, Ibcast, is_root ? call->send : call->recv, (int)call->count, mpi_type(call->type),
         call->root, job_mpi_comm);
    if (is_root && !call->in_place)
        memcpy(call->recv, call->send, call->count * types[call->type].bytes);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only some nonblocking calls. */
static void issue_uneven(const struct call *call) {
    MPI_Comm ranks = job_mpi_comm;
    MPI_Datatype type = mpi_type(call->type);
    void *send = unless_in_place(call, call->send), *recv = call->recv;
    narrow(&sent, &call->sent);
    narrow(&received, &call->received);
    switch (call->collective) {
    case GATHERV:
        CALL(Gatherv, Igatherv, send, sent.counts[0], type, recv, received.counts, received.offsets,
             type, call->root, ranks);
        break;
    case SCATTERV:
        CALL(Scatterv, Iscatterv, call->send, sent.counts, sent.offsets, type,
             unless_in_place(call, recv), received.counts[0], type, call->root, ranks);
        break;
    case ALL_GATHERV:
        CALL(Allgatherv, Iallgatherv, send, sent.counts[0], type, recv, received.counts,
             received.offsets, type, ranks);
        break;
    case REDUCE_SCATTER:
    case REDUCE_SCATTERV:
        CALL(Reduce_scatter, Ireduce_scatter, send, recv, sent.counts, type, mpi_op(call->op),
             ranks);
        break;
    default:
        CALL(Alltoallv, Ialltoallv, send, sent.counts, sent.offsets, type, recv, received.counts,
             received.offsets, type, ranks);
    }
}

static void exchange_requests(const struct call *call) {
    MPI_Datatype type = mpi_type(call->type);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Isend(call->send, (int)call->count, type, job_neighbour(1), 0, job_mpi_comm, &requests[0]);
    MPI_Irecv(call->recv, (int)call->count, type, job_neighbour(-1), 0, job_mpi_comm, &requests[1]);
    MPI_Waitall(2, requests, statuses);
}

static void issue(void *comm, const struct call *call) {
    MPI_Comm ranks = job_mpi_comm;
    MPI_Datatype type = mpi_type(call->type);
    MPI_Op op = mpi_op(call->op);
    void *send = unless_in_place(call, call->send), *recv = call->recv;
    int count = (int)call->count, root = call->root;
    switch (call->collective) {
    case ALL_REDUCE: CALL(Allreduce, Iallreduce, send, recv, count, type, op, ranks); break;
    case REDUCE: CALL(Reduce, Ireduce, send, recv, count, type, op, root, ranks); break;
    case BROADCAST: broadcast(call); break;
    case GATHER: CALL(Gather, Igather, send, count, type, recv, count, type, root, ranks); break;
    case SCATTER:
        CALL(Scatter, Iscatter, call->send, count, type, unless_in_place(call, recv), count, type,
             root, ranks);
        break;
    case ALL_GATHER:
        CALL(Allgather, Iallgather, send, count, type, recv, count, type, ranks);
        break;
    case REDUCE_SCATTER:
        CALL(Reduce_scatter_block, Ireduce_scatter_block, send, recv, count, type, op, ranks);
        break;
    case ALLTOALL: CALL(Alltoall, Ialltoall, send, count, type, recv, count, type, ranks); break;
    case SENDRECV:
        if (options.queued)
            exchange_requests(call);
        else
            MPI_Sendrecv(send, count, type, job_neighbour(1), 0, recv, count, type,
                         job_neighbour(-1), 0, ranks, MPI_STATUS_IGNORE);
        break;
    case BARRIER: CALL(Barrier, Ibarrier, ranks); break;
    default: issue_uneven(call);
    }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* Which way is faster depends on the MPI and the size. */
static void issue_second_way(void *comm, const struct call *call) {
    if (call->collective == SENDRECV)
        exchange_requests(call);
    else
        issue_uneven(call);
}

static const char *name_of_way(bool second) {
    if (options.mode == RANDOM)
        return "";
    if (options.collective == SENDRECV && !options.queued)
        return second ? "MPI_Isend" : "MPI_Sendrecv";
    if (options.collective == REDUCE_SCATTER)
        return second ? "MPI_Reduce_scatter" : "MPI_Reduce_scatter_block";
    return "";
}

struct backend backend_open_mpi(bool second_way) {
    struct backend backend = {.name = "mpi",
                              .issue = second_way ? issue_second_way : issue,
                              .lacks = lacks,
                              .adapt = adapt};
    snprintf(backend.setting, sizeof backend.setting, "%s", name_of_way(second_way));
    /* MPI's reductions allocate in each call, and are several times slower on fresh pages. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    snprintf(backend.version, sizeof backend.version, "%s", job_mpi_name());
    return backend;
}
