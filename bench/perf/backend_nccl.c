/* NCCL as the peer. It is opened at run time, so any version can be timed without a rebuild. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend.h"
#include "quit.h"
#include "team.h"

_Static_assert(sizeof(ncclUniqueId) <= TEAM_MESSAGE_BYTES, "the team carries NCCL's id");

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
    X(Broadcast)

static struct {
#define DECLARE(name) __typeof__(nccl##name) *name;
    NCCL_CALLS(DECLARE)
    /* New in 2.28, so the header and the library may lack it. It has broadcast's parameters. */
    __typeof__(ncclBroadcast) *Gather;
    int version;
} nccl;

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

static void load_nccl(void) {
    const char *path = getenv("TUTTI_NCCL_LIBRARY");
    void *library = dlopen(path && *path ? path : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail("cannot open NCCL (%s); set TUTTI_NCCL_LIBRARY to its path", dlerror());
#define RESOLVE(name) nccl.name = resolve(library, "nccl" #name);
    NCCL_CALLS(RESOLVE)
    nccl.Gather = dlsym(library, "ncclGather");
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

static const char *lacks(const struct call *call) {
    if (call->collective == GATHER && !nccl.Gather)
        return "gather, before version 2.28";
    if (nccl_type(call->type) == NCCL_LACKS)
        return "this type";
    if (call->op != NO_OP && nccl_op(call->op) == NCCL_LACKS)
        return "this operation";
    /* NCCL first multiplies each input by 1 / ranks, which rounds. */
    if (call->op == TUTTI_AVG && type_is_float(call->type) && (team.size & (team.size - 1)))
        return "an exact average, unless the ranks number a power of 2";
    return NULL;
}

static void all_reduce(void *comm, const struct call *call) {
    NCCL(AllReduce, call->send, call->recv, call->count, nccl_type(call->type), nccl_op(call->op),
         comm, device.stream);
}

static void broadcast(void *comm, const struct call *call) {
    NCCL(Broadcast, call->send, call->recv, call->count, nccl_type(call->type), call->root, comm,
         device.stream);
}

static void gather(void *comm, const struct call *call) {
    NCCL(Gather, call->send, call->recv, call->count, nccl_type(call->type), call->root, comm,
         device.stream);
}

static void confirm(void *comm) {
    if (aborted)
        fail("NCCL was aborted");
    ncclResult_t result;
    NCCL(CommGetAsyncError, comm, &result);
    require(result, "a queued NCCL call");
}

static void abort_comm(void *comm) {
    aborted = true;
    nccl.CommAbort(comm);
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
    }
    ncclUniqueId id = {0};
    if (team.rank == 0)
        NCCL(GetUniqueId, &id);
    team_share(&id, sizeof id);

    ncclComm_t comm;
    ncclResult_t result = nccl.CommInitRankConfig(&comm, team.size, id, team.rank, &config);
    if (result == ncclInvalidUsage)
        fail("NCCL refuses this job: %s\nRanks that share a GPU need NCCL 2.32 and "
             "NCCL_MULTI_RANK_GPU_ENABLE=1.",
             nccl.GetLastError(NULL));
    require(result, "ncclCommInitRankConfig");
    return comm;
}

struct backend backend_open_nccl(int ctas) {
    if (!nccl.version)
        load_nccl();
    struct backend backend = {
        .name = "nccl",
        .comm = create_comm(ctas),
        .issue = {[ALL_REDUCE] = all_reduce, [BROADCAST] = broadcast, [GATHER] = gather},
        .close = close_comm,
        .lacks = lacks,
        .confirm = confirm,
        .abort = abort_comm,
    };
    snprintf(backend.version, sizeof backend.version, "NCCL %d.%d.%d", nccl.version / 10000,
             nccl.version / 100 % 100, nccl.version % 100);
    if (ctas)
        snprintf(backend.setting, sizeof backend.setting, "ctas=%d", ctas);
    return backend;
}
