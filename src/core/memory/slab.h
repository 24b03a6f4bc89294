/* Zeroed device memory of which each rank of the node owns a part, and maps all parts. */
#ifndef CORE_MEMORY_SLAB_H
#define CORE_MEMORY_SLAB_H

#include "control/oob/oob.h"
#include "core/memory/region.h"
#include "device/device.h"

/* Rank r's part starts at base + r * stride, but parts of host memory that differ in size lie end
   to end. On the host they are all one shared memory, so a rank maps one however many they are. */
struct slab {
    char *base;
    size_t stride, reserved_bytes;
    size_t mapped[TUTTI_MAX_GPU_RANKS]; /* on a GPU, the bytes of each part that this rank maps */
    bool is_private;                    /* of slab_open_private */
    bool has_shared_va;                 /* at the same address on all ranks: see shared_va.h */
    void *view;                         /* of all parts, for slab_unshare; or NULL */
};

/* Collective, all or none. `bytes` is the same on every rank. */
tutti_status slab_open(struct slab *slab, struct oob *oob, struct device *device, size_t bytes);

/* Local: PRIVATE_BYTES that no peer maps. */
tutti_status slab_open_private(struct slab *slab, struct device *device);

/* As slab_open, with each rank's own `bytes`, which may be 0. Without `map_peers`, a rank maps only
   its own part. It lists the parts in the region. */
tutti_status slab_open_parts(struct slab *slab, struct oob *oob, struct device *device,
                             size_t bytes, bool map_peers, struct region *region);

/* Local, and only once for a slab of slab_open_parts in host memory, without a shared address
   range. The peers can then no longer write to these bytes of the own part, which are otherwise as
   before. */
tutti_status slab_unshare(struct slab *slab, const char *start, size_t bytes);

/* Local. A zeroed or closed slab is fine. */
void slab_close(struct slab *slab, struct device *device);

#endif
