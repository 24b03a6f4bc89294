/* The steps of composed calls, on a transport that is polled and on one that is queued. */
#include "core/net/compose.h"

/* Staging reads and writes GPU memory from the host, so the stream must have caught up. */
static void catch_up(struct net *net) {
    if (compose_goes_on(net) && net->stream_is_busy && net->local->staging)
        net->status = courier_await_stream(&net->courier, net->stream);
    net->stream_is_busy = false;
}

void compose_post(struct net *net, struct message message) {
    if (net->is_queued) {
        manifest_add_move(net, &message, false);
        return;
    }
    struct label label = label_of(&message, net->layout->rank, net->number);
    catch_up(net);
    if (compose_goes_on(net))
        net->status = courier_post(
            &net->courier, &message, &label,
            &net->courier.tallies[call_is_pairwise(message.call) ? TALLY_TRANSFERS : net->tally]);
}

void compose_join(struct net *net, tutti_stream waiter, tutti_stream awaited) {
    tutti_status status = net->device->ops->stream_join(net->device, waiter, awaited);
    if (compose_goes_on(net))
        net->status = status;
}

/* CUDA may run a graph's branches one after the other, and in another order on each rank. Legs and
   moves both wait for peers, so there they must not be branches. */
void compose_overlap(struct net *net, bool has_legs) {
    if (!compose_goes_on(net) || !net->is_queued || (has_legs && net->device->is_capturing))
        return;
    net->status = net->local->ops->side_stream(net->local, SIDE_MOVES, net->stream, &net->side);
    if (compose_goes_on(net))
        compose_join(net, net->side, net->stream);
}

void compose_turn(struct net *net) {
    if (!net->is_queued) {
        net->tally = !net->tally;
        if (compose_goes_on(net))
            net->status = courier_await(&net->courier, net->tally);
    } else if (net->side) {
        compose_join(net, net->stream, net->side);
        compose_join(net, net->side, net->stream);
        manifest_submit(net, net->side);
    } else {
        manifest_submit(net, net->stream);
    }
}

void compose_finish(struct net *net) {
    compose_turn(net);
    if (!net->is_queued)
        compose_turn(net);
    else if (net->side)
        compose_join(net, net->stream, net->side);
    net->side = NULL;
}

static bool starts_local_work(struct net *net, size_t bytes) {
    net->stream_is_busy |= bytes > 0;
    return bytes > 0 && compose_goes_on(net);
}

void compose_copy(struct net *net, void *to, const void *from, size_t bytes) {
    if (to != from && starts_local_work(net, bytes))
        net->status = net->local->ops->copy(net->local, to, from, bytes, net->stream);
}

void compose_write(struct net *net, void *to, const void *from, size_t bytes) {
    if (starts_local_work(net, bytes))
        net->status = net->local->ops->write(net->local, to, from, bytes, net->stream);
}

void compose_fold(struct net *net, const struct reduce_args *fold) {
    if (starts_local_work(net, fold->bytes))
        net->status = net->local->ops->reduce(net->local, fold, net->stream);
}

void compose_check(struct net *net, enum check_kernel kernel, const void *args) {
    if (compose_goes_on(net))
        net->status = net->local->ops->check(net->local, kernel, args, net->stream);
}

void compose_leg(struct net *net, const struct call *leg) {
    if (starts_local_work(net, leg->bytes))
        net->status = routes_submit_direct(net->routes, leg, 1, net->stream);
}
