/* Gives composed calls their scratch, and runs their recipes. */
#include "core/composed.h"

#include "base/numbers.h"
#include "core/comm.h"

/* On a GPU, 32 Mi elements in 8-bit blocks: long enough for copy engines and for a network. */
#define GPU_AREA_BYTES (33 * MIB)
#define HOST_AREA_BYTES (2 * MIB)

static void (*const recipes[COLLECTIVE_COUNT])(struct composition *) = {
    [ALLREDUCE_MIXED] = mixed_compose, [REDUCE_SCATTER_MIXED] = mixed_compose,
    [ALLGATHER_MIXED] = mixed_compose, [DISPATCH] = routed_compose,
    [COMBINE] = routed_compose,        [ALLTOALLV_DEVICE] = routed_compose,
};

/* A profile's chunk size was fitted to other calls, so only the user's counts. */
static size_t area_bytes_of(const tutti_comm *comm) {
    size_t usual = comm->device->ordinal == TUTTI_HOST ? HOST_AREA_BYTES : GPU_AREA_BYTES;
    return max_size(round_up(setting_or(comm->settings.chunk_size, usual), COMPOSER_ALIGNMENT),
                    512 * (size_t)comm->size);
}

static const struct route *find_mover(const struct routes *routes) {
    for (const struct route *route = routes->open;
         !routes->net && route < routes->open + routes->count; route++)
        if (route->transport->moves_routed && route->transport->moves_routed(route->state))
            return route;
    return NULL;
}

static tutti_status open_composer(tutti_comm *comm) {
    struct routes *routes = &comm->routes;
    struct device *device = comm->device;
    struct device_scope scope;
    size_t area_bytes = area_bytes_of(comm);
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status != TUTTI_OK)
        return status;
    TRY(routes->local->ops->add_scratch(routes->local, COMPOSER_AREAS * area_bytes +
                                                           routed_table_bytes(comm->size)));
    routes->composer = (struct composer){
        routes->local,      comm->rank,      comm->size, area_bytes, device->ordinal == TUTTI_HOST,
        find_mover(routes), comm->abort_page};
done:
    device->ops->leave(device, &scope);
    return status;
}

tutti_status composed_open(tutti_comm *comm) {
    tutti_status status = comm->routes.composer.local ? TUTTI_OK : comm_status(comm);
    if (status == TUTTI_OK && !comm->routes.composer.local)
        status = open_composer(comm);
    return tutti_status_is_fatal(status) ? monitor_fail(&comm->monitor, status) : status;
}

tutti_status composed_prepare(tutti_comm *comm, struct call *call) {
    tutti_status status = composed_open(comm);
    if (status != TUTTI_OK)
        return status;
    struct composition dry = {&comm->routes.composer, .call = call};
    recipes[call->signature.kind](&dry);
    call->composer = dry.composer;
    call->later_phases = dry.phases - 1;
    return TUTTI_OK;
}

tutti_status composed_run(const struct call *call, tutti_stream stream, phase_runner *run,
                          void *context) {
    struct composition composition = {call->composer, call, stream, run, .context = context};
    recipes[call->signature.kind](&composition);
    tutti_status status = composition.status;
    /* Some of the steps may have started, so this cannot be a mere refusal. */
    return status == TUTTI_OK || tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND;
}

tutti_status composed_fetch(tutti_comm *comm, void *to, const void *from, size_t bytes,
                            tutti_stream stream) {
    tutti_status status;
    struct device *device = comm->device;
    struct local *local = comm->routes.composer.local;
    struct device_scope scope;
    TRY(comm_wait(comm));
    TRY(device->ops->enter(device, true, &scope));
    status = device->ops->resolve(device, (void **)&from, bytes, "plan", stream,
                                  &(struct known_memory){0});
    if (status == TUTTI_OK)
        status = local->ops->transfer(local, to, from, bytes);
    device->ops->leave(device, &scope);
done:
    return status;
}

void composed_phase(struct composition *composition, struct call phase) {
    phase.stream = composition->stream;
    phase.hash = composition->call->hash;
    phase.whole = &composition->call->signature;
    phase.continues = composition->phases++ > composition->call->later_phases;
    if (composed_takes_steps(composition))
        composition->status = composition->run(composition->context, &phase);
}

void composed_move(struct composition *composition, collective kind, const void *send, void *recv,
                   size_t bytes) {
    size_t all = bytes * (size_t)composition->composer->ranks;
    composed_phase(composition,
                   (struct call){{kind, TUTTI_U8, .count = bytes},
                                 bytes,
                                 .send = bytes > 0 ? send : NULL,
                                 .recv = bytes > 0 ? recv : NULL,
                                 .send_bytes = collectives[kind].send_shares ? all : bytes,
                                 .recv_bytes = all});
}

void composed_convert(struct composition *composition, const struct convert_args *args) {
    struct local *local = composition->composer->local;
    if (composed_takes_steps(composition) && args->total > 0)
        composition->status = local->ops->convert(local, args, composition->stream);
}
