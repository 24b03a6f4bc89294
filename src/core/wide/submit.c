/* Runs a submission on the wide route: collectives in order, and sends and receives beside them. */
#include "core/wide/compose.h"
#include "core/wide/plan.h"

enum method { NOTHING, WHOLE, EXCHANGE, ROUNDS, PIPELINE };

/* Only an alltoallv's `bytes` differs between ranks. */
static enum method method_of(const struct wide *wide, const struct call *call) {
    collective kind = call->signature.kind;
    if (manifest_takes(wide, call))
        return WHOLE;
    if (kind == ALLTOALLV || call_is_pairwise(call))
        return EXCHANGE;
    /* With no data to wait for, only a barrier tells every rank of a mismatch. A GPU transport's
       check is one. */
    if (call->bytes == 0)
        return wide->is_queued ? NOTHING : ROUNDS;
    return collectives[kind].reduces || kind == BROADCAST || kind == ALLGATHER || kind == ALLGATHERV
               ? PIPELINE
               : EXCHANGE;
}

static bool is_composed(enum method method) {
    return method != WHOLE && method != NOTHING;
}

const char *wide_algorithm(const struct wide *wide, const struct call *call) {
    enum method method = method_of(wide, call);
    if (method != PIPELINE)
        return method == WHOLE || (method == NOTHING && check_goes_whole(wide)) ? "whole"
                                                                                : "pairwise";
    struct plan plan = plan_make(wide, call);
    return plan_name(&plan);
}

/* Ranks with different calls may have no message in common, and would all wait. So each also shows
   its label to the next in a ring: if any two calls differ, those of two neighbours do. */
static void post_ring(struct wide *wide, const struct call *call) {
    const struct layout *layout = wide->layout;
    int position = layout->starts[layout->node] + layout->place;
    for (int sends = 0; sends < 2 && layout->size > 1; sends++) {
        int peer = layout->ranks[peer_after(position, sends ? 1 : layout->size - 1, layout->size)];
        compose_post(wide, (struct message){call, peer, sends, .labelled = true});
    }
}

/* Whether each receiver's data comes from every rank, and so proves that all calls are equal. */
static bool depends_on_all(const struct call *call) {
    collective kind = call->signature.kind;
    return !collectives[kind].variable && kind != BROADCAST && kind != SCATTER;
}

static void note_submission(struct wide *wide, const struct call *call) {
    atomic_store_explicit(&wide->submitted_hash, call->hash, memory_order_relaxed);
    atomic_store_explicit(&wide->submitted_peer, call_is_pairwise(call) ? call->signature.root : -1,
                          memory_order_relaxed);
}

static void run_collective(struct wide *wide, const struct call *call) {
    enum method method = method_of(wide, call);
    wide->number++;
    if (wide->is_queued) {
        note_submission(wide, call);
        manifest_note_bytes(wide, call->send_bytes + call->recv_bytes);
        check_before_collective(wide, call, is_composed(method));
    } else {
        post_ring(wide, call);
    }
    switch (method) {
    case WHOLE: manifest_add_call(wide, call, false); break;
    case EXCHANGE: exchange_run(wide, call); break;
    case ROUNDS: exchange_barrier(wide, call); break;
    case PIPELINE: pipeline_run(wide, call); break;
    case NOTHING: break;
    }
    compose_finish(wide);
    if (wide->is_queued)
        check_after_collective(wide, is_composed(method), method == PIPELINE);
    else if (method != ROUNDS && !depends_on_all(call))
        exchange_barrier(wide, call);
}

static void run_collectives(struct wide *wide, const struct call *calls, size_t count) {
    for (const struct call *call = calls; call < calls + count && compose_goes_on(wide); call++)
        if (!call_is_pairwise(call))
            run_collective(wide, call);
}

static void post_transfers(struct wide *wide, const struct call *calls, size_t count) {
    exchange_with_self(wide, calls, count);
    for (const struct call *call = calls; call < calls + count; call++)
        if (call_is_pairwise(call) && call->signature.root != wide->layout->rank)
            compose_post(wide, message_of_transfer(call));
}

static bool run_errand(void *courier) {
    return courier_pump(courier);
}

static void run_polled(struct wide *wide, const struct call *calls, size_t count) {
    wide->routes->errand = (struct errand){run_errand, &wide->courier};
    post_transfers(wide, calls, count);
    run_collectives(wide, calls, count);
    if (compose_goes_on(wide))
        wide->status = courier_await(&wide->courier, TALLY_TRANSFERS);
    wide->routes->errand.run = NULL;
}

static void queue_transfers(struct wide *wide, const struct call *calls, size_t count,
                            tutti_stream stream) {
    while (!call_is_pairwise(calls)) {
        calls++;
        count--;
    }
    wide->stream = stream;
    note_submission(wide, calls);
    exchange_with_self(wide, calls, count);
    check_transfers(wide, calls, count);
}

/* Collectives get a stream of their own, so that neither they nor the sends and receives hold up
   the other. Not in a graph: CUDA may run its branches one after the other, and in another order on
   each rank. There the sends and receives go first. Elsewhere they go after whole collectives, as
   they are the more likely to wait on the host for a first connection. */
static void run_queued(struct wide *wide, const struct call *calls, size_t count) {
    tutti_stream stream = wide->stream, side = stream;
    bool has_transfers = false, has_collectives = false;
    for (const struct call *call = calls; call < calls + count; call++)
        *(call_is_pairwise(call) ? &has_transfers : &has_collectives) = true;
    bool forks = has_transfers && has_collectives && !wide->device->is_capturing;
    bool transfers_go_last = forks;
    for (const struct call *call = calls; transfers_go_last && call < calls + count; call++)
        transfers_go_last = call_is_pairwise(call) || !is_composed(method_of(wide, call));
    if (forks && compose_goes_on(wide)) {
        wide->status = wide->local->ops->side_stream(wide->local, SIDE_COLLECTIVES, stream, &side);
        compose_join(wide, side, stream);
    }
    if (has_transfers && !transfers_go_last)
        queue_transfers(wide, calls, count, stream);
    wide->stream = side;
    run_collectives(wide, calls, count);
    if (transfers_go_last)
        queue_transfers(wide, calls, count, stream);
    if (forks)
        compose_join(wide, stream, side);
}

/* What a step would find out only when it is too late to refuse. */
static tutti_status check_stream(const struct wide *wide, tutti_stream stream) {
    bool capturing = false;
    tutti_status status = wide->local->ops->is_capturing(wide->local, stream, &capturing);
    if (status != TUTTI_OK || !capturing)
        return status;
    return FAIL(TUTTI_ERR_UNSUPPORTED,
                "transport %s stages GPU memory through the host, which a graph cannot capture; "
                "make this call outside the capture, or install NCCL",
                wide->transport->name);
}

tutti_status wide_submit(struct wide *wide, const struct call *calls, size_t count,
                         tutti_stream stream) {
    tutti_status status = wide->local->staging ? check_stream(wide, stream) : TUTTI_OK;
    if (status != TUTTI_OK)
        return status;
    wide->stream = stream;
    wide->stream_is_busy = true;
    (wide->is_queued ? run_queued : run_polled)(wide, calls, count);
    if (compose_goes_on(wide))
        return TUTTI_OK;
    /* Part of the work has started, so no failure is a mere refusal. A leg's fault comes first. */
    if ((status = monitor_status(wide->monitor)) == TUTTI_OK)
        status = monitor_fail(
            wide->monitor, tutti_status_is_fatal(wide->status) ? wide->status : TUTTI_ERR_BACKEND);
    if (!wide->is_queued)
        courier_cancel(&wide->courier);
    return status;
}
