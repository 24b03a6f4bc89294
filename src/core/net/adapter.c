/* Adapts a public transport to a route: its services, opening, failure and closing. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "control/health/monitor.h"
#include "core/net/compose.h"
#include "core/net/node_path.h"
#include "core/net/staging.h"

/* A GPU pays for launches with each chunk, and the host gains from a chunk that stays in cache. */
#define HOST_AREA_BYTES MIB
#define GPU_AREA_BYTES (4 * MIB)

/* For a rank that neither hears of a failure nor is known to be lost. */
#define LONGEST_PROPAGATION (5 * SECOND)

enum { MAX_REDUCE_BLOCKS = 64, SLOWEST_BYTES_PER_MS = 1000 };

static struct net *net_of(const tutti_services *services) {
    return (struct net *)services;
}

static tutti_status serve_error(tutti_status status, const char *format, ...) {
    char text[ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return FAIL(status, "%s", text);
}

/* It does not read the node's shared memory, which has gone by the time that the transport
   closes. */
static tutti_status serve_status(const tutti_services *services) {
    struct net *net = net_of(services);
    tutti_status failure = atomic_load(&net->monitor->failure);
    if (failure != TUTTI_OK)
        return error_raise(&net->monitor->error);
    const struct oob *opening = net->oob;
    return opening ? interrupt_check(opening->interrupt) : TUTTI_OK;
}

/* A vote that has failed is the last: the rank that failed it may have left `open` already. */
static tutti_status serve_vote(const tutti_services *services, tutti_status mine) {
    struct net *net = net_of(services);
    if (!net->oob)
        return FAIL(TUTTI_ERR_USAGE, "transport %s used allgather or vote after its open",
                    net->transport->name);
    if (net->failed_vote.status == TUTTI_OK)
        net->failed_vote = error_of(oob_vote(net->oob, mine));
    return error_raise(&net->failed_vote);
}

static tutti_status serve_allgather(const tutti_services *services, const void *mine, void *all,
                                    size_t bytes) {
    tutti_status status = serve_vote(services, TUTTI_OK);
    return status == TUTTI_OK ? oob_allgather(net_of(services)->oob, OOB_ALL, mine, all, bytes)
                              : status;
}

static tutti_services services_of(const struct net *net) {
    return (tutti_services){.size = sizeof(tutti_services),
                            .rank = net->layout->rank,
                            .ranks = net->layout->size,
                            .nodes = net->layout->nodes,
                            .node_of = net->layout->node_of,
                            .device = net->device->ordinal,
                            .max_blocks = (int)setting_or(net->settings->max_blocks, 0),
                            .timeout_ms = net->settings->timeout_ms,
                            .error = serve_error,
                            .status = serve_status,
                            .allgather = serve_allgather,
                            .vote = serve_vote,
                            .flags = TUTTI_SERVICES_STRICT,
                            .nccl = &net->nccl};
}

/* An area has room for a piece from every rank, or for every rail that a rank is on. */
static size_t area_bytes_of(const struct net *net) {
    const struct layout *layout = net->layout;
    /* A transport that asks for long moves gets several in each step. */
    size_t for_moves = 4 * min_size(net->transport->piece_bytes, HOST_AREA_BYTES);
    size_t usual =
        net->device->ordinal == TUTTI_HOST ? max_size(HOST_AREA_BYTES, for_moves) : GPU_AREA_BYTES;
    size_t pieces = (size_t)layout->nodes *
                    divide_up((size_t)layout->max_local_size, (size_t)layout->min_local_size);
    return max_size(round_up(setting_or(net->settings->chunk_size, usual), PIECE_UNIT),
                    PIECE_UNIT * max_size(pieces, (size_t)layout->size));
}

static tutti_status open_check(struct net *net) {
    struct device *device = net->device;
    struct check_dev_comm *dev_comm = &net->check.dev_comm;
    void *state = NULL, *report = NULL;
    tutti_status status = device->ops->block_alloc(device, BLOCK_PRIVATE, &state);
    if (status == TUTTI_OK)
        status = device->ops->block_alloc(device, BLOCK_HOST_PAGE, &report);
    *dev_comm = (struct check_dev_comm){state, report, net->monitor->abort_page,

                                        (uint64_t)net->layout->size};
    return status;
}

static void close_check(struct net *net) {
    struct device *device = net->device;
    check_free_labels(net);
    if (net->check.dev_comm.report)
        device->ops->block_free(device, BLOCK_HOST_PAGE, net->check.dev_comm.report);
    if (net->check.dev_comm.state)
        device->ops->block_free(device, BLOCK_PRIVATE, net->check.dev_comm.state);
}

static tutti_status open_local(struct net *net) {
    const struct settings *settings = net->settings;
    struct device *device = net->device;
    struct local_needs needs = {
        .scratch_bytes = AREAS * net->area_bytes,
        .max_inputs = net->layout->size,
        .level = reduce_level_up_to((reduce_level)setting_or(settings->simd, REDUCE_AVX512)),
        .max_blocks =
            (unsigned)min_size(setting_or(settings->max_blocks, SIZE_MAX), MAX_REDUCE_BLOCKS),
        .staging = !net_moves_gpu_memory(net)};
    tutti_status status = device_local_open(device, &needs, &net->local);
    return status == TUTTI_OK && net->is_queued ? open_check(net) : status;
}

static tutti_status open_transport(struct net *net) {
    const tutti_transport *transport = net->transport;
    tutti_private_error("transport %s gave no reason", transport->name);
    tutti_status status = transport->open(transport->context, &net->services, &net->state);
    return status == TUTTI_IN_PROGRESS ? TUTTI_ERR_BACKEND : status;
}

/* The proxy's messages are not those of a rank that blocks, so all ranks have one or none. */
static tutti_status agree_on_queueing(struct net *net) {
    net->is_queued = net_moves_gpu_memory(net);
    if (net->is_queued || net->device->ordinal == TUTTI_HOST)
        return TUTTI_OK;
    bool needs_caller = net->transport->flags & TUTTI_TRANSPORT_CALLING_THREAD;
    tutti_status status = oob_vote(net->oob, needs_caller ? TUTTI_ERR_UNSUPPORTED : TUTTI_OK);
    net->is_queued = status == TUTTI_OK;
    return status == TUTTI_ERR_UNSUPPORTED ? TUTTI_OK : status;
}

tutti_status net_open(const struct net_setup *setup, struct net **opened) {
    tutti_status status;
    struct net *net =
        calloc(1, sizeof *net + (size_t)setup->monitor->layout->nodes * sizeof *net->node_calls);
    if (!net)
        return oob_vote(setup->oob, error_from_errno("allocate a route"));
    *net = (struct net){.transport = setup->transport,
                        .layout = setup->monitor->layout,
                        .settings = setup->services->settings,
                        .device = setup->services->device,
                        .monitor = setup->monitor,
                        .routes = setup->routes,
                        .is_hierarchical = setup->is_hierarchical,
                        .oob = setup->oob,
                        .poll_lock = PTHREAD_MUTEX_INITIALIZER,
                        .nccl = setup->services->settings->nccl,
                        .registrations_lock = PTHREAD_MUTEX_INITIALIZER};
    net->nccl.net_name = net->settings->net_name[0] ? net->settings->net_name : NULL;
    net->nccl.fuse_groups = (int)net->settings->fuse_groups;
    net->services = services_of(net);
    net->area_bytes = area_bytes_of(net);
    TRY(serve_vote(&net->services, TUTTI_OK));
    net->failed_vote = error_of(agree_on_queueing(net));
    TRY(net->failed_vote.status);
    TRY(serve_vote(&net->services, open_transport(net)));
    TRY(serve_vote(&net->services, open_local(net)));
    net->port = (struct port){.network = {net->transport, net->state},
                              .node = node_path_of(net),
                              .self = {&loopback_transport, &net->port.loopback},
                              .monitor = net->monitor,
                              .device = net->device,
                              .local = net->local,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    net->progress.port = &net->port;
    if (net->is_queued && !net_moves_gpu_memory(net))
        TRY(serve_vote(&net->services, proxy_open(net, &net->port.proxy)));
    net->monitor->has_gpu_transport = net->is_queued;
    if (net->is_queued)
        __atomic_fetch_or(&net->monitor->abort_page->holds, HOLD_FOR_PEERS, __ATOMIC_SEQ_CST);
    net->monitor->tracker.kernels_count_phases = net->device->ordinal != TUTTI_HOST;
    net->oob = NULL;
    *opened = net;
    return TUTTI_OK;
done:
    net->oob = NULL;
    struct error error = net->failed_vote;
    net_close(net);
    return error_raise(&error);
}

/* A plug-in is told once. A built-in transport is told at each tick, and so can try again if it had
   no thread to abort on. */
static void abort_if_failed(struct net *net) {
    if (atomic_load(&net->monitor->failure) == TUTTI_OK)
        return;
    abort_page_end_hold(net->monitor->abort_page, HOLD_FOR_PEERS);
    if (!net->transport->abort || (net->aborted && !plugins_is_built_in(net->transport)))
        return;
    pthread_mutex_lock(&net->poll_lock);
    net->aborted = true;
    net->transport->abort(net->state);
    pthread_mutex_unlock(&net->poll_lock);
}

void net_stop(struct net *net) {
    if (net->port.proxy)
        proxy_stop(net->port.proxy);
}

void net_close(struct net *net) {
    if (net->port.proxy)
        proxy_close(net->port.proxy);
    if (net->state)
        abort_if_failed(net);
    if (net->state && net->transport->close)
        net->transport->close(net->state);
    net_forget_registrations(net);
    port_close(&net->port);
    batch_free(&net->batch);
    close_check(net);
    if (net->local)
        net->local->ops->close(net->local);
    free(net);
}

size_t net_staging_bytes(const struct net *net) {
    return staging_bytes(&net->port);
}

/* A transport may report an error only once, so it is kept for the diagnosis. */
static tutti_status find_failure(struct net *net, bool may_wait, bool looks_early) {
    if (atomic_load(&net->monitor->failure) != TUTTI_OK)
        return TUTTI_OK;
    tutti_status status = net->is_queued ? check_collective_status(net, may_wait) : TUTTI_OK;
    if (status == TUTTI_OK && net->is_queued)
        status = check_transfers_status(net, may_wait, looks_early);
    if (status == TUTTI_OK && net->transport->poll) {
        pthread_mutex_lock(&net->poll_lock);
        if (net->polled.status == TUTTI_OK &&
            (status = net->transport->poll(net->state)) > TUTTI_IN_PROGRESS)
            net->polled = error_of(status);
        status = error_raise(&net->polled);
        pthread_mutex_unlock(&net->poll_lock);
    }
    return status == TUTTI_OK || tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND;
}

tutti_status net_peek(struct net *net) {
    return find_failure(net, false, false);
}

static void poll_and_report(struct net *net, bool looks_early) {
    tutti_status status = find_failure(net, true, looks_early);
    /* A transport's error may only follow from a send that is longer than its receive. */
    if (status != TUTTI_OK && !looks_early && net->is_queued)
        status = find_failure(net, true, true);
    if (status != TUTTI_OK)
        diagnose_error(net->monitor, status);
}

void net_poll(struct net *net) {
    poll_and_report(net, false);
}

static struct running_call running_call(struct net *net, int channel) {
    int64_t now = clock_now();
    struct running_call call =
        channel ? check_running_transfer(net, now) : check_running_collective(net, now);
    uint64_t submits = net->captured_submits;
    int64_t blocked = observe(&net->captured_submit, submits % 2 ? submits : 0, now);
    int peer = net->submitted_peer;
    if (blocked <= call.time || (peer >= 0) != channel)
        return call;
    return (struct running_call){blocked, channel ? 0 : call.number + 1, net->submitted_hash, peer};
}

/* Queued work shows no progress. So while all its ranks are in it, it gets the time that its bytes
   would take on the slowest of links, on top of the timeout. */
static void check_time(struct net *net, int channel) {
    const struct layout *layout = net->layout;
    int64_t timeout_ms = net->settings->timeout_ms;
    struct running_call call = running_call(net, channel);
    int64_t ms = call.time / MILLISECOND;
    __atomic_store_n(&net->monitor->abort_page->running_ns[channel], (uint64_t)call.time,
                     __ATOMIC_RELAXED);
    if (ms <= 0)
        return;
    struct timed_out_wait timed_out = {BLOCKED_IN_CALL, call.number, call.peer, .waited_ms = ms};
    abort_page_remote_wait(net->monitor->abort_page, call.number, call.hash, call.peer, call.time);
    if (ms <= timeout_ms || clock_now() < net->next_timeout_check[channel])
        return;
    tutti_private_error("rank %d spent %lld ms in a %s on transport %s, although no rank is "
                        "missing; " RAISE_TIMEOUT,
                        layout->rank, (long long)ms, channel ? "send or receive" : "collective",
                        net->transport->name);
    bool is_overdue =
        ms - timeout_ms > (int64_t)(atomic_load(&net->max_bytes) / SLOWEST_BYTES_PER_MS);
    diagnose(net->monitor, is_overdue ? DIAGNOSE_TIMEOUT : DIAGNOSE_SLOWNESS, TUTTI_ERR_TIMEOUT,
             timed_out);
    net->next_timeout_check[channel] = clock_now() + SECOND;
}

/* Queued work that is aborted passes garbage on, as NCCL's kernels do, and so lets a peer's call
   finish. That peer must have heard of the failure by then. One that cannot hear learns of it from
   the checks. */
static bool may_abort(struct net *net) {
    if (atomic_load(&net->monitor->failure) == TUTTI_OK)
        return false;
    int64_t now = clock_now();
    net->failed_at = net->failed_at ? net->failed_at : now;
    return !net->is_queued || monitor_all_saw_failure(net->monitor) ||
           now - net->failed_at >= LONGEST_PROPAGATION;
}

void net_tick(void *argument) {
    struct net *net = argument;
    poll_and_report(net, true);
    if (!net->is_queued)
        peer_calls_compare(net->monitor, net->node_calls);
    for (int channel = 0; channel < TUTTI_CHANNELS; channel++)
        if (net->is_queued && atomic_load(&net->monitor->failure) == TUTTI_OK)
            check_time(net, channel);
    if (may_abort(net))
        abort_if_failed(net);
}
