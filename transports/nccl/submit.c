/* Which calls NCCL takes whole, and how a batch becomes NCCL's calls. */
#include "base/clock.h"
#include "engine.h"

enum { LACKED = -1 };

/* NCCL has no 16-bit integers. Its F8 needs sm_90, and keeps only two or three bits of each
   step. */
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
    case TUTTI_CALL_ALLTOALL: return true;
    default: return false;
    }
}

tutti_status engine_await_result(struct engine_comm *comm, int result, const char *function) {
    struct engine *engine = comm->engine;
    if (result == NCCL_SUCCESS)
        return TUTTI_OK;
    for (int64_t start = clock_now(); result == NCCL_IN_PROGRESS; clock_back_off(start)) {
        if (engine->is_aborted)
            return FAIL(TUTTI_ERR_ABORTED, "NCCL has been aborted");
        int asked = engine->nccl.CommGetAsyncError(comm->handle, &result);
        result = asked == NCCL_SUCCESS ? result : asked;
    }
    return engine_check(engine, result, function);
}

#define RUN(name, ...)                                                                             \
    engine_await_result(comm, comm->engine->nccl.name(__VA_ARGS__, comm->handle, stream),          \
                        "nccl" #name)

static tutti_status reduce(struct engine_comm *comm, const tutti_call *call, int op,
                           CUstream stream) {
    int type = type_of(call->type);
    if (call->kind == TUTTI_CALL_ALLREDUCE)
        return RUN(AllReduce, call->send, call->recv, call->count, type, op);
    if (call->kind == TUTTI_CALL_REDUCE)
        return RUN(Reduce, call->send, call->recv, call->count, type, op, call->root);
    return RUN(ReduceScatter, call->send, call->recv, call->count, type, op);
}

/* A queued call keeps its own copy of the operation. */
static tutti_status reduce_scaled(struct engine_comm *comm, const tutti_call *call,
                                  CUstream stream) {
    int place = call->scalar_place == TUTTI_SCALAR_HOST ? NCCL_SCALAR_HOST : NCCL_SCALAR_DEVICE;
    int op = 0;
    tutti_status status;
    TRY(NCCL(comm->engine, RedOpCreatePreMulSum, &op, call->scalar, type_of(call->type), place,
             comm->handle));
    TRY(reduce(comm, call, op, stream));
    TRY(NCCL(comm->engine, RedOpDestroy, op, comm->handle));
done:
    return status;
}

static size_t bytes_of(const tutti_call *call) {
    return call->count * tutti_type_size(call->type);
}

static tutti_status end_group(struct engine_comm *comm, tutti_status status) {
    int result = comm->engine->nccl.GroupEnd();
    return status == TUTTI_OK ? engine_await_result(comm, result, "ncclGroupEnd") : status;
}

/* Within a node, NCCL stalls if only one end of a transfer is registered. Nothing tells whether
   the other end is, so neither may be. */
static tutti_status post(struct engine_comm *comm, bool sends, void *data, size_t bytes, int peer,
                         CUstream stream) {
    struct engine *engine = comm->engine;
    tutti_status status = TUTTI_OK;
    if (comm != &engine->comms[COMM_LABELS] && peer != engine->rank &&
        engine->node_of[peer] == engine->node_of[engine->rank] &&
        engine_is_registered(engine, data))
        TRY(engine_use_copy(engine, &data, bytes, sends, stream));
    TRY(sends ? NCCL(engine, Send, data, bytes, NCCL_U8, peer, comm->handle, stream)
              : NCCL(engine, Recv, data, bytes, NCCL_U8, peer, comm->handle, stream));
done:
    return status;
}

/* Gather, scatter and alltoall, which NCCL has itself only from 2.28. */
static tutti_status swap_shares(struct engine_comm *comm, const tutti_call *call, const char *send,
                                CUstream stream) {
    struct engine *engine = comm->engine;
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
            status = post(comm, true, (char *)from, bytes, peer, stream);
        if (to && status == TUTTI_OK)
            status = post(comm, false, to, bytes, peer, stream);
    }
    return end_group(comm, status);
}

/* An alltoall in place goes through a whole copy, since chunks would slow the other ranks. */
static tutti_status run_call(struct engine_comm *comm, const tutti_call *call, CUstream stream) {
    void *send = (void *)call->send;
    tutti_status status = TUTTI_OK;
    if (call->kind == TUTTI_CALL_ALLTOALL && call->send == call->recv)
        status = engine_use_copy(comm->engine, &send, bytes_of(call) * (size_t)comm->engine->ranks,
                                 true, stream);
    if (status != TUTTI_OK)
        return status;
    switch (call->kind) {
    case TUTTI_CALL_ALLGATHER: return RUN(AllGather, send, call->recv, bytes_of(call), NCCL_U8);
    case TUTTI_CALL_BROADCAST:
        return RUN(Broadcast, send, call->recv, bytes_of(call), NCCL_U8, call->root);
    case TUTTI_CALL_GATHER:
    case TUTTI_CALL_SCATTER:
    case TUTTI_CALL_ALLTOALL: return swap_shares(comm, call, send, stream);
    default:
        return call->scaled ? reduce_scaled(comm, call, stream)
                            : reduce(comm, call, op_of(call), stream);
    }
}

/* NCCL chooses its algorithms for a whole group, so only calls that every rank fuses share one. */
static tutti_status run_fused(struct engine_comm *comm, const tutti_call *const *calls,
                              size_t count, CUstream stream) {
    tutti_status status = NCCL(comm->engine, GroupStart);
    for (size_t i = 0; i < count && status == TUTTI_OK; i++)
        status = run_call(comm, calls[i], stream);
    return engine_end_copies(comm->engine, end_group(comm, status), stream);
}

/* The core never puts both channels in one batch. */
static struct engine_comm *comm_of(struct engine *engine, const tutti_move *move) {
    return &engine->comms[move->is_label ? COMM_LABELS : move->channel];
}

static tutti_status add_moves(struct engine_comm *comm, const tutti_batch *batch, CUstream stream) {
    struct engine *engine = comm->engine;
    tutti_status status = TUTTI_OK;
    for (size_t i = 0; i < batch->move_count && status == TUTTI_OK; i++) {
        const tutti_move *move = batch->moves[i];
        if (comm_of(engine, move) != comm)
            continue;
        engine->has_unconfirmed_send |=
            move->sends && move->channel == COMM_TRANSFERS &&
            engine->node_of[move->peer] != engine->node_of[engine->rank];
        status = post(comm, move->sends, move->data, move->bytes, move->peer, stream);
    }
    return status;
}

static tutti_status run_moves(struct engine_comm *comm, const tutti_batch *batch, CUstream stream) {
    tutti_status status = NCCL(comm->engine, GroupStart);
    status = end_group(comm, status == TUTTI_OK ? add_moves(comm, batch, stream) : status);
    return engine_end_copies(comm->engine, status, stream);
}

/* A lone transfer's label goes first. Those of several run beside the data, since a peer may answer
   one only once it has another's data. */
static tutti_status run_transfers(struct engine *engine, const tutti_batch *batch) {
    struct device *device = engine->device;
    tutti_stream stream = batch->stream, side = stream;
    tutti_status status = TUTTI_OK;
    size_t labels = 0;
    for (size_t i = 0; i < batch->move_count; i++)
        labels += batch->moves[i]->is_label;
    bool forks = labels > 1 && labels < batch->move_count;
    if (forks) {
        TRY(engine->local->ops->side_stream(engine->local, SIDE_MOVES, stream, &side));
        TRY(device->ops->stream_join(device, side, stream));
    }
    status = run_moves(&engine->comms[COMM_LABELS], batch, side);
    if (status == TUTTI_OK && labels < batch->move_count)
        status = run_moves(&engine->comms[COMM_TRANSFERS], batch, stream);
    if (forks && device->ops->stream_join(device, stream, side) != TUTTI_OK && status == TUTTI_OK)
        status = TUTTI_ERR_BACKEND;
done:
    return status;
}

static tutti_status run_batch(struct engine *engine, const tutti_batch *batch) {
    tutti_status status = TUTTI_OK;
    for (size_t first = 0, last; first < batch->call_count && status == TUTTI_OK;
         first = last + 1) {
        for (last = first; batch->calls[last]->fuses_with_next;)
            last++;
        engine->has_unconfirmed_send = false;
        status = run_fused(&engine->comms[COMM_COLLECTIVES], batch->calls + first, last + 1 - first,
                           batch->stream);
    }
    if (status != TUTTI_OK || batch->move_count == 0)
        return status;
    return batch->moves[0]->channel == COMM_TRANSFERS
               ? run_transfers(engine, batch)
               : run_moves(&engine->comms[COMM_COLLECTIVES], batch, batch->stream);
}

tutti_status engine_submit(void *engine, const tutti_batch *batch) {
    tutti_status status = engine_enter(engine);
    if (status == TUTTI_OK)
        status = run_batch(engine, batch);
    engine_leave(engine);
    return status == TUTTI_OK ? TUTTI_OK : engine_fail(engine, status);
}
