/* The steps of composed calls, on a transport that is polled and on one that is queued. */
#include "core/net/compose.h"

/* Staging reads and writes GPU memory from the host, so the stream must have caught up. */
static void sync_stream(struct net *net) {
    if (compose_is_ok(net) && net->stream_is_busy && net->local->staging)
        net->status = progress_wait_stream(&net->progress, net->stream);
    net->stream_is_busy = false;
}

void compose_post(struct net *net, struct message message) {
    if (net->is_queued) {
        batch_add_move(net, &message, false);
        return;
    }
    struct label label = label_of(&message, net->layout->rank, net->number);
    sync_stream(net);
    if (compose_is_ok(net))
        net->status =
            progress_post(&net->progress, &message, &label, &net->progress.pending[net->parity]);
}

void compose_join(struct net *net, tutti_stream waiter, tutti_stream awaited) {
    tutti_status status = net->device->ops->stream_join(net->device, waiter, awaited);
    if (compose_is_ok(net))
        net->status = status;
}

/* CUDA may run a graph's branches one after the other, and in another order on each rank. Local
   phases and moves both wait for peers, so there they must not be branches. */
void compose_overlap(struct net *net, bool is_hierarchical) {
    if (!compose_is_ok(net) || !net->is_queued || (is_hierarchical && net->device->is_capturing))
        return;
    net->status = net->local->ops->side_stream(net->local, SIDE_MOVES, net->stream, &net->side);
    if (compose_is_ok(net))
        compose_join(net, net->side, net->stream);
}

void compose_flush(struct net *net) {
    if (!net->is_queued) {
        net->parity = !net->parity;
        if (compose_is_ok(net))
            net->status = progress_wait(&net->progress, net->parity);
    } else if (net->side) {
        compose_join(net, net->stream, net->side);
        compose_join(net, net->side, net->stream);
        batch_submit(net, net->side);
    } else {
        batch_submit(net, net->stream);
    }
}

void compose_finish(struct net *net) {
    compose_flush(net);
    if (!net->is_queued)
        compose_flush(net);
    else if (net->side)
        compose_join(net, net->stream, net->side);
    net->side = NULL;
}

static bool starts_local_work(struct net *net, size_t bytes) {
    net->stream_is_busy |= bytes > 0;
    return bytes > 0 && compose_is_ok(net);
}

void compose_copy(struct net *net, void *to, const void *from, size_t bytes) {
    if (to != from && starts_local_work(net, bytes))
        net->status = net->local->ops->copy(net->local, to, from, bytes, net->stream);
}

void compose_write(struct net *net, void *to, const void *from, size_t bytes) {
    if (starts_local_work(net, bytes))
        net->status = net->local->ops->write(net->local, to, from, bytes, net->stream);
}

void compose_scalar(struct net *net, const struct call *call, uint64_t *to) {
    struct scalar scalar = call->scalar;
    compose_write(net, to, scalar.address ? &(uint64_t){0} : &scalar.bits, sizeof *to);
    if (scalar.address)
        compose_copy(net, to, scalar.address, tutti_type_size(call->signature.type));
}

void compose_reduce(struct net *net, const struct reduce_args *args) {
    if (starts_local_work(net, args->bytes))
        net->status = net->local->ops->reduce(net->local, args, net->stream);
}

void compose_reduce_partial(struct net *net, const struct reduce_args *args, const char *partial,
                            bool finishes) {
    if (starts_local_work(net, args->bytes))
        net->local->ops->reduce_partial(net->local, args, partial, finishes);
}

void compose_norm(struct net *net, const struct norm_args *args) {
    if (starts_local_work(net, args->rows))
        net->status = net->local->ops->norm(net->local, args, net->stream);
}

void compose_check(struct net *net, enum check_kernel kernel, const void *args) {
    if (compose_is_ok(net))
        net->status = net->local->ops->check(net->local, kernel, args, net->stream);
}

void compose_local_phase(struct net *net, const struct call *phase) {
    net->had_local_phase |= phase->bytes > 0;
    if (starts_local_work(net, phase->bytes))
        net->status = routes_submit_direct(net->routes, phase, 1, net->stream);
}
