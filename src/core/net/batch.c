/* Gathers whole calls and moves into batches for a GPU transport, or for the proxy. */
#include <stdlib.h>

#include "core/net/compose.h"

_Static_assert((int)ALLREDUCE == TUTTI_CALL_ALLREDUCE && (int)ALLTOALL == TUTTI_CALL_ALLTOALL,
               "the uniform collectives are numbered alike");

static tutti_call shared_part_of(const struct call *call) {
    const struct signature *signature = &call->signature;
    bool scaled = signature->op == OP_SCALED_SUM;
    collective kind = signature->kind == ALLREDUCE_RMS_NORM ? ALLREDUCE : signature->kind;
    return (tutti_call){.size = sizeof(tutti_call),
                        .kind = (tutti_call_kind)kind,
                        .type = signature->type,
                        .op = scaled ? TUTTI_SUM : signature->op,
                        .root = signature->root,
                        .count = signature->count,
                        .scaled = scaled};
}

bool batch_takes(const struct net *net, const struct call *call) {
    const struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    if (!net_moves_gpu_memory(net) || !net->transport->takes || facts->variable ||
        facts->pairwise || signature->count == 0 || call->composer ||
        (net->settings->deterministic && facts->reduces && type_is_float(signature->type)))
        return false;
    /* A transport that says yes to every operation may not know these two. */
    if (op_keeps_nan(signature->op))
        return false;
    tutti_call shared = shared_part_of(call);
    return net->transport->takes(net->state, &shared);
}

/* Gives the grown array, or else the old one. */
static void *grown(struct net *net, void *items, size_t capacity, size_t item_bytes) {
    void *larger = reallocarray(items, capacity, item_bytes);
    if (!larger)
        net->status = error_from_errno("allocate a batch");
    return larger ? larger : items;
}

static size_t next_capacity(size_t capacity) {
    return capacity ? 2 * capacity : 16;
}

void batch_note_bytes(struct net *net, size_t bytes) {
    if (bytes > atomic_load_explicit(&net->max_bytes, memory_order_relaxed))
        atomic_store(&net->max_bytes, bytes);
}

void batch_add_call(struct net *net, const struct call *call, bool fuses_with_next) {
    struct batch *batch = &net->batch;
    if (compose_is_ok(net) && batch->call_count == batch->call_capacity) {
        size_t capacity = batch->call_capacity = next_capacity(batch->call_capacity);
        batch->calls = grown(net, batch->calls, capacity, sizeof(tutti_call));
        batch->call_list = grown(net, batch->call_list, capacity, sizeof(tutti_call *));
    }
    if (!compose_is_ok(net))
        return;
    tutti_call *whole = &batch->calls[batch->call_count++];
    *whole = shared_part_of(call);
    whole->fuses_with_next = fuses_with_next;
    whole->send = call->send;
    whole->recv = call->recv;
    if (whole->scaled) {
        whole->scalar_place = call->scalar.address ? TUTTI_SCALAR_DEVICE : TUTTI_SCALAR_HOST;
        whole->scalar = call->scalar.address ? call->scalar.address : &call->scalar.bits;
    }
}

void batch_add_move(struct net *net, const struct message *message, bool is_label) {
    struct batch *batch = &net->batch;
    batch->bytes += message->bytes;
    if (net->port.proxy) {
        if (compose_is_ok(net))
            net->status = proxy_add(net->port.proxy, message);
        return;
    }
    if (compose_is_ok(net) && batch->move_count == batch->move_capacity) {
        size_t capacity = batch->move_capacity = next_capacity(batch->move_capacity);
        batch->moves = grown(net, batch->moves, capacity, sizeof(tutti_move));
        batch->move_list = grown(net, batch->move_list, capacity, sizeof(tutti_move *));
    }
    if (compose_is_ok(net) && message->bytes > 0)
        batch->moves[batch->move_count++] = (tutti_move){.size = sizeof(tutti_move),
                                                         .data = message->data,
                                                         .bytes = message->bytes,
                                                         .peer = message->peer,
                                                         .channel = message_channel(message),
                                                         .sends = message->sends,
                                                         .is_label = is_label};
}

void batch_submit(struct net *net, tutti_stream stream) {
    struct batch *batch = &net->batch;
    tutti_batch given = {sizeof given,     batch->call_list,  batch->call_count,
                         batch->move_list, batch->move_count, .stream = stream};
    batch_note_bytes(net, batch->bytes);
    batch->bytes = 0;
    batch->call_count = batch->move_count = 0;
    if (compose_is_ok(net) && net->port.proxy)
        net->status = proxy_submit(net->port.proxy, stream);
    if (!compose_is_ok(net) || given.call_count + given.move_count == 0)
        return;
    for (size_t i = 0; i < given.call_count; i++)
        batch->call_list[i] = &batch->calls[i];
    for (size_t i = 0; i < given.move_count; i++)
        batch->move_list[i] = &batch->moves[i];
    bool is_captured = net->device->is_capturing;
    if (is_captured)
        net->captured_submits++;
    net->status = net->transport->submit(net->state, &given);
    if (is_captured)
        net->captured_submits++;
}

void batch_free(struct batch *batch) {
    free(batch->calls);
    free(batch->moves);
    free(batch->call_list);
    free(batch->move_list);
}
