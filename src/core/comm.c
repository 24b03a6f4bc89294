/* A communicator's life: creation, in which every step ends in a vote, and destruction. */
#include "core/comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

static tutti_status open_device(tutti_comm *comm, int ordinal, struct device_scope *scope,
                                bool *entered) {
    tutti_status status;
    void *page;
    TRY(ordinal == TUTTI_HOST ? host_device_open(&comm->device)
                              : cuda_device_open(ordinal, comm->rank, &comm->device));
    TRY(comm->device->ops->enter(comm->device, true, scope));
    *entered = true;
    TRY(comm->device->ops->page_take(comm->device, &page));
    comm->watch = page;
done:
    return status;
}

static tutti_status meet_members(tutti_comm *comm, struct hub *hub) {
    tutti_status status;
    struct member mine;
    memset(&mine, 0, sizeof mine);
    mine.pid = getpid();
    mine.on_gpu = comm->device->ordinal != TUTTI_HOST;
    memcpy(mine.device, comm->device->name, sizeof mine.device);
    TRY(hub_allgather(hub, &mine, comm->members, sizeof mine));
    for (int rank = 1; rank < comm->size; rank++)
        if (comm->members[rank].on_gpu != comm->members[0].on_gpu)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "rank 0 asked for %s but rank %d for %s; a communicator serves one kind of "
                        "memory",
                        comm->members[0].device, rank, comm->members[rank].device);
done:
    return status;
}

static tutti_status compare_settings(const tutti_comm *comm, struct hub *hub) {
    struct settings all[TUTTI_MAX_NODE_RANKS];
    tutti_status status = hub_allgather(hub, &comm->settings, all, sizeof all[0]);
    for (int rank = 1; rank < comm->size && status == TUTTI_OK; rank++)
        status = settings_compare(&all[0], 0, &all[rank], rank);
    return status;
}

static tutti_status connect_ranks(tutti_comm *comm, struct hub *hub, int ordinal) {
    tutti_status status;
    struct device_scope scope;
    bool entered = false;
    TRY(hub_vote(hub, open_device(comm, ordinal, &scope, &entered)));
    TRY(meet_members(comm, hub));
    TRY(compare_settings(comm, hub));
    TRY(monitor_start(&comm->monitor, hub, &comm->settings, comm->watch));
    TRY(routes_open(&comm->routes, &(struct services){comm->rank, comm->size, &comm->settings,
                                                      comm->device, comm->watch, hub}));
done:
    if (entered)
        comm->device->ops->leave(comm->device, &scope);
    return status;
}

static tutti_status verdict_of(const struct comm_request *request) {
    return request->verdict == TUTTI_OK ? TUTTI_OK : FAIL(request->verdict, "%s", request->reason);
}

static tutti_status join(struct hub *hub, const struct comm_request *request) {
    tutti_status status =
        hub_join(hub, &request->id, request->rank, request->size, request->settings.timeout_ms);
    if (status == TUTTI_OK)
        return hub_vote(hub, verdict_of(request));
    return request->verdict == TUTTI_OK ? status : verdict_of(request);
}

tutti_status comm_create(const struct comm_request *request, tutti_comm **created) {
    struct hub hub;
    tutti_comm *comm = NULL;
    tutti_status status = join(&hub, request);
    if (status != TUTTI_OK)
        goto done;
    comm = calloc(1, sizeof *comm + (size_t)request->size * sizeof comm->members[0]);
    if (!comm) {
        status = hub_break(&hub, error_from_errno("allocate a communicator"));
        goto done;
    }
    comm->rank = request->rank;
    comm->size = request->size;
    comm->settings = request->settings;
    TRY(connect_ranks(comm, &hub, request->device));
    log_line(LOG_INFO, "rank %d of %d is ready on %s", comm->rank, comm->size, comm->device->name);
    *created = comm;
done:
    hub_close(&hub);
    if (status != TUTTI_OK && comm)
        comm_destroy(comm);
    return status;
}

/* Even after a failure, queued kernels must end before their memory goes. */
static void drain(struct device *device) {
    for (int64_t start = clock_now(); device->ops->queue_poll(device) == TUTTI_IN_PROGRESS;)
        clock_back_off(start);
}

void comm_destroy(tutti_comm *comm) {
    /* Callers tidy up before they print the error that made them. */
    char last_error[ERROR_TEXT_SIZE];
    snprintf(last_error, sizeof last_error, "%s", tutti_last_error());
    struct device *device = comm->device;
    if (device) {
        struct device_scope scope;
        bool entered = device->ops->enter(device, true, &scope) == TUTTI_OK;
        drain(device);
        monitor_stop(&comm->monitor);
        routes_close(&comm->routes);
        if (comm->watch)
            device->ops->page_return(device, comm->watch);
        if (entered)
            device->ops->leave(device, &scope);
        device->ops->close(device);
    }
    free(comm);
    tutti_private_error("%s", last_error);
}
