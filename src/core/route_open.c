/* Opens the transports that a communicator needs, and keeps the reason for each that it lacks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "core/comm.h"
#include "core/net/net.h"

#define SETTING "TUTTI_TRANSPORTS (or config.transports)"
#define LEFT_OUT SETTING " leaves it out"

/* One setting must serve all of a program's communicators, also those that do not come from MPI. */
#define MPI_NAME "mpi"
#define WITHOUT_MPI "the communicator was not made by tutti_comm_create_mpi, in libtutti-mpi"

enum { REPORT_SIZE = 4096, NAMES_SIZE = 1024 };

struct opening {
    tutti_comm *comm;
    struct oob *oob;
    struct services services;
    const char *list;
    bool on_gpu;
    const struct transport *put_off; /* a backup, which opens only if no GPU transport does */
    struct text report, reasons;
};

static bool is_listed(const char *list, const char *name) {
    struct word item;
    while (word_next(&list, &item))
        if (word_is(item, name))
            return true;
    return false;
}

static void add_name(struct text *names, const char *name) {
    text_add(names, "%s%s", names->length ? ", " : "", name);
}

tutti_status routes_check_names(const struct routes *routes, const char *list) {
    char known[NAMES_SIZE];
    struct text names = text_over(known, sizeof known);
    struct word item;
    tutti_status status = plugins_load();
    struct transport_list public = plugins_list(routes->attached);
    for (const struct transport *const *direct = transport_list; *direct; direct++)
        add_name(&names, (*direct)->name);
    for (int i = 0; i < public.count; i++)
        add_name(&names, public.at[i]->name);
    while (status == TUTTI_OK && word_next(&list, &item)) {
        char name[SETTING_TEXT_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)item.length, item.start);
        if (!is_listed(known, name) && !word_is(item, MPI_NAME))
            return FAIL(TUTTI_ERR_ARGUMENT, SETTING " names \"%s\"; this build has %s", name,
                        known);
    }
    return status;
}

static bool is_allowed(const struct opening *opening, const char *name) {
    return !opening->list[0] || is_listed(opening->list, name);
}

static void report_state(struct opening *opening, const char *name, const char *state) {
    text_add(&opening->report, "transport %s: %s\n", name, state);
}

static void report_unavailable(struct opening *opening, const char *name, const char *reason) {
    text_add(&opening->report, "transport %s: unavailable: %s\n", name, reason);
    text_add(&opening->reasons, "; %s declined: %s", name, reason);
}

/* An error has room for this reason only once. */
static void report_left_out(struct opening *opening, const char *name) {
    report_state(opening, name, "unavailable: " LEFT_OUT);
    if (!strstr(opening->reasons.data, SETTING))
        text_add(&opening->reasons, "; " SETTING " allows only %s", opening->list);
}

/* A transport that declines leaves the communicator to the others, unless it was asked for. */
static tutti_status report_outcome(struct opening *opening, const char *name, tutti_status status) {
    if (status == TUTTI_OK)
        report_state(opening, name, "open");
    if (status != TUTTI_ERR_UNSUPPORTED)
        return status;
    if (is_listed(opening->list, name))
        return FAIL(status, SETTING " asks for %s, but %s declined: %s", name, name,
                    tutti_last_error());
    report_unavailable(opening, name, tutti_last_error());
    return TUTTI_OK;
}

static bool lists_one_that_declines(const struct opening *opening) {
    for (const struct transport *const *direct = transport_list; *direct; direct++)
        if ((*direct)->serves_gpus == opening->on_gpu && (*direct)->declines &&
            is_listed(opening->list, (*direct)->name))
            return true;
    return false;
}

#define UNCHECKED                                                                                  \
    "off: TUTTI_PROFILE has no passed check of these GPUs; to turn it on, run `tutti tune "        \
    "--ranks N` on this node, with a rank for each GPU, and export the TUTTI_PROFILE that it "     \
    "prints; or set TUTTI_TRANSPORTS=multicast to use it unchecked"

/* Collective, for the last route. *why_not stays NULL if it is to serve. A profile's own list
   of transports does not count as naming it, since the profile may come from another machine. */
static tutti_status decide_activation(const struct opening *opening, const char *name,
                                      const char **why_not) {
    const tutti_comm *comm = opening->comm;
    bool allowed = is_listed(comm->settings.transports, name) || tuning_allows_multicast(comm);
    bool all[TUTTI_MAX_NODE_RANKS];
    tutti_status status = oob_node_allgather(opening->services.oob, &allowed, all, sizeof allowed);
    if (status != TUTTI_OK)
        return status;
    if (comm->layout.nodes > 1)
        *why_not = "closed: it takes no calls across nodes";
    else if (memchr(all, false, (size_t)comm->layout.local_size))
        *why_not = UNCHECKED;
    else if (!routes_ever_choose(&comm->routes, name))
        *why_not = "closed: it would take no calls of so few ranks";
    return TUTTI_OK;
}

/* Across nodes they run only local phases, which need a node with two ranks. */
static bool may_use_direct_routes(const struct layout *layout) {
    return layout->nodes == 1 || layout->max_local_size > 1;
}

static bool takes_every_call(const struct routes *routes) {
    for (int i = 0; i < routes->count; i++)
        if (!routes->open[i].transport->declines)
            return true;
    return false;
}

/* Adds the route, unless it fails or *why_not is set. */
static tutti_status add_route(struct opening *opening, struct route route, const char **why_not) {
    struct routes *routes = &opening->comm->routes;
    const struct transport *transport = route.transport;
    tutti_status status = transport->open(&opening->services, &route.state);
    routes->open[routes->count++] = route;
    if (status == TUTTI_OK && transport->activate)
        status = decide_activation(opening, transport->name, why_not);
    if (status == TUTTI_OK && transport->activate && !*why_not)
        status = transport->activate(route.state, opening->services.oob);
    if (status != TUTTI_OK || *why_not) {
        routes->count--;
        if (route.state)
            transport->close(route.state);
    }
    opening->services.owner = route.state;
    return status;
}

static tutti_status open_direct(struct opening *opening, const struct transport *transport) {
    struct routes *routes = &opening->comm->routes;
    struct route route = {transport, NULL, !is_allowed(opening, transport->name)};
    if (route.is_fallback && (transport->declines || !lists_one_that_declines(opening))) {
        report_left_out(opening, transport->name);
        return TUTTI_OK;
    }
    if (!may_use_direct_routes(&opening->comm->layout) ||
        (transport->is_backup && takes_every_call(routes))) {
        report_state(opening, transport->name, "not needed");
        return TUTTI_OK;
    }
    const char *why_not = NULL;
    tutti_status status = add_route(opening, route, &why_not);
    if (status == TUTTI_OK && transport->second_route) {
        route.transport = transport->second_route;
        status = add_route(opening, route, &why_not);
        if (status == TUTTI_ERR_UNSUPPORTED) {
            log_line(LOG_INFO, "%s runs its large calls in kernels too: %s", transport->name,
                     tutti_last_error());
            status = TUTTI_OK;
        }
    }
    if (why_not) {
        report_state(opening, transport->name, why_not);
        return TUTTI_OK;
    }
    return report_outcome(opening, transport->name, status);
}

/* NCCL may still get at an NVLink that we could not map, and is then far faster than host memory.
   Visible GPUs that lost data have a broken link, which NCCL could not use either. */
static bool prefers_nccl(const struct opening *opening) {
    const struct node_links *links = &opening->comm->device->links;
    return links->slowest == TUTTI_LINK_NVLINK && (links->has_hidden_gpu || !links->are_broken) &&
           !takes_every_call(&opening->comm->routes) && is_allowed(opening, "nccl");
}

static tutti_status open_directs(struct opening *opening) {
    tutti_status status = TUTTI_OK;
    const struct settings *settings = opening->services.settings;
    struct local_needs needs = {
        .level = reduce_level_up_to((reduce_level)setting_or(settings->simd, REDUCE_AVX512)),
        .max_blocks = (unsigned)setting_or(settings->max_blocks, INT32_MAX)};
    struct routes *routes = &opening->comm->routes;
    for (const struct transport *const *direct = transport_list; *direct; direct++) {
        if ((*direct)->is_backup && prefers_nccl(opening))
            opening->put_off = *direct;
        else if ((*direct)->serves_gpus == opening->on_gpu)
            TRY(open_direct(opening, *direct));
    }
    TRY(device_local_open(routes->device, &needs, &routes->local));
done:
    return status;
}

/* Those that move the communicator's kind of memory, and then those that need staging. */
static struct transport_list candidates_of(const struct opening *opening) {
    struct transport_list all = plugins_list(opening->comm->routes.attached), sorted = {0};
    for (int on_gpu = opening->on_gpu; on_gpu >= 0; on_gpu--)
        for (int i = 0; i < all.count; i++)
            if (!(all.at[i]->flags & TUTTI_TRANSPORT_GPU) == !on_gpu)
                sorted.at[sorted.count++] = all.at[i];
    return sorted;
}

static tutti_status compare_candidates(struct opening *opening,
                                       const struct transport_list *candidates) {
    char own[NAMES_SIZE] = "", first[NAMES_SIZE];
    struct text names = text_over(own, sizeof own);
    for (int i = 0; i < candidates->count; i++)
        if (is_allowed(opening, candidates->at[i]->name))
            add_name(&names, candidates->at[i]->name);
    memcpy(first, own, sizeof first);
    tutti_status status = oob_broadcast(opening->oob, OOB_ALL, 0, first, sizeof first);
    if (status == TUTTI_OK && strcasecmp(first, own) != 0)
        status = FAIL(TUTTI_ERR_MISMATCH,
                      "rank 0 has the transports \"%.150s\" but rank %d has \"%.150s\"; give every "
                      "rank the same plug-ins, in the same order",
                      first, opening->comm->rank, own);
    return oob_vote(opening->oob, status);
}

/* Once for a job: its splits, and its later communicators, would only repeat it. */
static void warn_of_staging(const struct opening *opening, const char *name) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const tutti_comm *comm = opening->comm;
    if (comm->rank == 0 && comm->creation.split_number == 0 && !atomic_flag_test_and_set(&warned))
        log_line(LOG_WARN,
                 "GPU memory goes through host staging and transport %s, so calls are slow%s%s",
                 name,
                 routes_block(&comm->routes) ? ", wait for their peers and cannot be captured" : "",
                 opening->list[0] ? "" : opening->reasons.data);
}

static tutti_status open_net(struct opening *opening, const tutti_transport *transport,
                             bool is_hierarchical) {
    tutti_comm *comm = opening->comm;
    struct routes *routes = &comm->routes;
    tutti_status status = net_open(&(struct net_setup){transport, &opening->services, opening->oob,
                                                       &comm->monitor, routes, is_hierarchical},
                                   &routes->net);
    if (status == TUTTI_OK) {
        monitor_set_tick(&comm->monitor, net_tick, routes->net);
        if (opening->on_gpu && !net_moves_gpu_memory(routes->net))
            warn_of_staging(opening, transport->name);
    }
    /* A transport may report a peer's death so, after which a shrink must start over. */
    if (status == TUTTI_ERR_SYSTEM && comm->creation.member_states)
        status = TUTTI_ERR_BACKEND;
    return report_outcome(opening, transport->name, status);
}

static tutti_status refuse(const struct opening *opening) {
    const char *reasons = opening->reasons.data;
    int nodes = opening->comm->layout.nodes;
    if (nodes == 1)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "no transport can connect the ranks%s", reasons);
    return FAIL(TUTTI_ERR_UNSUPPORTED,
                "the ranks are on %d nodes, and no transport can move %s between them: %s"
                "create the communicator with tutti_comm_create_mpi, or load a transport with "
                "TUTTI_PLUGINS%s",
                nodes, opening->on_gpu ? "GPU memory" : "host memory",
                opening->on_gpu ? "install NCCL, " : "", reasons);
}

/* A call has local phases only if every node can run them. */
static tutti_status agree_on_hierarchy(struct opening *opening, bool *is_hierarchical) {
    const struct layout *layout = &opening->comm->layout;
    *is_hierarchical = layout->nodes > 1 && may_use_direct_routes(layout);
    if (!*is_hierarchical)
        return TUTTI_OK;
    tutti_status status = oob_vote(
        opening->oob, takes_every_call(&opening->comm->routes) ? TUTTI_OK : TUTTI_ERR_UNSUPPORTED);
    *is_hierarchical = status == TUTTI_OK;
    return status == TUTTI_ERR_UNSUPPORTED ? TUTTI_OK : status;
}

static bool needs_net(const struct opening *opening) {
    const struct routes *routes = &opening->comm->routes;
    return !routes->net && (opening->comm->layout.nodes > 1 || !takes_every_call(routes));
}

/* Opens the first that works among the candidates with that TUTTI_TRANSPORT_GPU flag. */
static tutti_status try_candidates(struct opening *opening, const struct transport_list *candidates,
                                   bool on_gpu) {
    tutti_status status = TUTTI_OK;
    bool is_hierarchical = false;
    if (needs_net(opening))
        TRY(agree_on_hierarchy(opening, &is_hierarchical));
    for (int i = 0; i < candidates->count; i++) {
        const char *name = candidates->at[i]->name;
        if (!(candidates->at[i]->flags & TUTTI_TRANSPORT_GPU) == on_gpu)
            continue;
        if (!is_allowed(opening, name))
            report_left_out(opening, name);
        else if (!needs_net(opening))
            report_state(opening, name, "not needed");
        else
            TRY(open_net(opening, candidates->at[i], is_hierarchical));
    }
done:
    return status;
}

/* Collective over all ranks, though only some nodes may have put a backup off. */
static tutti_status settle_backup(struct opening *opening) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const tutti_comm *comm = opening->comm;
    if (needs_net(opening))
        return oob_vote(opening->oob,
                        opening->put_off ? open_direct(opening, opening->put_off) : TUTTI_OK);
    if (!opening->put_off)
        return TUTTI_OK;
    report_state(opening, opening->put_off->name, "not needed");
    if (comm->layout.local_rank == 0 && !atomic_flag_test_and_set(&warned))
        log_line(LOG_WARN, "transport %s carries the calls between GPUs that have NVLink%s",
                 comm->routes.net->transport->name, opening->reasons.data);
    return TUTTI_OK;
}

static tutti_status open_first_net(struct opening *opening) {
    tutti_status status = TUTTI_OK;
    struct routes *routes = &opening->comm->routes;
    struct transport_list candidates = candidates_of(opening);
    if (needs_net(opening))
        TRY(compare_candidates(opening, &candidates));
    if (opening->on_gpu) {
        TRY(try_candidates(opening, &candidates, true));
        TRY(settle_backup(opening));
    }
    TRY(try_candidates(opening, &candidates, false));
    bool has_mpi = routes->attached && strcasecmp(routes->attached->name, MPI_NAME) == 0;
    if (!has_mpi && is_listed(opening->list, MPI_NAME))
        report_unavailable(opening, MPI_NAME, WITHOUT_MPI);
    else if (!has_mpi)
        report_state(opening, MPI_NAME, "unavailable: " WITHOUT_MPI);
    if (needs_net(opening))
        return refuse(opening);
done:
    return status;
}

static tutti_status allocate_peers_used(struct routes *routes, int ranks) {
    routes->peers_used = calloc((size_t)ranks, sizeof *routes->peers_used);
    return routes->peers_used ? TUTTI_OK : error_from_errno("allocate a route");
}

tutti_status routes_open(tutti_comm *comm) {
    struct oob *oob = &comm->oob;
    tutti_status status;
    char report[REPORT_SIZE], reasons[ERROR_TEXT_SIZE];
    struct routes *routes = &comm->routes;
    struct opening opening = {.comm = comm,
                              .oob = oob,
                              .services = {.rank = comm->layout.local_rank,
                                           .size = comm->layout.local_size,
                                           .has_transfers = comm->layout.nodes == 1 ||
                                                            comm->device->ordinal == TUTTI_HOST,
                                           .settings = &comm->tuned.settings,
                                           .device = comm->device,
                                           .abort_page = comm->abort_page,
                                           .oob = oob,
                                           .progress_hook = &routes->progress_hook,
                                           .peers = &comm->monitor.peers},
                              .list = comm->tuned.settings.transports,
                              .on_gpu = comm->device->ordinal != TUTTI_HOST,
                              .report = text_over(report, sizeof report),
                              .reasons = text_over(reasons, sizeof reasons)};
    /* A transport that declines is no failure of the caller's. */
    struct error earlier = error_save();
    routes->device = comm->device;
    TRY(oob_vote(oob, open_directs(&opening)));
    TRY(open_first_net(&opening));
    if (routes->net && routes->net->is_queued)
        TRY(oob_vote(oob, allocate_peers_used(routes, comm->size)));
    routes->report = strdup(report);
    error_restore(&earlier);
done:
    return status;
}

void routes_stop(const struct routes *routes) {
    if (routes->net)
        net_stop(routes->net);
}

void routes_close(struct routes *routes) {
    if (routes->net)
        net_close(routes->net);
    if (routes->local)
        routes->local->ops->close(routes->local);
    for (int i = routes->count; i-- > 0;)
        routes->open[i].transport->close(routes->open[i].state);
    free(routes->report);
    free(routes->peers_used);
    *routes = (struct routes){.attached = routes->attached};
}
