/* Connects a communicator's ranks, in steps that each end in a vote, and disconnects one. */
#include "core/comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "core/memory/heap.h"
#include "core/observe/observer.h"
#include "core/request/request.h"

static tutti_status open_device(tutti_comm *comm, int ordinal, struct device_scope *scope,
                                bool *entered) {
    tutti_status status;
    void *page;
    TRY(device_open_own(ordinal, comm->layout.local_rank, &comm->device));
    comm->device->sharers = comm->creation.sharers;
    TRY(comm->device->ops->enter(comm->device, true, scope));
    *entered = true;
    TRY(comm->device->ops->block_alloc(comm->device, BLOCK_HOST_PAGE, &page));
    comm->abort_page = page;
    comm->device->aborted = &comm->abort_page->aborted;
    comm->abort_page->hold_ns = (uint64_t)(comm->settings.hold_ms * MILLISECOND);
    comm->abort_page->holds = comm->settings.hold_ms > 0 ? HOLD_FOR_CALLER : 0;
done:
    return status;
}

static tutti_status meet_members(tutti_comm *comm, struct world *world) {
    tutti_status status;
    struct member mine;
    memset(&mine, 0, sizeof mine);
    mine.ledger_key = comm->observer.key;
    mine.pid = getpid();
    mine.gpu = comm->device->identity;
    mine.on_gpu = comm->device->ordinal != TUTTI_HOST;
    memcpy(mine.device, comm->device->name, sizeof mine.device);
    gethostname(mine.host, sizeof mine.host - 1);
    TRY(world_allgather(world, &mine, comm->members, sizeof mine));
    for (int rank = 1; rank < comm->size; rank++)
        if (comm->members[rank].on_gpu != comm->members[0].on_gpu)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "rank 0 asked for %s but rank %d for %s; a communicator serves one kind of "
                        "memory",
                        comm->members[0].device, rank, comm->members[rank].device);
done:
    return status;
}

/* The verdict is this rank's own, for a vote. */
static tutti_status agree_on_settings(tutti_comm *comm, struct world *world) {
    tutti_status status, chosen = tuning_choose(comm);
    struct settings first[] = {comm->settings, comm->tuned.settings};
    TRY(world_broadcast(world, 0, first, sizeof first));
    TRY(chosen);
    TRY(settings_compare(&first[0], 0, &comm->settings, comm->rank));
    TRY(tuning_compare(comm, &first[1]));
done:
    return status;
}

static tutti_status connect_ranks(tutti_comm *comm, struct world *world) {
    tutti_status status;
    struct device_scope scope;
    bool entered = false;
    TRY(world_vote(world, open_device(comm, comm->creation.device, &scope, &entered)));
    TRY(meet_members(comm, world));
    TRY(stations_gather(comm, world));
    status = agree_on_settings(comm, world);
    if (status == TUTTI_OK)
        status = observer_start(comm);
    TRY(world_vote(world, status == TUTTI_OK
                              ? monitor_start(&comm->monitor, comm->abort_page, comm->members)
                              : status));
    TRY(tuning_explain(comm, routes_open(comm, world)));
done:
    if (entered)
        comm->device->ops->leave(comm->device, &scope);
    return status;
}

tutti_status comm_muster(tutti_comm *comm, struct approach *approach, struct hub *hub) {
    struct creation *creation = &comm->creation;
    struct muster muster = {comm->rank, comm->size,    &creation->id, &comm->settings,
                            approach,   &comm->layout, hub,           &comm->monitor.relay.tree};
    hub->error_rank = creation->parent ? creation->parent->rank : comm->rank;
    observer_open(comm);
    if (creation->bootstrap)
        return muster_by_bootstrap(&muster, creation->bootstrap);
    return comm->layout.size > 0 ? muster_as_laid_out(&muster) : muster_by_id(&muster);
}

static tutti_status own_verdict(tutti_comm *comm) {
    if (comm->creation.verdict != TUTTI_OK)
        return FAIL(comm->creation.verdict, "%s", comm->creation.reason);
    comm->members = calloc((size_t)comm->size, sizeof *comm->members);
    return comm->members ? TUTTI_OK : error_from_errno("allocate the list of ranks");
}

/* For a failure that the other nodes may not have had from a vote. */
static void tell_other_nodes(struct monitor *monitor, tutti_status status) {
    if (monitor->relay.on_duty)
        board_post_failure(monitor->board, status, tutti_last_error());
    else if (!monitor->relay.board || atomic_load(&monitor->board->on_duty) == 0)
        tree_refuse(&monitor->relay.tree, status);
}

tutti_status comm_connect_mustered(tutti_comm *comm, const struct hub *hub, tutti_status status) {
    struct monitor *monitor = &comm->monitor;
    struct world world = {&comm->layout, *hub, &monitor->relay, SUBJECT_SET_UP,
                          comm->creation.bootstrap};
    if (status != TUTTI_OK)
        goto done;
    status = monitor_open(monitor, &comm->layout, &world.hub, &comm->settings);
    if (status != TUTTI_OK && !comm_is_unlinked(comm))
        goto done;
    TRY(world_vote(&world, status == TUTTI_OK ? own_verdict(comm) : status));
    TRY(connect_ranks(comm, &world));
    log_line(LOG_INFO, "rank %d of %d is ready on %s", comm->rank, comm->size, comm->device->name);
done:
    if (status_is_shortage(status) && world.hub.failure == TUTTI_OK && world.hub.size > 0)
        hub_break(&world.hub, status);
    if (status != TUTTI_OK)
        tell_other_nodes(monitor, status);
    hub_close(&world.hub);
    return status;
}

tutti_status comm_connect(tutti_comm *comm, struct approach *approach, struct interrupt interrupt) {
    struct hub hub = {.timeout_ms = comm->settings.timeout_ms, .interrupt = interrupt};
    tutti_status status = comm_muster(comm, approach, &hub);
    /* If the peers never came, this rank's own refusal says more. */
    if (status != TUTTI_OK && comm->creation.verdict != TUTTI_OK)
        status = own_verdict(comm);
    return comm_connect_mustered(comm, &hub, status);
}

void comm_drain(tutti_comm *comm) {
    struct device *device = comm->device;
    for (int64_t start = clock_now(); device->ops->queue_poll(device) == TUTTI_IN_PROGRESS;)
        clock_back_off(start);
}

void comm_disconnect(tutti_comm *comm) {
    struct device *device = comm->device;
    struct device_scope scope;
    if (!device) {
        monitor_stop(&comm->monitor);
        observer_close(comm);
        return;
    }
    bool entered = device->ops->enter(device, true, &scope) == TUTTI_OK;
    requests_close(atomic_exchange(&comm->requests, NULL));
    if (comm->abort_page)
        comm_release_streams(comm);
    comm_drain(comm);
    monitor_stop(&comm->monitor);
    observer_close(comm);
    heap_abandon(comm->heap);
    routes_close(&comm->routes);
    if (comm->abort_page)
        device->ops->block_free(device, BLOCK_HOST_PAGE, comm->abort_page);
    if (entered)
        device->ops->leave(device, &scope);
    device->ops->close(device);
    comm->device = NULL;
}
