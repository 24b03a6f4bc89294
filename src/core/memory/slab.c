/* Shared slabs. */
#include "core/memory/slab.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/process.h"
#include "core/memory/shared_va.h"
#include "device/host/memfd.h"

static char *part_of(const struct slab *slab, int rank) {
    return slab->base + (size_t)rank * slab->stride;
}

/* No machine has this much, and the parts' addresses would not fit side by side. */
#define MAX_PART_BYTES ((size_t)1 << 44)

/* Different GPUs may differ in granularity; each is a power of two. */
static tutti_status agree_on_sizes(struct slab *slab, struct oob *oob, const struct device *device,
                                   size_t bytes, size_t *sizes) {
    tutti_status status;
    struct {
        size_t bytes, granularity;
        uint64_t process;
    } mine = {bytes, device->granularity, process_token()}, all[TUTTI_MAX_NODE_RANKS];
    size_t granularity = 1;
    TRY(oob_node_allgather(oob, &mine, all, sizeof mine));
    for (int rank = 0; rank < oob->local_size; rank++) {
        granularity = max_size(granularity, all[rank].granularity);
        slab->has_shared_va = slab->has_shared_va && all[rank].process == mine.process;
    }
    for (int rank = 0; rank < oob->local_size; rank++) {
        if (all[rank].bytes > MAX_PART_BYTES)
            return FAIL(TUTTI_ERR_NO_MEMORY, "no device has the %zu bytes that were asked for",
                        all[rank].bytes);
        sizes[rank] = round_up(all[rank].bytes, granularity);
        slab->stride = max_size(slab->stride, sizes[rank]);
        slab->parts = sizes[rank] > 0 ? rank + 1 : slab->parts;
    }
    slab->reserved_bytes = slab->stride * (size_t)slab->parts;
done:
    return status;
}

static tutti_status create_own_part(struct slab *slab, struct device *device, int rank,
                                    size_t bytes, bool with_view, int *descriptor) {
    tutti_status status = TUTTI_OK;
    void *base = slab->base;
    if (!slab->has_shared_va)
        TRY(device->ops->reserve(device, slab->reserved_bytes, &base));
    slab->base = base;
    if (bytes > 0)
        TRY(device->ops->create(device, part_of(slab, rank), bytes, descriptor));
    slab->mapped[rank] = bytes;
    if (bytes > 0 && with_view && !slab->has_shared_va) {
        TRY(memfd_map_view(*descriptor, bytes, &slab->view));
        slab->view_bytes = bytes;
    }
done:
    return status;
}

/* One owner at a time, so a rank never holds more than one peer's descriptor. A rank that fails to
   map goes on taking part, and says so in the vote. */
static tutti_status map_peer_parts(struct slab *slab, struct oob *oob, struct device *device,
                                   const size_t *sizes, int own_descriptor) {
    tutti_status status, mapping = TUTTI_OK;
    for (int owner = 0; owner < oob->local_size; owner++) {
        int descriptor = own_descriptor;
        if (sizes[owner] == 0)
            continue;
        TRY(oob_node_share_fd(oob, owner, &descriptor));
        if (owner == oob->local_rank)
            continue;
        if (mapping == TUTTI_OK)
            mapping = device->ops->attach(device, part_of(slab, owner), sizes[owner], descriptor);
        if (mapping == TUTTI_OK)
            slab->mapped[owner] = sizes[owner];
        close(descriptor);
    }
    TRY(oob_node_vote(oob, mapping));
done:
    return status;
}

static tutti_status open_private(struct slab *slab, struct device *device) {
    void *memory;
    tutti_status status = device->ops->block_alloc(device, BLOCK_PRIVATE, &memory);
    if (status == TUTTI_OK)
        *slab = (struct slab){.base = memory, .stride = PRIVATE_BYTES, .is_private = true};
    return status;
}

static tutti_status open_parts(struct slab *slab, struct oob *oob, struct device *device,
                               size_t bytes, bool map_peers, bool with_view) {
    tutti_status status;
    int descriptor = -1;
    size_t sizes[TUTTI_MAX_NODE_RANKS] = {0};
    *slab = (struct slab){.has_shared_va = map_peers && device->ordinal == TUTTI_HOST};
    TRY(agree_on_sizes(slab, oob, device, bytes, sizes));
    if (slab->has_shared_va)
        TRY(shared_va_reserve(oob, device, slab->reserved_bytes, &slab->base));
    status = create_own_part(slab, device, oob->local_rank, sizes[oob->local_rank], with_view,
                             &descriptor);
    TRY((slab->has_shared_va ? shared_va_vote : oob_node_vote)(oob, status));
    if (slab->has_shared_va)
        memcpy(slab->mapped, sizes, sizeof sizes);
    else if (map_peers)
        TRY(map_peer_parts(slab, oob, device, sizes, descriptor));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (status != TUTTI_OK)
        slab_close(slab, device);
    return status;
}

/* A page of host memory lies near whoever first touches it. So local rank 0 can create all parts as
   one, and then only one descriptor is passed and mapped. */
static tutti_status open_as_one_part(struct slab *slab, struct oob *oob, struct device *device,
                                     size_t bytes) {
    size_t stride = round_up(bytes, device->granularity);
    tutti_status status =
        open_parts(slab, oob, device, oob->local_rank == 0 ? stride * (size_t)oob->local_size : 0,
                   true, false);
    slab->stride = stride;
    return status;
}

tutti_status slab_open(struct slab *slab, struct oob *oob, struct device *device, size_t bytes) {
    *slab = (struct slab){0};
    if (oob->local_size == 1 && bytes <= PRIVATE_BYTES)
        return open_private(slab, device);
    return device->ordinal == TUTTI_HOST ? open_as_one_part(slab, oob, device, bytes)
                                         : open_parts(slab, oob, device, bytes, true, false);
}

tutti_status slab_open_parts(struct slab *slab, struct oob *oob, struct device *device,
                             size_t bytes, bool map_peers) {
    return open_parts(slab, oob, device, bytes, map_peers,
                      map_peers && device->ordinal == TUTTI_HOST);
}

tutti_status slab_unshare(struct slab *slab, int rank, const char *start, size_t bytes) {
    char *part = part_of(slab, rank), *view = slab->view;
    slab->view = NULL;
    return memfd_unshare(part, view, slab->view_bytes, (size_t)(start - part), bytes);
}

void slab_close(struct slab *slab, struct device *device) {
    if (!slab->base)
        return;
    if (slab->view)
        munmap(slab->view, slab->view_bytes);
    for (int rank = 0; rank < slab->parts && !slab->has_shared_va; rank++)
        if (slab->mapped[rank] > 0)
            device->ops->detach(device, part_of(slab, rank), slab->mapped[rank]);
    if (slab->is_private)
        device->ops->block_free(device, BLOCK_PRIVATE, slab->base);
    else if (slab->has_shared_va)
        shared_va_release(device, slab->base);
    else
        device->ops->unreserve(device, slab->base, slab->reserved_bytes);
    *slab = (struct slab){0};
}
