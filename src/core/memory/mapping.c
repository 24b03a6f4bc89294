/* Maps the ranks' memory into each other's address spaces. */
#include "core/memory/mapping.h"

#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/process.h"
#include "core/comm.h"

/* Its tables follow it. */
struct mapping *mapping_new(int ranks) {
    struct mapping *mapping =
        calloc(1, sizeof *mapping + (size_t)ranks * (2 * sizeof(void *) + sizeof(size_t)));
    if (!mapping)
        return NULL;
    mapping->ranks = ranks;
    mapping->opened = (void **)(mapping + 1);
    mapping->region.parts = (char **)(mapping->opened + ranks);
    mapping->region.bytes = (size_t *)(mapping->region.parts + ranks);
    return mapping;
}

struct rank_device {
    uint64_t process;
    int64_t ordinal;
};

/* Libraries that take a table of per-rank pointers use each from all of the process's devices. */
static tutti_status grant_to_local_devices(struct oob *oob, struct device *device, char *part,
                                           size_t bytes) {
    struct rank_device mine = {process_token(), device->ordinal}, all[TUTTI_MAX_GPU_RANKS];
    tutti_status status = oob_node_allgather(oob, &mine, all, sizeof mine);
    for (int rank = 0; rank < oob->local_size && status == TUTTI_OK; rank++)
        if (part && all[rank].process == mine.process && all[rank].ordinal != mine.ordinal)
            device->ops->grant(device, part, bytes, (int)all[rank].ordinal);
    return status;
}

tutti_status mapping_allocate(tutti_comm *comm, size_t bytes, struct mapping *mapping) {
    tutti_status status;
    struct oob *oob = &comm->oob;
    struct region *region = &mapping->region;
    struct slab *slab = &mapping->slab;
    int own = comm->layout.local_rank;
    region->owned = true;
    region->slab = slab;
    descriptors_reserve_standard();
    TRY(slab_open_parts(slab, oob, comm->device, bytes, routes_reach_memory(&comm->routes),
                        region));
    if (comm->device->ordinal != TUTTI_HOST)
        TRY(grant_to_local_devices(oob, comm->device, region->parts[own], region->bytes[own]));
    TRY(routes_map(&comm->routes, oob, region));
done:
    return status;
}

/* What a rank tells its peers of the memory that it registers. */
struct mem_export {
    uint64_t process;
    void *address;
    size_t bytes;
    uint64_t is_exported;
    struct ipc_handle handle;
};

_Static_assert(sizeof(struct mem_export) <= OOB_MAX_NOTE_BYTES, "it must fit in a vote");

static tutti_status map_peer(struct device *device, const struct mem_export *export, int rank,
                             struct mapping *mapping) {
    tutti_status status;
    void *address = export->address;
    if (export->process == process_token()) {
        /* Peer access is a setting of the caller's contexts, so it is used only where it is on. */
        TRY(device->ops->resolve(device, &address, export->bytes, "a peer's memory", NULL,
                                 &(struct known_memory){0}));
    } else if (export->is_exported) {
        TRY(device->ops->ipc_open(device, &export->handle, &mapping->opened[rank]));
        address = (char *)mapping->opened[rank] + export->handle.offset;
    } else {
        return FAIL(TUTTI_ERR_UNSUPPORTED, "a peer's memory cannot be shared between processes");
    }
    mapping->region.parts[rank] = address;
    mapping->region.bytes[rank] = export->bytes;
done:
    return status;
}

static bool map_all(tutti_comm *comm, const char *what, const struct mem_export *exports,
                    struct mapping *mapping) {
    for (int rank = 0; rank < comm->layout.local_size; rank++)
        if (exports[rank].bytes > 0 &&
            map_peer(comm->device, &exports[rank], rank, mapping) != TUTTI_OK) {
            log_line(LOG_INFO, "%s on rank %d: calls on this memory will be staged, since %s", what,
                     comm->rank, tutti_last_error());
            return false;
        }
    return true;
}

tutti_status mapping_register(tutti_comm *comm, const char *what, void *address, size_t bytes,
                              struct mapping *mapping) {
    tutti_status status;
    struct mem_export mine, exports[TUTTI_MAX_NODE_RANKS];
    bool mapped[TUTTI_MAX_NODE_RANKS];
    if (!routes_reach_memory(&comm->routes))
        return TUTTI_OK;
    memset(&mine, 0, sizeof mine);
    mine.process = process_token();
    mine.address = address;
    mine.bytes = bytes;
    mine.is_exported =
        bytes > 0 && comm->device->ops->ipc_export(comm->device, address, &mine.handle);
    TRY(oob_agree(&comm->oob, OOB_NODE, TUTTI_OK, what, &mine, exports, sizeof mine));
    bool shared = map_all(comm, what, exports, mapping);
    TRY(oob_agree(&comm->oob, OOB_NODE, TUTTI_OK, what, &shared, mapped, sizeof shared));
    if (memchr(mapped, false, (size_t)comm->layout.local_size))
        mapping_close(mapping, comm->device);
done:
    return status;
}

void mapping_close(struct mapping *mapping, struct device *device) {
    slab_close(&mapping->slab, device);
    for (int rank = 0; rank < mapping->ranks; rank++) {
        if (mapping->opened[rank])
            device->ops->ipc_close(device, mapping->opened[rank]);
        mapping->opened[rank] = mapping->region.parts[rank] = NULL;
        mapping->region.bytes[rank] = 0;
    }
}
