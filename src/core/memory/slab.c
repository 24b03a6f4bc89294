/* Shared slabs. */
#include "core/memory/slab.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/process.h"
#include "core/memory/shared_va.h"
#include "device/host/memfd.h"

/* No machine has this much, and the parts' addresses would not fit side by side. */
#define MAX_PART_BYTES ((size_t)1 << 44)

struct parts {
    size_t bytes[TUTTI_MAX_NODE_RANKS], total;
    int largest, last; /* the second of those that are not empty */
    bool is_one_process;
};

static char *part_of(const struct slab *slab, int rank) {
    return slab->base + (size_t)rank * slab->stride;
}

/* Different GPUs may differ in granularity; each is a power of two. */
static tutti_status agree_on_sizes(struct oob *oob, const struct device *device, size_t bytes,
                                   struct parts *parts) {
    tutti_status status;
    struct {
        size_t bytes, granularity;
        uint64_t process;
    } mine = {bytes, device->granularity, process_token()}, all[TUTTI_MAX_NODE_RANKS];
    size_t granularity = 1;
    *parts = (struct parts){.is_one_process = true};
    TRY(oob_node_allgather(oob, &mine, all, sizeof mine));
    for (int rank = 0; rank < oob->local_size; rank++) {
        granularity = max_size(granularity, all[rank].granularity);
        parts->is_one_process &= all[rank].process == mine.process;
    }
    for (int rank = 0; rank < oob->local_size; rank++) {
        if (all[rank].bytes > MAX_PART_BYTES)
            return FAIL(TUTTI_ERR_NO_MEMORY, "no device has the %zu bytes that were asked for",
                        all[rank].bytes);
        parts->total += parts->bytes[rank] = round_up(all[rank].bytes, granularity);
        parts->largest = parts->bytes[rank] > parts->bytes[parts->largest] ? rank : parts->largest;
        parts->last = parts->bytes[rank] > 0 ? rank : parts->last;
    }
done:
    return status;
}

static tutti_status reserve(struct slab *slab, struct device *device, size_t bytes) {
    void *base = NULL;
    tutti_status status = device->ops->reserve(device, slab->reserved_bytes = bytes, &base);
    slab->base = base;
    return status;
}

/* A page of host memory lies near whoever first touches it, so one rank can create all parts. That
   is the one which asks for the most, and which a shortage then names. */
static tutti_status map_on_host(struct slab *slab, struct oob *oob, struct device *device,
                                const struct parts *parts, bool with_view, int *descriptor) {
    tutti_status status = TUTTI_OK;
    bool creates = oob->local_rank == parts->largest;
    if ((slab->has_shared_va = parts->is_one_process))
        TRY(shared_va_reserve(oob, device, parts->total, &slab->base));
    else
        status = reserve(slab, device, parts->total);
    if (status == TUTTI_OK && creates)
        status = device->ops->create(device, slab->base, parts->total, descriptor);
    if (slab->has_shared_va)
        return shared_va_vote(oob, status);
    TRY(oob_node_vote(oob, status));
    TRY(oob_node_share_fd(oob, parts->largest, descriptor));
    if (!creates)
        status = device->ops->attach(device, slab->base, parts->total, *descriptor);
    if (status == TUTTI_OK && with_view)
        status = memfd_map_view(*descriptor, parts->total, &slab->view);
    TRY(oob_node_vote(oob, status));
done:
    return status;
}

/* Where the peers do not reach it. */
static tutti_status map_alone(struct slab *slab, struct oob *oob, struct device *device,
                              size_t bytes, int *descriptor) {
    tutti_status status = bytes > 0 ? reserve(slab, device, bytes) : TUTTI_OK;
    if (status == TUTTI_OK && bytes > 0)
        status = device->ops->create(device, slab->base, bytes, descriptor);
    slab->mapped[0] = status == TUTTI_OK ? bytes : 0;
    return oob_node_vote(oob, status);
}

/* One owner at a time, so a rank never holds more than one peer's descriptor. A rank that fails to
   map goes on taking part, and says so in the vote. */
static tutti_status map_on_gpus(struct slab *slab, struct oob *oob, struct device *device,
                                const struct parts *parts, int *own_descriptor) {
    int own = oob->local_rank;
    tutti_status mapping = TUTTI_OK;
    tutti_status status = reserve(slab, device, slab->stride * (size_t)(parts->last + 1));
    if (status == TUTTI_OK && parts->bytes[own] > 0)
        status = device->ops->create(device, part_of(slab, own), parts->bytes[own], own_descriptor);
    slab->mapped[own] = status == TUTTI_OK ? parts->bytes[own] : 0;
    TRY(oob_node_vote(oob, status));
    for (int owner = 0; owner <= parts->last; owner++) {
        int descriptor = *own_descriptor;
        size_t bytes = parts->bytes[owner];
        if (bytes == 0)
            continue;
        TRY(oob_node_share_fd(oob, owner, &descriptor));
        if (owner == own)
            continue;
        if (mapping == TUTTI_OK)
            mapping = device->ops->attach(device, part_of(slab, owner), bytes, descriptor);
        if (mapping == TUTTI_OK)
            slab->mapped[owner] = bytes;
        close(descriptor);
    }
    TRY(oob_node_vote(oob, mapping));
done:
    return status;
}

static void list_parts(const struct slab *slab, const struct parts *parts, bool are_packed,
                       struct region *region) {
    char *next = slab->base;
    for (int rank = 0; rank <= parts->last; rank++) {
        region->parts[rank] = parts->bytes[rank] > 0 ? next : NULL;
        region->bytes[rank] = parts->bytes[rank];
        next += are_packed ? parts->bytes[rank] : slab->stride;
    }
}

/* The region is NULL for a slab of slab_open. */
tutti_status slab_open_parts(struct slab *slab, struct oob *oob, struct device *device,
                             size_t bytes, bool map_peers, struct region *region) {
    tutti_status status;
    struct parts parts;
    bool on_host = device->ordinal == TUTTI_HOST;
    int descriptor = -1, own = oob->local_rank;
    *slab = (struct slab){0};
    TRY(agree_on_sizes(oob, device, bytes, &parts));
    slab->stride = parts.bytes[parts.largest];
    if (!map_peers) {
        TRY(map_alone(slab, oob, device, parts.bytes[own], &descriptor));
        region->parts[own] = slab->base;
        region->bytes[own] = parts.bytes[own];
        goto done;
    }
    TRY(on_host ? map_on_host(slab, oob, device, &parts, region, &descriptor)
                : map_on_gpus(slab, oob, device, &parts, &descriptor));
    if (region)
        list_parts(slab, &parts, on_host, region);
done:
    if (descriptor >= 0)
        close(descriptor);
    if (status != TUTTI_OK)
        slab_close(slab, device);
    return status;
}

tutti_status slab_open(struct slab *slab, struct oob *oob, struct device *device, size_t bytes) {
    return oob->local_size > 1 || bytes > PRIVATE_BYTES
               ? slab_open_parts(slab, oob, device, bytes, true, NULL)
               : slab_open_private(slab, device);
}

tutti_status slab_open_private(struct slab *slab, struct device *device) {
    void *memory;
    *slab = (struct slab){0};
    tutti_status status = device->ops->block_alloc(device, BLOCK_PRIVATE, &memory);
    if (status == TUTTI_OK)
        *slab = (struct slab){.base = memory, .stride = PRIVATE_BYTES, .is_private = true};
    return status;
}

tutti_status slab_unshare(struct slab *slab, const char *start, size_t bytes) {
    char *view = slab->view;
    slab->view = NULL;
    return memfd_unshare(slab->base, view, slab->reserved_bytes, (size_t)(start - slab->base),
                         bytes);
}

void slab_close(struct slab *slab, struct device *device) {
    if (!slab->base)
        return;
    if (slab->view)
        munmap(slab->view, slab->reserved_bytes);
    for (int rank = 0; rank < TUTTI_MAX_GPU_RANKS; rank++)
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
