/* Runs a submission on the net route: collectives in order, and sends and receives beside them. */
#include "base/numbers.h"
#include "core/net/compose.h"
#include "core/net/local_phase.h"

/* How far a rank may run ahead, in bytes. */
#define LONGEST_LEAD (4 * MIB)
#define LEAD_PER_CALL (LONGEST_LEAD / (LOGGED_CALLS / 2))

enum method { NOTHING, WHOLE, EXCHANGE, BARRIER_ONLY, SMALL, PIPELINE, CHAIN };

/* Only an alltoallv's `bytes` differs between ranks. */
static enum method method_of(const struct net *net, const struct call *call) {
    collective kind = call->signature.kind;
    if (batch_takes(net, call))
        return WHOLE;
    if (kind == ALLTOALLV || call_is_pairwise(call))
        return EXCHANGE;
    /* With no data to wait for, only a barrier tells every rank of a mismatch. A GPU transport's
       check is one. */
    if (call->bytes == 0)
        return net->is_queued ? NOTHING : BARRIER_ONLY;
    if (small_takes(net, call))
        return SMALL;
    if (plan_of_chain(net, call).chunks > 0)
        return CHAIN;
    return collectives[kind].reduces || kind == BROADCAST || kind == ALLGATHER || kind == ALLGATHERV
               ? PIPELINE
               : EXCHANGE;
}

static bool is_composed(enum method method) {
    return method != WHOLE && method != NOTHING;
}

const char *net_algorithm(const struct net *net, const struct call *call) {
    enum method method = method_of(net, call);
    if (method == SMALL || method == BARRIER_ONLY)
        return "logarithmic";
    if (method == CHAIN)
        return "chain";
    if (method != PIPELINE)
        return method == WHOLE || (method == NOTHING && check_goes_whole(net)) ? "whole"
                                                                               : "pairwise";
    struct plan plan = plan_make(net, call);
    return plan_name(&plan);
}

/* Whether a barrier must follow a polled call. The messages of a variable one show a rank only its
   own counts. And ranks that only send must not get so far ahead that the transport holds much of
   their data, or that their logs forget the call that a peer is in. GPUs have no
   local_phase_skip, and so none may run ahead. */
static bool needs_barrier(struct net *net, const struct call *call, enum method method) {
    const struct collective_facts *facts = &collectives[call->signature.kind];
    bool runs_ahead = method != BARRIER_ONLY && collective_has_root(call->signature.kind);
    net->lead += LEAD_PER_CALL + min_size(call->bytes, LONGEST_LEAD / 16);
    bool needed = runs_ahead && (net->lead >= LONGEST_LEAD || net->local->staging);
    needed |= facts->variable && (method == EXCHANGE || method == PIPELINE);
    net->lead = runs_ahead && !needed ? net->lead : 0;
    return needed;
}

static void note_submission(struct net *net, const struct call *call) {
    atomic_store_explicit(&net->submitted_hash, call->hash, memory_order_relaxed);
    atomic_store_explicit(&net->submitted_peer, call_is_pairwise(call) ? call->signature.root : -1,
                          memory_order_relaxed);
}

static void run_collective(struct net *net, const struct call *call) {
    enum method method = method_of(net, call);
    net->number += !call->continues;
    net->had_local_phase = false;
    if (net->is_queued) {
        note_submission(net, call);
        batch_note_bytes(net, call->send_bytes + call->recv_bytes);
        check_before_collective(net, call, is_composed(method));
    }
    switch (method) {
    case WHOLE: batch_add_call(net, call, false); break;
    case EXCHANGE: exchange_run(net, call); break;
    case BARRIER_ONLY: small_barrier(net, call); break;
    case SMALL: small_run(net, call); break;
    case PIPELINE: pipeline_run(net, call); break;
    case CHAIN: chain_run(net, call); break;
    case NOTHING: break;
    }
    compose_finish(net);
    if (net->is_queued)
        check_after_collective(net, is_composed(method), method == PIPELINE || method == CHAIN);
    else if (needs_barrier(net, call, method))
        small_barrier(net, call);
    else if (net->lead > 0 && !net->had_local_phase)
        local_phase_skip(net, call);
    if (call->norm)
        compose_norm(net, call->norm);
}

/* The local work before it is on the stream too. */
static tutti_status run_phase(void *context, const struct call *phase) {
    struct net *net = context;
    net->stream_is_busy = true;
    run_collective(net, phase);
    return net->status;
}

static void run_fusion(struct net *net, const struct fusion *fusion) {
    size_t bytes = 0;
    net->number += fusion->count;
    note_submission(net, fusion->calls[0]);
    check_before_fusion(net, fusion);
    for (size_t i = 0; i < fusion->count; i++) {
        bytes += fusion->calls[i]->send_bytes + fusion->calls[i]->recv_bytes;
        batch_add_call(net, fusion->calls[i], i + 1 < fusion->count);
    }
    batch_note_bytes(net, bytes);
    compose_finish(net);
    check_after_collective(net, false, false);
}

static void run_collectives(struct net *net, const struct call *calls, size_t count) {
    struct fusion fusion;
    for (const struct call *call = calls; call < calls + count && compose_is_ok(net); call++) {
        if (call_is_pairwise(call))
            continue;
        if (call->composer) {
            net->status = composed_run(call, net->stream, run_phase, net);
            net->stream_is_busy = true;
            continue;
        }
        fusion_find(net, call, calls + count, &fusion);
        if (fusion.count < 2) {
            run_collective(net, call);
            continue;
        }
        run_fusion(net, &fusion);
        call = fusion.calls[fusion.count - 1];
    }
}

static bool make_progress(void *progress) {
    return progress_poll(progress);
}

static void run_polled(struct net *net, const struct call *calls, size_t count) {
    net->routes->progress_hook = (struct progress_hook){make_progress, &net->progress};
    if (compose_is_ok(net))
        net->status = transfers_post(net, &net->progress, calls, count, net->stream);
    run_collectives(net, calls, count);
    if (compose_is_ok(net))
        net->status = progress_wait(&net->progress, PENDING_TRANSFERS);
    net->routes->progress_hook.run = NULL;
}

static void queue_transfers(struct net *net, const struct call *calls, size_t count,
                            tutti_stream stream) {
    while (!call_is_pairwise(calls)) {
        calls++;
        count--;
    }
    net->stream = stream;
    note_submission(net, calls);
    if (compose_is_ok(net))
        net->status = transfers_with_self(net, calls, count, stream);
    check_transfers(net, calls, count);
}

/* Collectives get a stream of their own, so that neither they nor the sends and receives hold up
   the other. Not in a graph: CUDA may run its branches one after the other, and in another order on
   each rank. There the sends and receives go first. Elsewhere they go after whole collectives, as
   they are the more likely to wait on the host for a first connection. */
static void run_queued(struct net *net, const struct call *calls, size_t count) {
    tutti_stream stream = net->stream, side = stream;
    bool has_transfers = false, has_collectives = false;
    for (const struct call *call = calls; call < calls + count; call++)
        *(call_is_pairwise(call) ? &has_transfers : &has_collectives) = true;
    bool forks = has_transfers && has_collectives && !net->device->is_capturing;
    bool transfers_go_last = forks;
    for (const struct call *call = calls; transfers_go_last && call < calls + count; call++)
        transfers_go_last =
            call_is_pairwise(call) || (!call->composer && !is_composed(method_of(net, call)));
    if (forks && compose_is_ok(net)) {
        net->status = net->local->ops->side_stream(net->local, SIDE_COLLECTIVES, stream, &side);
        compose_join(net, side, stream);
    }
    if (has_transfers && !transfers_go_last)
        queue_transfers(net, calls, count, stream);
    net->stream = side;
    run_collectives(net, calls, count);
    if (transfers_go_last)
        queue_transfers(net, calls, count, stream);
    if (forks)
        compose_join(net, stream, side);
}

/* Part of the work has started, so no failure is a mere refusal. A local phase's fault comes first.
 */
static tutti_status fail(const struct net *net, struct progress *progress, tutti_status found) {
    tutti_status status = monitor_status(net->monitor);
    if (status == TUTTI_OK)
        status =
            monitor_fail(net->monitor, tutti_status_is_fatal(found) ? found : TUTTI_ERR_BACKEND);
    if (!net->is_queued)
        progress_cancel(progress);
    return status;
}

static bool are_transfers(const struct call *calls, size_t count) {
    while (count > 0 && call_is_pairwise(&calls[count - 1]))
        count--;
    return count == 0;
}

/* Other host streams may be running a collective, or other transfers, at the same time. */
static tutti_status run_transfers_apart(struct net *net, const struct call *calls, size_t count,
                                        tutti_stream stream) {
    struct progress progress = {.port = &net->port};
    tutti_status status = transfers_post(net, &progress, calls, count, stream);
    if (status == TUTTI_OK)
        status = progress_wait(&progress, PENDING_TRANSFERS);
    return status == TUTTI_OK ? status : fail(net, &progress, status);
}

tutti_status net_submit(struct net *net, const struct call *calls, size_t count,
                        tutti_stream stream) {
    if (!net->is_queued && net->device->is_capturing)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "transport %s works only on the calling thread, which a graph cannot capture; "
                    "make this call outside the capture, start MPI with MPI_THREAD_MULTIPLE, or "
                    "install NCCL",
                    net->transport->name);
    if (net->device->ordinal == TUTTI_HOST && are_transfers(calls, count))
        return run_transfers_apart(net, calls, count, stream);
    net->stream = stream;
    net->stream_is_busy = true;
    (net->is_queued ? run_queued : run_polled)(net, calls, count);
    return compose_is_ok(net) ? TUTTI_OK : fail(net, &net->progress, net->status);
}
