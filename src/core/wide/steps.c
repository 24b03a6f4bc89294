/* The steps of composed calls, on a transport that is polled and on one that is queued. */
#include "core/wide/compose.h"

/* Staging reads and writes GPU memory from the host, so the stream must have caught up. */
static void catch_up(struct wide *wide) {
    if (compose_goes_on(wide) && wide->stream_is_busy && wide->local->staging)
        wide->status = courier_await_stream(&wide->courier, wide->stream);
    wide->stream_is_busy = false;
}

void compose_post(struct wide *wide, struct message message) {
    if (wide->is_queued) {
        manifest_add_move(wide, &message, false);
        return;
    }
    struct label label = label_of(&message, wide->layout->rank, wide->number);
    catch_up(wide);
    if (compose_goes_on(wide))
        wide->status = courier_post(
            &wide->courier, &message, &label,
            &wide->courier.tallies[call_is_pairwise(message.call) ? TALLY_TRANSFERS : wide->tally]);
}

void compose_join(struct wide *wide, tutti_stream waiter, tutti_stream awaited) {
    tutti_status status = wide->device->ops->stream_join(wide->device, waiter, awaited);
    if (compose_goes_on(wide))
        wide->status = status;
}

/* CUDA may run a graph's branches one after the other, and in another order on each rank. Legs and
   moves both wait for peers, so there they must not be branches. */
void compose_overlap(struct wide *wide, bool has_legs) {
    if (!compose_goes_on(wide) || !wide->is_queued || (has_legs && wide->device->is_capturing))
        return;
    wide->status =
        wide->local->ops->side_stream(wide->local, SIDE_MOVES, wide->stream, &wide->side);
    if (compose_goes_on(wide))
        compose_join(wide, wide->side, wide->stream);
}

void compose_turn(struct wide *wide) {
    if (!wide->is_queued) {
        wide->tally = !wide->tally;
        if (compose_goes_on(wide))
            wide->status = courier_await(&wide->courier, wide->tally);
    } else if (wide->side) {
        compose_join(wide, wide->stream, wide->side);
        compose_join(wide, wide->side, wide->stream);
        manifest_submit(wide, wide->side);
    } else {
        manifest_submit(wide, wide->stream);
    }
}

void compose_finish(struct wide *wide) {
    compose_turn(wide);
    if (!wide->is_queued)
        compose_turn(wide);
    else if (wide->side)
        compose_join(wide, wide->stream, wide->side);
    wide->side = NULL;
}

static bool starts_local_work(struct wide *wide, size_t bytes) {
    wide->stream_is_busy |= bytes > 0;
    return bytes > 0 && compose_goes_on(wide);
}

void compose_copy(struct wide *wide, void *to, const void *from, size_t bytes) {
    if (to != from && starts_local_work(wide, bytes))
        wide->status = wide->local->ops->copy(wide->local, to, from, bytes, wide->stream);
}

void compose_write(struct wide *wide, void *to, const void *from, size_t bytes) {
    if (starts_local_work(wide, bytes))
        wide->status = wide->local->ops->write(wide->local, to, from, bytes, wide->stream);
}

void compose_fold(struct wide *wide, const struct fold *fold) {
    if (starts_local_work(wide, fold->bytes))
        wide->status = wide->local->ops->fold(wide->local, fold, wide->stream);
}

void compose_check(struct wide *wide, enum check_kernel kernel, const void *args) {
    if (compose_goes_on(wide))
        wide->status = wide->local->ops->check(wide->local, kernel, args, wide->stream);
}

void compose_leg(struct wide *wide, const struct call *leg) {
    if (starts_local_work(wide, leg->bytes))
        wide->status = routes_submit_direct(wide->routes, leg, 1, wide->stream);
}
