/* Zeroed device memory of which each rank of the node owns an equal part, and maps all parts. */
#ifndef CORE_SLAB_H
#define CORE_SLAB_H

#include "control/hub.h"
#include "device/device.h"

/* Rank r's part starts at base + r * stride. */
struct slab {
    char *base;
    size_t stride;
    int parts;
    uint64_t mapped; /* a bit for each part */
    bool is_private; /* of a lone rank, which need not share it */
};

/* Collective, all or none. `bytes` is the same on every rank. */
tutti_status slab_open(struct slab *slab, struct hub *hub, struct device *device, size_t bytes);

/* Local. A zeroed or closed slab is fine. */
void slab_close(struct slab *slab, struct device *device);

#endif
