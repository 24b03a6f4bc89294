/* Connects a communicator's ranks, in steps that each end in a vote, and disconnects one. */
#include "core/comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/process.h"
#include "control/oob/links.h"
#include "control/shrink/node_agree.h"
#include "core/memory/heap.h"
#include "core/memory/vote.h"
#include "core/observe/observer.h"
#include "core/request/request.h"

static tutti_status open_device(tutti_comm *comm, struct device_scope *scope, bool *entered) {
    tutti_status status;
    void *page;
    TRY(error_raise(&comm->creation.error));
    if (comm->creation.device != TUTTI_HOST && comm->layout.max_local_size > TUTTI_MAX_GPU_RANKS)
        return FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "a node has %d ranks; the limit is %d ranks per node on GPUs, and %d on host memory",
            comm->layout.max_local_size, TUTTI_MAX_GPU_RANKS, TUTTI_MAX_NODE_RANKS);
    if (!(comm->members = calloc((size_t)comm->size, sizeof *comm->members)))
        return error_from_errno("allocate the list of ranks");
    TRY(device_open_own(comm->creation.device, comm->layout.local_rank, &comm->device));
    comm->device->sharers = comm->creation.sharers;
    TRY(comm->device->ops->enter(comm->device, true, scope));
    *entered = true;
    TRY(comm->device->ops->block_alloc(comm->device, BLOCK_HOST_PAGE, &page));
    comm->abort_page = page;
    comm->device->aborted = &comm->abort_page->aborted;
    comm->abort_page->hold_ns = (uint64_t)(comm->settings.hold_ms * MILLISECOND);
    comm->abort_page->holds = comm->settings.hold_ms > 0 ? HOLD_FOR_CALLER : 0;
    if (comm->layout.local_size > TUTTI_MAX_GPU_RANKS &&
        !(comm->abort_page->more = calloc(1, sizeof *comm->abort_page->more)))
        return error_from_errno("allocate the list of ranks");
done:
    return status;
}

static tutti_status gather_members(tutti_comm *comm) {
    tutti_status status;
    struct member mine;
    memset(&mine, 0, sizeof mine);
    mine.status_key = comm->observer.key;
    mine.pid = getpid();
    mine.root_rank = comm->observer.summary.root_rank;
    mine.grows = comm->creation.grows;
    const struct peers *parent = mine.grows ? &comm->creation.parent->monitor.peers : NULL;
    if (parent && parent->nodes)
        mine.original_node = parent->nodes[parent->layout->node].original_node;
    mine.process = process_token();
    mine.gpu = comm->device->identity;
    mine.on_gpu = comm->device->ordinal != TUTTI_HOST;
    memcpy(mine.device, comm->device->name, sizeof mine.device);
    gethostname(mine.host, sizeof mine.host - 1);
    TRY(oob_allgather(&comm->oob, OOB_ALL, &mine, comm->members, sizeof mine));
    for (int rank = 1; rank < comm->size; rank++)
        if (comm->members[rank].on_gpu != comm->members[0].on_gpu)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "rank 0 asked for %s but rank %d for %s; a communicator serves one kind of "
                        "memory",
                        comm->members[0].device, rank, comm->members[rank].device);
done:
    return status;
}

/* The result is this rank's own, for a vote. */
static tutti_status agree_on_settings(tutti_comm *comm) {
    tutti_status status, chosen = tuning_choose(comm);
    struct settings first[] = {comm->settings, comm->tuned.settings};
    TRY(oob_broadcast(&comm->oob, OOB_ALL, 0, first, sizeof first));
    TRY(chosen);
    TRY(settings_compare(&first[0], 0, &comm->settings, comm->rank));
    TRY(tuning_compare(comm, &first[1]));
done:
    return status;
}

static void open_monitor(void *context) {
    tutti_comm *comm = context;
    oob_init(&comm->oob, &comm->monitor.peers, 0);
    monitor_open(&comm->monitor, &comm->settings);
}

tutti_status comm_attach(tutti_comm *comm) {
    observer_open(comm);
    comm->monitor.peers.extra_bytes = control_bytes;
    struct bootstrap bootstrap = {comm->rank,           comm->size,      comm->creation.bootstrap,
                                  &comm->creation.id,   &comm->settings, &comm->layout,
                                  &comm->monitor.peers, open_monitor,    comm};
    tutti_status status = bootstrap_job(&bootstrap, &comm->oob);
    /* If the peers never came, this rank's own refusal says more. */
    return status != TUTTI_OK && comm->creation.error.status != TUTTI_OK
               ? error_raise(&comm->creation.error)
               : status;
}

tutti_status comm_lay_out_child(tutti_comm *child, const int *ranks, int size) {
    const tutti_comm *parent = child->creation.parent;
    tutti_status status = layout_of_child(&child->layout, &parent->layout, ranks, size);
    if (status != TUTTI_OK)
        return status;
    child->rank = child->layout.rank;
    child->size = size;
    observer_open(child);
    return peers_inherit(&child->monitor.peers, &parent->monitor.peers, &child->layout, ranks);
}

tutti_status comm_attach_child(tutti_comm *child, const int *ranks, uint64_t subject,
                               struct deadline deadline) {
    struct peers *parent = &child->creation.parent->monitor.peers, *peers = &child->monitor.peers;
    const struct layout *layout = &child->layout;
    int descriptor = -1;
    tutti_status status = layout->local_rank > 0
                              ? process_take_descriptor(&parent->handler, subject, &descriptor)
                              : TUTTI_OK;
    if (status == TUTTI_OK)
        status = peers_attach(peers, layout, &child->creation.id, &descriptor);
    if (status == TUTTI_OK)
        open_monitor(child);
    for (int local = 1; layout->local_rank == 0 && local < layout->local_size && status == TUTTI_OK;
         local++)
        status = peers_send_descriptor(parent, ranks[layout_global_rank(layout, local)], subject,
                                       descriptor, deadline);
    descriptor_close(&descriptor);
    return status;
}

tutti_status comm_connect(tutti_comm *comm, tutti_status status) {
    struct oob *oob = &comm->oob;
    struct device_scope scope;
    bool entered = false;
    TRY(status);
    TRY(oob_vote(oob, open_device(comm, &scope, &entered)));
    links_start_repairs(&comm->monitor.peers);
    TRY(gather_members(comm));
    if ((status = agree_on_settings(comm)) == TUTTI_OK &&
        (status = observer_start(comm)) == TUTTI_OK)
        status = monitor_start(&comm->monitor, comm->abort_page, comm->members, &observer_hooks);
    TRY(oob_vote(oob, status));
    TRY(tuning_explain(comm, routes_open(comm)));
    oob->error_rank = comm->rank;
    if (oob->bootstrap.allgather)
        allocation_use_data_path(comm);
    log_line(LOG_INFO, "rank %d of %d is ready on %s", comm->rank, comm->size, comm->device->name);
done:
    if (entered)
        comm->device->ops->leave(comm->device, &scope);
    /* Not every failure has reached the others by a vote. */
    return comm_give_up(comm, status);
}

tutti_status comm_give_up(tutti_comm *comm, tutti_status status) {
    const struct oob *oob = &comm->oob;
    if (status != TUTTI_OK && oob->peers)
        peers_fail(oob->peers, error_to_send(oob->error_rank, status), (struct blame){0});
    return status;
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
        monitor_close(&comm->monitor);
        observer_close(comm);
        return;
    }
    bool entered = device->ops->enter(device, true, &scope) == TUTTI_OK;
    requests_close(atomic_exchange(&comm->requests, NULL));
    if (comm->abort_page)
        comm_release_streams(comm);
    comm_drain(comm);
    routes_stop(&comm->routes);
    monitor_close(&comm->monitor);
    observer_close(comm);
    heap_abandon(comm->heap);
    routes_close(&comm->routes);
    if (comm->abort_page) {
        free(comm->abort_page->more);
        device->ops->block_free(device, BLOCK_HOST_PAGE, comm->abort_page);
    }
    if (entered)
        device->ops->leave(device, &scope);
    device->ops->close(device);
    comm->device = NULL;
}
