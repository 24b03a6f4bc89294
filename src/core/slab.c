/* Shared slabs. */
#include "core/slab.h"

#include <unistd.h>

#include "base/numbers.h"

static char *part_of(const struct slab *slab, int rank) {
    return slab->base + (size_t)rank * slab->stride;
}

/* Different GPUs may differ in granularity; each is a power of two. */
static tutti_status agree_on_stride(struct hub *hub, const struct device *device, size_t bytes,
                                    size_t *stride) {
    size_t granularities[TUTTI_MAX_NODE_RANKS];
    tutti_status status = hub_allgather(hub, &device->granularity, granularities, sizeof(size_t));
    for (int rank = 0; rank < hub->size && status == TUTTI_OK; rank++)
        bytes = round_up(bytes, granularities[rank]);
    *stride = bytes;
    return status;
}

static tutti_status create_own_part(struct slab *slab, struct device *device, int rank,
                                    int *descriptor) {
    tutti_status status;
    void *base;
    TRY(device->ops->reserve(device, slab->stride * (size_t)slab->parts, &base));
    slab->base = base;
    TRY(device->ops->create(device, part_of(slab, rank), slab->stride, descriptor));
    slab->mapped = UINT64_C(1) << rank;
done:
    return status;
}

/* One owner at a time, so a rank never holds more than one peer's descriptor. A rank that fails to
   map goes on taking part, and says so in the vote. */
static tutti_status map_peer_parts(struct slab *slab, struct hub *hub, struct device *device,
                                   int own_descriptor) {
    tutti_status status, mapping = TUTTI_OK;
    for (int owner = 0; owner < hub->size; owner++) {
        int descriptor = own_descriptor;
        TRY(hub_share(hub, owner, &descriptor));
        if (owner == hub->rank)
            continue;
        if (mapping == TUTTI_OK)
            mapping = device->ops->attach(device, part_of(slab, owner), slab->stride, descriptor);
        if (mapping == TUTTI_OK)
            slab->mapped |= UINT64_C(1) << owner;
        close(descriptor);
    }
    TRY(hub_vote(hub, mapping));
done:
    return status;
}

static tutti_status open_private(struct slab *slab, struct device *device) {
    void *memory;
    tutti_status status = device->ops->private_take(device, &memory);
    if (status == TUTTI_OK)
        *slab = (struct slab){.base = memory, .stride = PRIVATE_BYTES, .is_private = true};
    return status;
}

tutti_status slab_open(struct slab *slab, struct hub *hub, struct device *device, size_t bytes) {
    tutti_status status;
    int descriptor = -1;
    *slab = (struct slab){.parts = hub->size};
    if (hub->size == 1 && bytes <= PRIVATE_BYTES)
        return open_private(slab, device);
    TRY(agree_on_stride(hub, device, bytes, &slab->stride));
    TRY(hub_vote(hub, create_own_part(slab, device, hub->rank, &descriptor)));
    TRY(map_peer_parts(slab, hub, device, descriptor));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (status != TUTTI_OK)
        slab_close(slab, device);
    return status;
}

void slab_close(struct slab *slab, struct device *device) {
    if (!slab->base)
        return;
    for (int rank = 0; rank < slab->parts; rank++)
        if (slab->mapped >> rank & 1)
            device->ops->detach(device, part_of(slab, rank), slab->stride);
    if (slab->is_private)
        device->ops->private_return(device, slab->base);
    else
        device->ops->unreserve(device, slab->base, slab->stride * (size_t)slab->parts);
    *slab = (struct slab){0};
}
