/* Which calls NCCL takes whole, and how a batch becomes NCCL's calls. */
#include "base/clock.h"
#include "engine.h"

enum { LACKED = -1 };

/* NCCL has no 16-bit integers. Its F8 needs sm_90, and keeps only two or three bits of each step.
 */
static int type_of(tutti_type type) {
    switch (type) {
    case TUTTI_I8: return NCCL_I8;
    case TUTTI_U8: return NCCL_U8;
    case TUTTI_I32: return NCCL_I32;
    case TUTTI_U32: return NCCL_U32;
    case TUTTI_I64: return NCCL_I64;
    case TUTTI_U64: return NCCL_U64;
    case TUTTI_F16: return NCCL_F16;
    case TUTTI_BF16: return NCCL_BF16;
    case TUTTI_F32: return NCCL_F32;
    case TUTTI_F64: return NCCL_F64;
    default: return LACKED;
    }
}

/* An integer average must be exact, and NCCL's division has changed between its versions. */
static int op_of(const tutti_call *call) {
    switch (call->op) {
    case TUTTI_SUM: return NCCL_SUM;
    case TUTTI_PROD: return NCCL_PROD;
    case TUTTI_MIN: return NCCL_MIN;
    case TUTTI_MAX: return NCCL_MAX;
    case TUTTI_AVG: return type_of(call->type) >= NCCL_F16 ? NCCL_AVG : LACKED;
    default: return LACKED;
    }
}

bool engine_takes(void *engine, const tutti_call *call) {
    switch (call->kind) {
    case TUTTI_CALL_ALLREDUCE:
    case TUTTI_CALL_REDUCE:
    case TUTTI_CALL_REDUCE_SCATTER: return type_of(call->type) != LACKED && op_of(call) != LACKED;
    case TUTTI_CALL_BROADCAST:
    case TUTTI_CALL_GATHER:
    case TUTTI_CALL_SCATTER:
    case TUTTI_CALL_ALLGATHER:
    case TUTTI_CALL_ALLTOALL:
    case TUTTI_CALL_BARRIER: return true;
    default: return false;
    }
}

tutti_status lane_settle(struct lane *lane, int result, const char *function) {
    struct engine *engine = lane->engine;
    if (result == NCCL_SUCCESS)
        return TUTTI_OK;
    for (int64_t start = clock_now(); result == NCCL_IN_PROGRESS; clock_back_off(start)) {
        if (engine->is_aborted)
            return FAIL(TUTTI_ERR_ABORTED, "NCCL has been aborted");
        int asked = engine->nccl.CommGetAsyncError(lane->comm, &result);
        result = asked == NCCL_SUCCESS ? result : asked;
    }
    return engine_check(engine, result, function);
}

#define RUN(name, ...)                                                                             \
    lane_settle(lane, lane->engine->nccl.name(__VA_ARGS__, lane->comm, stream), "nccl" #name)

static tutti_status reduce(struct lane *lane, const tutti_call *call, int op, CUstream stream) {
    int type = type_of(call->type);
    if (call->kind == TUTTI_CALL_ALLREDUCE)
        return RUN(AllReduce, call->send, call->recv, call->count, type, op);
    if (call->kind == TUTTI_CALL_REDUCE)
        return RUN(Reduce, call->send, call->recv, call->count, type, op, call->root);
    return RUN(ReduceScatter, call->send, call->recv, call->count, type, op);
}

/* A queued call keeps its own copy of the operation. */
static tutti_status reduce_scaled(struct lane *lane, const tutti_call *call, CUstream stream) {
    int place = call->scalar_place == TUTTI_SCALAR_HOST ? NCCL_SCALAR_HOST : NCCL_SCALAR_DEVICE;
    int op = 0;
    tutti_status status;
    TRY(NCCL(lane->engine, RedOpCreatePreMulSum, &op, call->scalar, type_of(call->type), place,
             lane->comm));
    TRY(reduce(lane, call, op, stream));
    TRY(NCCL(lane->engine, RedOpDestroy, op, lane->comm));
done:
    return status;
}

static size_t bytes_of(const tutti_call *call) {
    return call->count * tutti_type_size(call->type);
}

static tutti_status end_group(struct lane *lane, tutti_status status) {
    int result = lane->engine->nccl.GroupEnd();
    return status == TUTTI_OK ? lane_settle(lane, result, "ncclGroupEnd") : status;
}

/* Gather, scatter and alltoall, which NCCL has itself only from 2.28. */
static tutti_status swap_shares(struct lane *lane, const tutti_call *call, const char *send,
                                CUstream stream) {
    struct engine *engine = lane->engine;
    size_t bytes = bytes_of(call);
    bool gathers = call->kind == TUTTI_CALL_GATHER, scatters = call->kind == TUTTI_CALL_SCATTER;
    tutti_status status = NCCL(engine, GroupStart);
    for (int peer = 0; peer < engine->ranks && status == TUTTI_OK; peer++) {
        size_t share = (size_t)peer * bytes;
        const char *from =
            send && !(gathers && peer != call->root) ? send + (gathers ? 0 : share) : NULL;
        char *to = call->recv && !(scatters && peer != call->root)
                       ? (char *)call->recv + (scatters ? 0 : share)
                       : NULL;
        if (peer == engine->rank && from == to)
            continue;
        if (from)
            status = NCCL(engine, Send, from, bytes, NCCL_U8, peer, lane->comm, stream);
        if (to && status == TUTTI_OK)
            status = NCCL(engine, Recv, to, bytes, NCCL_U8, peer, lane->comm, stream);
    }
    return end_group(lane, status);
}

/* Through a whole copy, since chunks would slow the peers that are not in place. */
static tutti_status swap_in_place(struct lane *lane, const tutti_call *call, CUstream stream) {
    tutti_status status;
    size_t bytes = bytes_of(call) * (size_t)lane->engine->ranks;
    CUdeviceptr copy = 0;
    TRY(CU(MemAllocAsync, &copy, bytes, stream));
    TRY(CU(MemcpyAsync, copy, (CUdeviceptr)call->send, bytes, stream));
    TRY(swap_shares(lane, call, (const char *)copy, stream));
done:
    if (copy)
        cu.MemFreeAsync(copy, stream);
    return status;
}

/* Never in an NCCL group: that would choose the algorithms, and peers may group otherwise. */
static tutti_status run_call(struct lane *lane, const tutti_call *call, CUstream stream) {
    void *scratch = lane->engine->scratch;
    switch (call->kind) {
    case TUTTI_CALL_BARRIER: return RUN(AllReduce, scratch, scratch, 1, NCCL_U8, NCCL_SUM);
    case TUTTI_CALL_ALLGATHER:
        return RUN(AllGather, call->send, call->recv, bytes_of(call), NCCL_U8);
    case TUTTI_CALL_BROADCAST:
        return RUN(Broadcast, call->send, call->recv, bytes_of(call), NCCL_U8, call->root);
    case TUTTI_CALL_GATHER:
    case TUTTI_CALL_SCATTER: return swap_shares(lane, call, call->send, stream);
    case TUTTI_CALL_ALLTOALL:
        return call->send == call->recv ? swap_in_place(lane, call, stream)
                                        : swap_shares(lane, call, call->send, stream);
    default:
        return call->scaled ? reduce_scaled(lane, call, stream)
                            : reduce(lane, call, op_of(call), stream);
    }
}

static tutti_status run_moves(struct engine *engine, int channel, const tutti_batch *batch,
                              CUstream stream) {
    struct lane *lane = &engine->lanes[channel];
    nccl_comm *comm = lane->comm;
    tutti_status status = NCCL(engine, GroupStart);
    for (size_t i = 0; i < batch->move_count && status == TUTTI_OK; i++) {
        const tutti_move *move = batch->moves[i];
        if (move->channel == channel && move->sends)
            status = NCCL(engine, Send, move->data, move->bytes, NCCL_U8, move->peer, comm, stream);
        else if (move->channel == channel)
            status = NCCL(engine, Recv, move->data, move->bytes, NCCL_U8, move->peer, comm, stream);
    }
    return end_group(lane, status);
}

static size_t bytes_on(const tutti_batch *batch, int channel) {
    size_t bytes = 0;
    for (size_t i = 0; i < batch->call_count && channel == COLLECTIVES_LANE; i++)
        bytes += bytes_of(batch->calls[i]);
    for (size_t i = 0; i < batch->move_count; i++)
        bytes += batch->moves[i]->channel == channel ? batch->moves[i]->bytes : 0;
    return bytes;
}

static tutti_status run_lane(struct engine *engine, int channel, const tutti_batch *batch,
                             bool has_moves, CUstream stream) {
    struct lane *lane = &engine->lanes[channel];
    tutti_status status;
    TRY(stopwatch_start(&lane->stopwatch, stream, batch->marks[channel],
                        bytes_on(batch, channel) >= engine->least_timed_bytes));
    for (size_t i = 0; i < batch->call_count && channel == COLLECTIVES_LANE; i++)
        TRY(run_call(lane, batch->calls[i], stream));
    if (has_moves)
        TRY(run_moves(engine, channel, batch, stream));
    TRY(stopwatch_stop(&lane->stopwatch, stream));
done:
    return status;
}

static tutti_status run_batch(struct engine *engine, const tutti_batch *batch) {
    struct device *device = engine->device;
    bool has_moves[TUTTI_CHANNELS] = {false};
    tutti_status status;
    for (size_t i = 0; i < batch->move_count; i++)
        has_moves[batch->moves[i]->channel] = true;
    if (!has_moves[PAIRS_LANE])
        return run_lane(engine, COLLECTIVES_LANE, batch, batch->move_count > 0, batch->stream);
    if (!has_moves[COLLECTIVES_LANE] && batch->call_count == 0)
        return run_lane(engine, PAIRS_LANE, batch, true, batch->stream);
    /* The pairs go last, since they are the more likely to wait for a first connection. */
    TRY(device->ops->stream_join(device, engine->side_stream, batch->stream));
    TRY(run_lane(engine, COLLECTIVES_LANE, batch, has_moves[COLLECTIVES_LANE], batch->stream));
    TRY(run_lane(engine, PAIRS_LANE, batch, true, engine->side_stream));
    TRY(device->ops->stream_join(device, batch->stream, engine->side_stream));
done:
    return status;
}

tutti_status engine_submit(void *engine, const tutti_batch *batch) {
    for (int channel = 0; channel < TUTTI_CHANNELS; channel++)
        mark_store(&((struct engine *)engine)->lanes[channel].submitted, batch->marks[channel]);
    tutti_status status = engine_enter(engine);
    if (status == TUTTI_OK)
        status = run_batch(engine, batch);
    engine_leave(engine);
    return status == TUTTI_OK ? TUTTI_OK : engine_fail(engine, status);
}
