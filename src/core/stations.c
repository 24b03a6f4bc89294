/* Tells every rank where each node is, which shrinks and detours need. */
#include <stdlib.h>
#include <string.h>

#include "core/comm.h"

tutti_status stations_gather(tutti_comm *comm, struct world *world) {
    const struct layout *layout = &comm->layout;
    struct station own;
    tutti_status status = TUTTI_OK;
    if (comm->monitor.relay.tree.links == 0)
        return TUTTI_OK;
    memset(&own, 0, sizeof own);
    own.seniority = comm->creation.seniority ? comm->creation.seniority : 1 + layout->node;
    if (layout->local_rank == 0)
        status = addresses_find(comm->settings.interfaces, &own.addresses);
    if (status != TUTTI_OK)
        return world_break(world, status);
    struct station *all = calloc((size_t)comm->size, sizeof *all);
    comm->stations = calloc((size_t)layout->nodes, sizeof *comm->stations);
    if (!all || !comm->stations)
        TRY(world_break(world, error_from_errno("allocate the nodes' addresses")));
    TRY(world_allgather(world, &own, all, sizeof own));
    for (int node = 0; all && comm->stations && node < layout->nodes; node++)
        comm->stations[node] = all[layout_ranks(layout, node)[0]];
    if (tree_may_need_detours(layout)) {
        comm->monitor.relay.id = &comm->creation.id;
        atomic_store(&comm->monitor.relay.stations, comm->stations);
    }
done:
    free(all);
    return status;
}
