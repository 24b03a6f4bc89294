/* A public transport's life as a route: its services, opening, failure and closing. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "control/health/inquest.h"
#include "core/wide/compose.h"

/* A GPU pays for launches with each chunk, and the host gains from a chunk that stays in cache. */
#define HOST_AREA_BYTES MIB
#define GPU_AREA_BYTES (4 * MIB)

/* For a rank that neither hears of a failure nor is known to be lost. */
#define LONGEST_SPREADING (5 * SECOND)

enum { FOLD_BLOCKS = 64, SLOWEST_BYTES_PER_MS = 1000 };

static struct wide *wide_of(const tutti_services *services) {
    return (struct wide *)services;
}

static tutti_status serve_error(tutti_status status, const char *format, ...) {
    char text[ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return FAIL(status, "%s", text);
}

/* It does not read the board, which has gone by the time that the transport closes. */
static tutti_status serve_status(const tutti_services *services) {
    struct wide *wide = wide_of(services);
    tutti_status failure = atomic_load(&wide->monitor->failure);
    if (failure != TUTTI_OK)
        return FAIL(failure, "%s", wide->monitor->reason);
    return wide->interrupt.check ? wide->interrupt.check(wide->interrupt.context) : TUTTI_OK;
}

/* A vote that has failed is the last: the rank that failed it may have left `open` already. */
static tutti_status serve_vote(const tutti_services *services, tutti_status mine) {
    struct wide *wide = wide_of(services);
    if (!wide->world)
        return FAIL(TUTTI_ERR_USAGE, "transport %s used allgather or vote after its open",
                    wide->transport->name);
    if (wide->verdict == TUTTI_OK && (wide->verdict = world_vote(wide->world, mine)) != TUTTI_OK)
        snprintf(wide->reason, sizeof wide->reason, "%s", tutti_last_error());
    return wide->verdict == TUTTI_OK ? TUTTI_OK : FAIL(wide->verdict, "%s", wide->reason);
}

static tutti_status serve_allgather(const tutti_services *services, const void *mine, void *all,
                                    size_t bytes) {
    tutti_status status = serve_vote(services, TUTTI_OK);
    return status == TUTTI_OK ? world_allgather(wide_of(services)->world, mine, all, bytes)
                              : status;
}

static tutti_services services_of(const struct wide *wide) {
    return (tutti_services){.size = sizeof(tutti_services),
                            .rank = wide->layout->rank,
                            .ranks = wide->layout->size,
                            .nodes = wide->layout->nodes,
                            .node_of = wide->layout->node_of,
                            .device = wide->device->ordinal,
                            .max_blocks = (int)setting_or(wide->settings->max_blocks, 0),
                            .timeout_ms = wide->settings->timeout_ms,
                            .error = serve_error,
                            .status = serve_status,
                            .allgather = serve_allgather,
                            .vote = serve_vote,
                            .flags = TUTTI_SERVICES_STRICT};
}

/* An area has room for a piece from every rank, or for every lane that a rank carries. */
static size_t area_bytes_of(const struct wide *wide) {
    const struct layout *layout = wide->layout;
    size_t usual = wide->device->ordinal == TUTTI_HOST ? HOST_AREA_BYTES : GPU_AREA_BYTES;
    size_t pieces = (size_t)layout->nodes *
                    divide_up((size_t)layout->most_places, (size_t)layout->fewest_places);
    return max_size(round_up(setting_or(wide->settings->chunk_size, usual), PIECE_UNIT),
                    PIECE_UNIT * max_size(pieces, (size_t)layout->size));
}

static tutti_status open_check(struct wide *wide) {
    struct device *device = wide->device;
    struct check_link *link = &wide->check.link;
    void *state = NULL, *report = NULL;
    tutti_status status = device->ops->private_take(device, &state);
    if (status == TUTTI_OK)
        status = device->ops->page_take(device, &report);
    *link = (struct check_link){state, report, wide->monitor->watch,

                                (uint64_t)wide->layout->size};
    return status;
}

static void close_check(struct wide *wide) {
    struct device *device = wide->device;
    check_free_labels(wide);
    if (wide->check.link.report)
        device->ops->page_return(device, wide->check.link.report);
    if (wide->check.link.state)
        device->ops->private_return(device, wide->check.link.state);
}

static tutti_status open_local(struct wide *wide) {
    const struct settings *settings = wide->settings;
    struct device *device = wide->device;
    struct local_needs needs = {
        .scratch_bytes = AREAS * wide->area_bytes,
        .most_inputs = wide->layout->size,
        .level = reduce_level_up_to((reduce_level)setting_or(settings->simd, REDUCE_AVX512)),
        .most_blocks = (unsigned)min_size(setting_or(settings->max_blocks, SIZE_MAX), FOLD_BLOCKS),
        .staging = !wide->is_queued};
    tutti_status status = device_local_open(device, &needs, &wide->local);
    return status == TUTTI_OK && wide->is_queued ? open_check(wide) : status;
}

static tutti_status open_transport(struct wide *wide) {
    const tutti_transport *transport = wide->transport;
    tutti_private_error("transport %s gave no reason", transport->name);
    tutti_status status = transport->open(transport->context, &wide->services, &wide->state);
    return status == TUTTI_IN_PROGRESS ? TUTTI_ERR_BACKEND : status;
}

tutti_status wide_open(const struct wide_setup *setup, struct wide **opened) {
    tutti_status status;
    struct wide *wide = malloc(sizeof *wide);
    if (!wide)
        return world_vote(setup->world, error_from_errno("allocate a route"));
    *wide = (struct wide){.transport = setup->transport,
                          .is_queued = setup->transport->flags & TUTTI_TRANSPORT_GPU,
                          .layout = setup->world->layout,
                          .settings = setup->services->settings,
                          .device = setup->services->device,
                          .monitor = setup->monitor,
                          .routes = setup->routes,
                          .has_legs = setup->has_legs,
                          .interrupt = setup->world->hub.interrupt,
                          .world = setup->world,
                          .moving = PTHREAD_MUTEX_INITIALIZER,
                          .tending = PTHREAD_MUTEX_INITIALIZER};
    wide->services = services_of(wide);
    wide->area_bytes = area_bytes_of(wide);
    TRY(serve_vote(&wide->services, TUTTI_OK));
    TRY(serve_vote(&wide->services, open_transport(wide)));
    TRY(serve_vote(&wide->services, open_local(wide)));
    wide->courier = (struct courier){wide->transport, wide->state,          wide->monitor,
                                     wide->device,    .local = wide->local, .lock = &wide->moving};
    wide->monitor->relay.has_gpu_transport = wide->is_queued;
    if (wide->is_queued)
        __atomic_fetch_or(&wide->monitor->watch->holds, HOLD_FOR_PEERS, __ATOMIC_SEQ_CST);
    wide->monitor->finder.kernels_count_legs = wide->device->ordinal != TUTTI_HOST;
    wide->world = NULL;
    *opened = wide;
    return TUTTI_OK;
done:
    wide->world = NULL;
    char reason[ERROR_TEXT_SIZE];
    snprintf(reason, sizeof reason, "%s", wide->reason);
    wide_close(wide);
    return FAIL(status, "%s", reason);
}

static void abort_if_failed(struct wide *wide) {
    if (atomic_load(&wide->monitor->failure) == TUTTI_OK)
        return;
    watch_end_hold(wide->monitor->watch, HOLD_FOR_PEERS);
    if (wide->aborted || !wide->transport->abort)
        return;
    pthread_mutex_lock(&wide->tending);
    wide->aborted = true;
    wide->transport->abort(wide->state);
    pthread_mutex_unlock(&wide->tending);
}

void wide_close(struct wide *wide) {
    if (wide->state)
        abort_if_failed(wide);
    if (wide->state && wide->transport->close)
        wide->transport->close(wide->state);
    courier_close(&wide->courier);
    manifest_free(&wide->manifest);
    close_check(wide);
    if (wide->local)
        wide->local->ops->close(wide->local);
    free(wide);
}

/* A transport may report an error only once, so it is kept for the inquest. */
static tutti_status look(struct wide *wide, bool may_wait, bool looks_early) {
    if (atomic_load(&wide->monitor->failure) != TUTTI_OK)
        return TUTTI_OK;
    tutti_status status = wide->is_queued ? check_collective_verdict(wide, may_wait) : TUTTI_OK;
    if (status == TUTTI_OK && wide->is_queued)
        status = check_transfers_verdict(wide, may_wait, looks_early);
    if (status == TUTTI_OK && wide->transport->poll) {
        pthread_mutex_lock(&wide->tending);
        if (wide->polled <= TUTTI_IN_PROGRESS &&
            (wide->polled = wide->transport->poll(wide->state)) > TUTTI_IN_PROGRESS)
            snprintf(wide->polled_reason, sizeof wide->polled_reason, "%s", tutti_last_error());
        if (wide->polled > TUTTI_IN_PROGRESS)
            status = FAIL(wide->polled, "%s", wide->polled_reason);
        pthread_mutex_unlock(&wide->tending);
    }
    return status == TUTTI_OK || tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND;
}

tutti_status wide_look(struct wide *wide) {
    return look(wide, false, false);
}

static void poll_and_report(struct wide *wide, bool looks_early) {
    tutti_status status = look(wide, true, looks_early);
    /* A transport's error may only follow from a send that is longer than its receive. */
    if (status != TUTTI_OK && !looks_early && wide->is_queued)
        status = look(wide, true, true);
    if (status != TUTTI_OK)
        inquest_on_error(wide->monitor, status);
}

void wide_poll(struct wide *wide) {
    poll_and_report(wide, false);
}

static struct running_call running_call(struct wide *wide, int channel) {
    int64_t now = clock_now();
    struct running_call call =
        channel ? check_running_transfer(wide, now) : check_running_collective(wide, now);
    uint64_t submits = wide->captured_submits;
    int64_t blocked = observe(&wide->captured_submit, submits % 2 ? submits : 0, now);
    int peer = wide->submitted_peer;
    if (blocked <= call.time || (peer >= 0) != channel)
        return call;
    return (struct running_call){blocked, channel ? 0 : call.number + 1, wide->submitted_hash,
                                 peer};
}

/* Queued work shows no progress. So while all its ranks are in it, it gets the time that its bytes
   would take on the slowest of links, on top of the timeout. */
static void check_time(struct wide *wide, int channel) {
    const struct layout *layout = wide->layout;
    int64_t timeout_ms = wide->settings->timeout_ms;
    struct running_call call = running_call(wide, channel);
    int64_t ms = call.time / MILLISECOND;
    __atomic_store_n(&wide->monitor->watch->running_ns[channel], (uint64_t)call.time,
                     __ATOMIC_RELAXED);
    if (ms <= 0)
        return;
    struct complaint complaint = {ENGAGED_IN_CALLS, call.number, call.peer, .waited_ms = ms};
    watch_far_wait(wide->monitor->watch, call.number, call.hash, call.peer, call.time);
    if (ms <= timeout_ms || clock_now() < wide->patient_until[channel])
        return;
    tutti_private_error("rank %d spent %lld ms in a %s on transport %s, although no rank is "
                        "missing; if it is only slow, raise TUTTI_TIMEOUT_MS",
                        layout->rank, (long long)ms, channel ? "send or receive" : "collective",
                        wide->transport->name);
    if (ms - timeout_ms > (int64_t)(atomic_load(&wide->most_bytes) / SLOWEST_BYTES_PER_MS))
        inquest_on_timeout(wide->monitor, complaint);
    else if (inquest_on_slowness(wide->monitor, complaint) == TUTTI_OK)
        wide->patient_until[channel] = clock_now() + SECOND;
}

/* Queued work that is let go passes garbage on, as NCCL's kernels do, and so lets a peer's call
   finish. That peer must have heard of the failure by then. One that cannot hear learns of it from
   the checks. */
static bool may_let_go(struct wide *wide) {
    if (atomic_load(&wide->monitor->failure) == TUTTI_OK)
        return false;
    int64_t now = clock_now();
    wide->failed_at = wide->failed_at ? wide->failed_at : now;
    return !wide->is_queued || monitor_all_have_heard(wide->monitor) ||
           now - wide->failed_at >= LONGEST_SPREADING;
}

void wide_tend(void *argument) {
    struct wide *wide = argument;
    poll_and_report(wide, true);
    for (int channel = 0; channel < TUTTI_CHANNELS; channel++)
        if (wide->is_queued && atomic_load(&wide->monitor->failure) == TUTTI_OK)
            check_time(wide, channel);
    if (may_let_go(wide))
        abort_if_failed(wide);
}
