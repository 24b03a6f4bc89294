/* Gives each call to its route. */
#include "core/route.h"

#include <stdlib.h>

#include "core/net/net.h"

/* The ranks' lengths differ in an alltoallv, and a pair's sends must keep their order. */
static struct estimate cost_of(const struct route *route, const struct call *call) {
    if (call->signature.kind != ALLTOALLV && !call_is_pairwise(call))
        return route->transport->cost(route->state, call);
    struct call shared = {.signature = {.kind = ALLTOALLV, .type = TUTTI_U8}};
    if (call_is_pairwise(call))
        shared = (struct call){.signature = {SEND, TUTTI_U8, .count = 1}, .bytes = 1};
    return route->transport->cost(route->state, &shared);
}

const struct route *routes_choose(const struct routes *routes, const struct call *call,
                                  struct estimate *least) {
    const struct route *best = NULL;
    *least = ESTIMATE_DECLINED;
    for (const struct route *route = routes->open; route < routes->open + routes->count; route++) {
        struct estimate estimate = cost_of(route, call);
        if (estimate.algorithm && (!best || (route->is_fallback != best->is_fallback
                                                 ? best->is_fallback
                                                 : estimate.microseconds < least->microseconds))) {
            best = route;
            *least = estimate;
        }
    }
    return best;
}

/* NULL for a composed call on a GPU, whose phases each choose their own. */
static const struct route *route_of(const struct routes *routes, const struct call *call) {
    struct estimate estimate;
    if (call->composer)
        return NULL;
    return routes->count == 1 ? routes->open : routes_choose(routes, call, &estimate);
}

/* The end of the calls, from `first` on, that share its route. */
static const struct call *end_of_run(const struct routes *routes, const struct call *first,
                                     const struct call *end, const struct route **route) {
    *route = route_of(routes, first);
    while (++first < end && *route && route_of(routes, first) == *route)
        continue;
    return first;
}

static tutti_status submit_phase(void *routes, const struct call *phase) {
    return routes_submit_direct(routes, phase, 1, phase->stream);
}

static tutti_status submit_runs(const struct routes *routes, const struct call *first,
                                const struct call *end, tutti_stream stream) {
    tutti_status status = TUTTI_OK;
    for (const struct call *next; first < end && status == TUTTI_OK; first = next) {
        const struct route *route;
        next = end_of_run(routes, first, end, &route);
        status = route
                     ? route->transport->submit(route->state, first, (size_t)(next - first), stream)
                     : composed_run(first, stream, submit_phase, (void *)routes);
    }
    return status;
}

/* One after the other, routes could deadlock with a peer that groups its calls differently. So the
   sends and receives go together, and the collectives run beside them. */
static tutti_status submit_side_by_side(const struct routes *routes, const struct call *calls,
                                        size_t count, tutti_stream stream) {
    tutti_status status;
    struct device *device = routes->device;
    tutti_stream side;
    struct call *sorted = reallocarray(NULL, count, sizeof *sorted), *end = sorted, *middle = NULL;
    if (!sorted)
        return error_from_errno("sort a group's calls");
    for (int pairwise = 1; pairwise >= 0; pairwise--) {
        middle = end;
        for (const struct call *call = calls; call < calls + count; call++)
            if (call_is_pairwise(call) == pairwise)
                *end++ = *call;
    }
    TRY(routes->local->ops->side_stream(routes->local, SIDE_COLLECTIVES, stream, &side));
    TRY(device->ops->stream_join(device, side, stream));
    TRY(submit_runs(routes, sorted, middle, stream));
    /* Joined after a failure too, since some may be queued. */
    const tutti_status queued = submit_runs(routes, middle, end, side);
    TRY(device->ops->stream_join(device, stream, side));
    status = queued;
done:
    free(sorted);
    return status;
}

tutti_status routes_submit_direct(const struct routes *routes, const struct call *calls,
                                  size_t count, tutti_stream stream) {
    const struct route *route = routes->open;
    const struct call *end = calls + count;
    bool has_one_route =
        routes->count == 1 && (routes->device->ordinal == TUTTI_HOST || !routes->composer.local);
    if (has_one_route || (end_of_run(routes, calls, end, &route) == end && route))
        return route->transport->submit(route->state, calls, count, stream);
    bool has_transfers = false;
    for (const struct call *call = calls; call < end; call++)
        has_transfers |= call_is_pairwise(call);
    tutti_status status = has_transfers ? submit_side_by_side(routes, calls, count, stream)
                                        : submit_runs(routes, calls, end, stream);
    /* Some of the calls may have started, so this cannot be a mere refusal. */
    return status == TUTTI_OK || tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND;
}

/* A bit of `peers_used`. */
static uint8_t direction_bit(const struct call *call) {
    if (!call_is_pairwise(call))
        return 0;
    return call->signature.kind == SEND ? 1 : 2;
}

tutti_status routes_submit(const struct routes *routes, const struct call *calls, size_t count,
                           tutti_stream stream) {
    if (!routes->net)
        return routes_submit_direct(routes, calls, count, stream);
    for (const struct call *call = calls; routes->peers_used && call < calls + count; call++)
        if (direction_bit(call))
            routes->peers_used[call->signature.root] |= direction_bit(call);
    return net_submit(routes->net, calls, count, stream);
}

bool routes_may_fill_stream(const struct routes *routes, const struct call *calls, size_t count) {
    if (routes->net && routes->net->port.proxy)
        return true;
    for (const struct route *route = routes->open; route < routes->open + routes->count; route++)
        for (size_t i = 0; route->transport->fills_streams && i < count; i++)
            if (calls[i].composer || route_of(routes, &calls[i]) == route)
                return true;
    return false;
}

bool routes_may_connect(const struct routes *routes, const struct call *calls, size_t count) {
    for (const struct call *call = calls; routes->peers_used && call < calls + count; call++)
        if (direction_bit(call) &&
            !(routes->peers_used[call->signature.root] & direction_bit(call)))
            return true;
    return false;
}

tutti_status routes_proxy_stream(const struct routes *routes, tutti_stream stream,
                                 tutti_stream *proxy_stream) {
    struct local *local = routes->net ? routes->net->local : routes->local;
    return local->ops->side_stream(local, SIDE_PROXY, stream, proxy_stream);
}

bool routes_block(const struct routes *routes) {
    return routes->net && !routes->net->is_queued;
}

bool routes_need_caller(const struct routes *routes) {
    return routes_block(routes) && routes->net->transport->flags & TUTTI_TRANSPORT_CALLING_THREAD;
}

tutti_status routes_peek(const struct routes *routes) {
    return routes->net ? net_peek(routes->net) : TUTTI_OK;
}

void routes_poll(const struct routes *routes) {
    if (routes->net)
        net_poll(routes->net);
}

bool routes_reach_memory(const struct routes *routes) {
    for (int i = 0; i < routes->count; i++)
        if (routes->open[i].transport->reaches_memory)
            return true;
    return false;
}

tutti_status routes_map(const struct routes *routes, struct oob *oob, const struct region *region) {
    tutti_status status = TUTTI_OK;
    for (int i = 0; i < routes->count && status == TUTTI_OK; i++)
        if (routes->open[i].transport->map)
            status = routes->open[i].transport->map(routes->open[i].state, oob, region);
    return status;
}

void routes_unmap(const struct routes *routes, const struct region *region) {
    for (int i = 0; i < routes->count; i++)
        if (routes->open[i].transport->unmap)
            routes->open[i].transport->unmap(routes->open[i].state, region);
}

size_t routes_scratch_bytes(const struct routes *routes) {
    size_t bytes = routes->net ? routes->net->local->scratch_bytes : 0;
    bytes += routes->local ? routes->local->scratch_bytes : 0;
    for (int i = 0; i < routes->count; i++)
        bytes += routes->open[i].transport->scratch_bytes(routes->open[i].state);
    return bytes;
}

size_t routes_staging_bytes(const struct routes *routes) {
    size_t bytes = routes->net ? net_staging_bytes(routes->net) : 0;
    for (int i = 0; i < routes->count; i++)
        if (routes->open[i].transport->pinned_bytes)
            bytes += routes->open[i].transport->pinned_bytes(routes->open[i].state);
    return bytes;
}
