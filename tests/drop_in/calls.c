/* That each call, type and operation reaches its counterpart, and what is refused. */
#include <string.h>

#include "drop_in/suite.h"
#include "support/graph.h"

enum { COUNT = 5, ROOT = 1, BASE = 100 };

/* Rank r's input starts at r * BASE. */
static void every_call(struct rank *rank) {
    const int me = rank->index, n = rank->size, bases = BASE * n * (n - 1) / 2;
    const size_t whole = (size_t)n * COUNT;
    ncclComm_t comm = join(rank);
    cudaStream_t stream = rank->stream;
    int *send = ramp_create(me * BASE, whole), *recv = ramp_create(-BASE, whole);
    NCCL(ncclReduce(send, recv, COUNT, ncclInt, ncclSum, ROOT, comm, stream));
    check_ramp(rank, recv, me == ROOT ? bases : -BASE, me == ROOT ? n : 1, COUNT);
    NCCL(ncclReduceScatter(send, recv, COUNT, ncclInt, ncclSum, comm, stream));
    check_ramp(rank, recv, bases + me * COUNT * n, n, COUNT);
    NCCL(ncclBroadcast(me == ROOT ? send : NULL, recv, COUNT, ncclInt, ROOT, comm, stream));
    check_ramp(rank, recv, ROOT * BASE, 1, COUNT);
    NCCL(ncclScatter(send, recv, COUNT, ncclInt, ROOT, comm, stream));
    check_ramp(rank, recv, ROOT * BASE + me * COUNT, 1, COUNT);
    NCCL(ncclGather(send, me == ROOT ? recv : NULL, COUNT, ncclInt, ROOT, comm, stream));
    for (int peer = 0; peer < n && me == ROOT; peer++)
        check_ramp(rank, recv + peer * COUNT, peer * BASE, 1, COUNT);
    NCCL(ncclAlltoAll(send, recv, COUNT, ncclInt, comm, stream));
    for (int peer = 0; peer < n; peer++)
        check_ramp(rank, recv + peer * COUNT, peer * BASE + me * COUNT, 1, COUNT);
    NCCL(pncclAllGather(send + 1, recv, COUNT, ncclInt, comm, stream));
    for (int peer = 0; peer < n; peer++)
        check_ramp(rank, recv + peer * COUNT, peer * BASE + 1, 1, COUNT);
    NCCL(ncclGroupStart());
    NCCL(ncclGroupStart());
    NCCL(ncclSend(send, COUNT, ncclInt, (me + 1) % n, comm, stream));
    NCCL(ncclGroupEnd());
    NCCL(ncclRecv(recv, COUNT, ncclInt, (me + n - 1) % n, comm, stream));
    NCCL(ncclGroupEnd());
    check_ramp(rank, recv, (me + n - 1) % n * BASE, 1, COUNT);
    NCCL(ncclBcast(send, COUNT, ncclInt, ROOT, comm, stream));
    check_ramp(rank, send, ROOT * BASE, 1, COUNT);
    NCCL(ncclCommDestroy(comm));
    ramp_destroy(send);
    ramp_destroy(recv);
}

/* The bits of -2 and 4, and of their sum, product, maximum, minimum and average. */
#define SIGNED                                                                                     \
    {-2ULL, 4}, {                                                                                  \
        2, -8ULL, 4, -2ULL, 1                                                                      \
    }
#define UNSIGNED                                                                                   \
    {-2ULL, 4}, {                                                                                  \
        2, -8ULL, -2ULL, 4, 1                                                                      \
    }
#define FLOAT(minus_two, four, two, minus_eight, one)                                              \
    {minus_two, four}, {                                                                           \
        two, minus_eight, four, minus_two, one                                                     \
    }

static const struct {
    ncclDataType_t type;
    size_t bytes;
    uint64_t inputs[2], results[5];
} sums[] = {
    {ncclInt8, 1, SIGNED},
    {ncclUint8, 1, UNSIGNED},
    {ncclInt32, 4, SIGNED},
    {ncclUint32, 4, UNSIGNED},
    {ncclInt64, 8, SIGNED},
    {ncclUint64, 8, UNSIGNED},
    {ncclFloat16, 2, FLOAT(0xc000, 0x4400, 0x4000, 0xc800, 0x3c00)},
    {ncclBfloat16, 2, FLOAT(0xc000, 0x4080, 0x4000, 0xc100, 0x3f80)},
    {ncclFloat32, 4, FLOAT(0xc0000000, 0x40800000, 0x40000000, 0xc1000000, 0x3f800000)},
    {ncclFloat64, 8,
     FLOAT(0xc00ULL << 52, 0x401ULL << 52, 0x400ULL << 52, 0xc02ULL << 52, 0x3ffULL << 52)},
    {ncclFloat8e4m3, 1, FLOAT(0xc0, 0x48, 0x40, 0xd0, 0x38)},
    {ncclFloat8e5m2, 1, FLOAT(0xc0, 0x44, 0x40, 0xc8, 0x3c)},
};

static void types_and_operations(struct rank *rank) {
    ncclComm_t comm = join(rank);
    uint64_t *memory = (uint64_t *)ramp_create(0, 12);
    for (size_t i = 0; i < LENGTH(sums); i++) {
        uint64_t values[6] = {[5] = sums[i].inputs[rank->index]};
        gpu_copy(memory, values, sizeof values);
        NCCL(ncclGroupStart());
        for (ncclRedOp_t op = ncclSum; op <= ncclAvg; op++)
            NCCL(ncclAllReduce(&memory[5], &memory[op], 1, sums[i].type, op, comm, rank->stream));
        NCCL(ncclGroupEnd());
        GPU(cuStreamSynchronize(rank->stream));
        gpu_copy(values, memory, sizeof values);
        for (ncclRedOp_t op = ncclSum; op <= ncclAvg; op++)
            CHECK_THAT(values[op] == (sums[i].results[op] & UINT64_MAX >> (64 - 8 * sums[i].bytes)),
                       "operation %d on type %d is wrong", op, sums[i].type);
    }
    NCCL(ncclCommDestroy(comm));
    ramp_destroy((int *)memory);
}

/* A replay must read the scalar on the GPU anew. */
static void premultiplied_sums(struct rank *rank) {
    ncclComm_t comm = join(rank);
    ncclRedOp_t op;
    int factor = rank->index + 2;
    int *send = ramp_create(1, COUNT), *recv = ramp_create(0, COUNT), *scalar = ramp_create(0, 1);
    NCCL(ncclRedOpCreatePreMulSum(&op, &factor, ncclInt, ncclScalarHostImmediate, comm));
    factor = 0;
    NCCL(ncclAllReduce(send, recv, COUNT, ncclInt, op, comm, rank->stream));
    GIVES(ncclAllReduce(send, recv, COUNT, ncclFloat, op, comm, rank->stream), ncclInvalidArgument);
    NCCL(ncclRedOpDestroy(op, comm));
    GIVES(ncclRedOpDestroy(op, comm), ncclInvalidArgument);
    check_ramp(rank, recv, 5, 5, COUNT);

    NCCL(ncclRedOpCreatePreMulSum(&op, scalar, ncclInt, ncclScalarDevice, comm));
    begin_capture(rank->stream);
    NCCL(ncclAllReduce(send, recv, COUNT, ncclInt, op, comm, rank->stream));
    CUgraphExec graph = end_capture(rank->stream);
    NCCL(ncclRedOpDestroy(op, comm));
    ramp_fill(scalar, 3, 1);
    GPU(cuGraphLaunch(graph, rank->stream));
    check_ramp(rank, recv, 6, 6, COUNT);
    ramp_fill(scalar, 4, 1);
    GPU(cuGraphLaunch(graph, rank->stream));
    NCCL(ncclCommDestroy(comm));
    check_ramp(rank, recv, 8, 8, COUNT);
    GPU(cuGraphExecDestroy(graph));
    ramp_destroy(send);
    ramp_destroy(recv);
    ramp_destroy(scalar);
}

static void refused_calls(struct rank *rank) {
    ncclComm_t comm = join(rank);
    cudaStream_t stream = rank->stream;
    int *data = ramp_create(1, COUNT), not_a_comm[64] = {0};
    GIVES(ncclAllReduce(data, data, 1, ncclInt, ncclSum, NULL, stream), ncclInvalidArgument);
    SAYS("ncclAllReduce: the communicator is NULL");
    GIVES(ncclBcast(data, 1, ncclInt, 0, (ncclComm_t)not_a_comm, stream), ncclInvalidArgument);
    GIVES(ncclBcast(data, 1, ncclNumTypes, 0, comm, stream), ncclInvalidArgument);
    SAYS("is not an ncclDataType_t");
    GIVES(ncclAllReduce(data, data, 1, ncclInt, ncclNumOps, comm, stream), ncclInvalidArgument);
    GIVES(ncclBcast(data, 1, ncclInt, 2, comm, stream), ncclInvalidArgument);
    SAYS("root 2 is outside 0 to 1");
    GIVES(ncclGroupEnd(), ncclInvalidUsage);
    GIVES(ncclCommCount(comm, NULL), ncclInvalidArgument);

    /* Only rank 0 makes these calls, so any that ran would end in a mismatch. */
    for (int refuser = 0; refuser < 2 && rank->index == 0; refuser++) {
        NCCL(ncclGroupStart());
        NCCL(ncclAllReduce(data, data, COUNT, ncclInt, ncclSum, comm, stream));
        GIVES(ncclSend(data, 1, refuser ? ncclInt : ncclNumTypes, 7, comm, stream),
              ncclInvalidArgument);
        GIVES(ncclGroupEnd(), ncclInvalidArgument);
        ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
        NCCL(ncclGroupStart());
        NCCL(ncclAllReduce(data, data, COUNT, ncclInt, ncclSum, comm, stream));
        NCCL(ncclGroupSimulateEnd(&info));
    }
    check_works(rank, comm, rank->index, rank->size);
    NCCL(ncclCommDestroy(comm));
    GIVES(ncclBcast(data, 1, ncclInt, 0, comm, stream), ncclInvalidArgument);
    SAYS("was destroyed");
    GIVES(ncclCommDestroy(comm), ncclInvalidArgument);
    ramp_destroy(data);
}

/* Its header is C++. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *made);

static void the_device_api(struct rank *rank) {
    ncclComm_t comm = join(rank);
    char requirements[256] = {0}, made[1024];
    int version;
    NCCL(ncclGetVersion(&version));
    CHECK(version / 100 == 228);
    GIVES(ncclDevCommCreate(comm, requirements, made), ncclInvalidUsage);
    SAYS("ncclDevCommCreate belongs to NCCL's device-side API");
    CHECK(strstr(ncclGetErrorString(ncclInvalidUsage), "invalid usage"));
    NCCL(ncclCommDestroy(comm));
}

const struct test call_tests[] = {
    {"calls: every collective, and a ring of sends", every_call, 3, .flags = BASE_FLAGS},
    {"calls: every type and operation", types_and_operations, 2, .flags = BASE_FLAGS},
    {"calls: pre-multiplied sums, also in a graph", premultiplied_sums, 2, .flags = BASE_FLAGS},
    {"calls: refusals stop their group, and nothing else", refused_calls, 2, .flags = BASE_FLAGS},
    {"calls: the device-side API says why it cannot work", the_device_api, 1, .flags = BASE_FLAGS},
    {0},
};
