/* NCCL as the peer. It is opened at run time, so any version can be timed without a rebuild. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend.h"
#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "options.h"

#define NCCL_CALLS(X)                                                                              \
    X(GetVersion)                                                                                  \
    X(GetErrorString)                                                                              \
    X(GetLastError)                                                                                \
    X(GetUniqueId)                                                                                 \
    X(CommInitRankConfig)                                                                          \
    X(CommGetAsyncError)                                                                           \
    X(CommAbort)                                                                                   \
    X(CommDestroy)                                                                                 \
    X(AllReduce)                                                                                   \
    X(Reduce)                                                                                      \
    X(Broadcast)                                                                                   \
    X(AllGather)                                                                                   \
    X(ReduceScatter)                                                                               \
    X(Send)                                                                                        \
    X(Recv)                                                                                        \
    X(GroupStart)                                                                                  \
    X(GroupEnd)                                                                                    \
    X(RedOpCreatePreMulSum)                                                                        \
    X(RedOpDestroy)

static _Thread_local struct {
#define DECLARE(name) __typeof__(nccl##name) *name;
    NCCL_CALLS(DECLARE)
    /* New in 2.28, so the header and the library may lack them. They take the types of older calls.
     */
    __typeof__(ncclBroadcast) *Gather, *Scatter;
    __typeof__(ncclAllGather) *AlltoAll;
    /* For -R, from 2.19, and windows from 2.27. Their handles are all pointers. */
    ncclResult_t (*MemAlloc)(void **memory, size_t bytes), (*MemFree)(void *memory);
    ncclResult_t (*CommRegister)(ncclComm_t comm, void *memory, size_t bytes, void **handle);
    ncclResult_t (*CommWindowRegister)(ncclComm_t comm, void *memory, size_t bytes, void **window,
                                       int flags);
    ncclResult_t (*Deregister)(ncclComm_t comm, void *handle);
    int version;
} nccl;

/* The failure's thread may not be a rank's. */
static _Atomic(__typeof__(ncclCommAbort) *) abort_function;

/* One pair of areas serves all of a rank's communicators. */
static _Thread_local struct {
    void *memory[2];
    int users;
} areas;

enum { SYMMETRIC_WINDOW = 1, WINDOW_ALIGNMENT = 4096 };

enum { NCCL_LACKS = -1 };

/* An abort frees the communicator, while the main thread may still be about to use it. */
static atomic_bool aborted;

static void require(ncclResult_t result, const char *function) {
    if (result != ncclSuccess)
        fail("%s: %s. %s", function, nccl.GetErrorString(result), nccl.GetLastError(NULL));
}

#define NCCL(name, ...) require(nccl.name(__VA_ARGS__), "nccl" #name)

static void *resolve(void *library, const char *name) {
    void *address = dlsym(library, name);
    if (!address)
        fail("this NCCL is too old: it lacks %s", name);
    return address;
}

static void resolve_sharing(void *library) {
    nccl.MemAlloc = resolve(library, "ncclMemAlloc");
    nccl.MemFree = resolve(library, "ncclMemFree");
    if (options.sharing == OWNED)
        nccl.CommWindowRegister = resolve(library, "ncclCommWindowRegister");
    else
        nccl.CommRegister = resolve(library, "ncclCommRegister");
    nccl.Deregister = resolve(library, options.sharing == OWNED ? "ncclCommWindowDeregister"
                                                                : "ncclCommDeregister");
}

void backend_load_nccl(void) {
    const char *path = getenv("TUTTI_NCCL_LIBRARY");
    void *library = dlopen(path && *path ? path : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail("cannot open NCCL (%s); set TUTTI_NCCL_LIBRARY to its path", dlerror());
#define RESOLVE(name) nccl.name = resolve(library, "nccl" #name);
    NCCL_CALLS(RESOLVE)
    nccl.Gather = dlsym(library, "ncclGather");
    nccl.Scatter = dlsym(library, "ncclScatter");
    nccl.AlltoAll = dlsym(library, "ncclAlltoAll");
    abort_function = nccl.CommAbort;
    if (options.sharing != PLAIN)
        resolve_sharing(library);
    NCCL(GetVersion, &nccl.version);
}

static int nccl_type(tutti_type type) {
    switch (type) {
    case TUTTI_I8: return ncclInt8;
    case TUTTI_U8: return ncclUint8;
    case TUTTI_I32: return ncclInt32;
    case TUTTI_U32: return ncclUint32;
    case TUTTI_I64: return ncclInt64;
    case TUTTI_U64: return ncclUint64;
    case TUTTI_F16: return ncclFloat16;
    case TUTTI_BF16: return ncclBfloat16;
    case TUTTI_F32: return ncclFloat32;
    case TUTTI_F64: return ncclFloat64;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
    case TUTTI_F8E4M3: return nccl.version >= 22400 ? ncclFloat8e4m3 : NCCL_LACKS;
    case TUTTI_F8E5M2: return nccl.version >= 22400 ? ncclFloat8e5m2 : NCCL_LACKS;
#endif
    default: return NCCL_LACKS;
    }
}

static int nccl_op(tutti_op op) {
    switch (op) {
    case TUTTI_SUM: return ncclSum;
    case TUTTI_PROD: return ncclProd;
    case TUTTI_MIN: return ncclMin;
    case TUTTI_MAX: return ncclMax;
    case TUTTI_AVG: return ncclAvg;
    default: return NCCL_LACKS;
    }
}

static const char *lacks_collective(enum collective_id collective) {
    switch (collective) {
    case GATHER: return nccl.Gather ? NULL : "gather, before version 2.28";
    case SCATTER: return nccl.Scatter ? NULL : "scatter, before version 2.28";
    case BARRIER:
    case GATHERV:
    case SCATTERV:
    case ALL_GATHERV:
    case REDUCE_SCATTERV: return collectives[collective].name;
    default: return NULL;
    }
}

static const char *lacks(const struct call *call) {
    if (lacks_collective(call->collective))
        return lacks_collective(call->collective);
    if (nccl_type(call->type) == NCCL_LACKS)
        return "this type";
    if (call->op != NO_OP && call->op != MULSUM && nccl_op(call->op) == NCCL_LACKS)
        return "this operation";
    /* NCCL first multiplies each input by 1 / ranks, which rounds. */
    if (call->op == TUTTI_AVG && type_is_float(call->type) && (job.size & (job.size - 1)))
        return "an exact average, unless the ranks number a power of 2";
    return NULL;
}

/* NCCL's alltoall overwrites its own input in place. nccl-tests times that all the same. */
static void adapt(struct call *call) {
    call->unchecked |= call->in_place && call->collective == ALLTOALL;
}

static void begin_group(void) {
    require(nccl.GroupStart(), "ncclGroupStart");
}

static void end_group(void) {
    require(nccl.GroupEnd(), "ncclGroupEnd");
}

static void pass_round_ring(void *comm, const struct call *call) {
    int type = nccl_type(call->type);
    begin_group();
    NCCL(Send, call->send, call->count, type, job_neighbour(1), comm, device.stream);
    NCCL(Recv, call->recv, call->count, type, job_neighbour(-1), comm, device.stream);
    end_group();
}

static void exchange_with_all(void *comm, const struct call *call) {
    const struct layout *sent = &call->sent, *received = &call->received;
    size_t bytes = types[call->type].bytes;
    int type = nccl_type(call->type);
    begin_group();
    for (int peer = 0; peer < job.size; peer++) {
        if (sent->counts[peer])
            NCCL(Send, call->send + sent->offsets[peer] * bytes, sent->counts[peer], type, peer,
                 comm, device.stream);
        if (received->counts[peer])
            NCCL(Recv, call->recv + received->offsets[peer] * bytes, received->counts[peer], type,
                 peer, comm, device.stream);
    }
    end_group();
}

#define COLLECTIVE(name, ...)                                                                      \
    NCCL(name, call->send, call->recv, call->count, __VA_ARGS__, comm, device.stream)

static void issue(void *comm, const struct call *call) {
    int type = nccl_type(call->type);
    int op = call->op == MULSUM ? call->scaled_sum : nccl_op(call->op);
    switch (call->collective) {
    case ALL_REDUCE: COLLECTIVE(AllReduce, type, op); break;
    case REDUCE: COLLECTIVE(Reduce, type, op, call->root); break;
    case BROADCAST: COLLECTIVE(Broadcast, type, call->root); break;
    case GATHER: COLLECTIVE(Gather, type, call->root); break;
    case SCATTER: COLLECTIVE(Scatter, type, call->root); break;
    case ALL_GATHER: COLLECTIVE(AllGather, type); break;
    case REDUCE_SCATTER: COLLECTIVE(ReduceScatter, type, op); break;
    case SENDRECV: pass_round_ring(comm, call); break;
    default:
        if (call->collective == ALLTOALL && nccl.AlltoAll)
            COLLECTIVE(AlltoAll, type);
        else
            exchange_with_all(comm, call);
    }
}

static int create_scaled_sum(void *comm, void *scalar, tutti_type type) {
    ncclRedOp_t op;
    NCCL(RedOpCreatePreMulSum, &op, scalar, nccl_type(type), ncclScalarHostImmediate, comm);
    return (int)op;
}

static void destroy_scaled_sum(void *comm, int handle) {
    NCCL(RedOpDestroy, handle, comm);
}

/* As nccl-tests does, so both kinds of registration are of NCCL's own memory. */
static void share(struct backend *backend) {
    size_t bytes = (buffers_area_bytes() / WINDOW_ALIGNMENT + 1) * WINDOW_ALIGNMENT;
    for (int i = 0; i < 2; i++) {
        if (areas.users == 0)
            NCCL(MemAlloc, &areas.memory[i], bytes);
        if (options.sharing == OWNED)
            NCCL(CommWindowRegister, backend->comm, areas.memory[i], bytes, &backend->handles[i],
                 SYMMETRIC_WINDOW);
        else
            NCCL(CommRegister, backend->comm, areas.memory[i], bytes, &backend->handles[i]);
    }
    areas.users++;
    backend->is_staged = !backend->handles[0] || !backend->handles[1];
    backend->areas = (struct areas){areas.memory[0], areas.memory[1]};
}

static void stop_sharing(const struct backend *backend) {
    areas.users--;
    for (int i = 0; i < 2; i++) {
        if (backend->handles[i])
            NCCL(Deregister, backend->comm, backend->handles[i]);
        if (areas.users == 0)
            NCCL(MemFree, areas.memory[i]);
    }
}

static void check_status(void *comm) {
    if (aborted)
        fail("NCCL was aborted");
    ncclResult_t result;
    NCCL(CommGetAsyncError, comm, &result);
    require(result, "a queued NCCL call");
}

static void abort_comm(void *comm) {
    aborted = true;
    abort_function(comm);
}

static void close_comm(void *comm) {
    NCCL(CommDestroy, comm);
}

static ncclComm_t create_comm(int ctas) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (ctas) {
        config.minCTAs = config.maxCTAs = ctas;
        /* These would override the config, and every communicator would be the same. */
        unsetenv("NCCL_MIN_CTAS");
        unsetenv("NCCL_MAX_CTAS");
        job.barrier(); /* before another thread's NCCL reads them */
    }
    ncclUniqueId id = {0};
    if (job.rank == 0)
        NCCL(GetUniqueId, &id);
    job_broadcast(&id, sizeof id);

    ncclComm_t comm;
    ncclResult_t result = nccl.CommInitRankConfig(&comm, job.size, id, job.rank, &config);
    if (result == ncclInvalidUsage)
        fail("NCCL refuses this job: %s\nRanks that share a GPU need NCCL 2.32 and "
             "NCCL_MULTI_RANK_GPU_ENABLE=1.",
             nccl.GetLastError(NULL));
    require(result, "ncclCommInitRankConfig");
    return comm;
}

struct backend backend_open_nccl(int ctas) {
    struct backend backend = {
        .name = "nccl",
        .nccl_version = nccl.version,
        .comm = create_comm(ctas),
        .issue = issue,
        .share = share,
        .unshare = stop_sharing,
        .begin_group = begin_group,
        .end_group = end_group,
        .create_scaled_sum = create_scaled_sum,
        .destroy_scaled_sum = destroy_scaled_sum,
        .adapt = adapt,
        .close = close_comm,
        .lacks = lacks,
        .check_status = check_status,
        .abort = abort_comm,
    };
    snprintf(backend.version, sizeof backend.version, "NCCL %d.%d.%d", nccl.version / 10000,
             nccl.version / 100 % 100, nccl.version % 100);
    if (ctas || options.nccl_ctas.count)
        snprintf(backend.setting, sizeof backend.setting, "ctas=%d", ctas);
    return backend;
}
