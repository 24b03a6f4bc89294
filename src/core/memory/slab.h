/* Zeroed device memory of which each rank of the node owns a part, and maps all parts. */
#ifndef CORE_MEMORY_SLAB_H
#define CORE_MEMORY_SLAB_H

#include "control/oob/oob.h"
#include "device/device.h"

/* Rank r's part starts at base + r * stride. */
struct slab {
    char *base;
    size_t stride, reserved_bytes;
    int parts;                           /* up to the last that is not empty */
    size_t mapped[TUTTI_MAX_NODE_RANKS]; /* the bytes of each part that this rank has mapped */
    bool is_private;                     /* of a lone rank, which need not share it */
    bool has_shared_va;                  /* at the same address on all ranks: see shared_va.h */
    void *view;                          /* of this rank's part, for slab_unshare; or NULL */
    size_t view_bytes;
};

/* Collective, all or none. `bytes` is the same on every rank. */
tutti_status slab_open(struct slab *slab, struct oob *oob, struct device *device, size_t bytes);

/* The same with each rank's own `bytes`, which may be 0. Without `map_peers`, a rank maps only its
   own part. */
tutti_status slab_open_parts(struct slab *slab, struct oob *oob, struct device *device,
                             size_t bytes, bool map_peers);

/* Local, and only once for a slab of slab_open_parts in host memory, without a shared address
   range. The peers can then no longer write to these bytes of the own part, which are otherwise as
   before. */
tutti_status slab_unshare(struct slab *slab, int rank, const char *start, size_t bytes);

/* Local. A zeroed or closed slab is fine. */
void slab_close(struct slab *slab, struct device *device);

#endif
