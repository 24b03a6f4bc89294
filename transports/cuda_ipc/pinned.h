/* Zeroed host memory that a node's ranks and their GPUs all map. Each rank has a part, which lies
   near its GPU. */
#ifndef CUDA_IPC_PINNED_H
#define CUDA_IPC_PINNED_H

#include "control/oob/oob.h"
#include "device/device.h"

/* Rank r's part starts r * stride bytes in. */
struct pinned {
    char *on_host, *on_gpu;
    size_t stride, bytes;
};

/* Collective, all or none. `part_bytes` is the same on every rank. It declines if a rank cannot pin
   the memory. */
tutti_status pinned_open(struct pinned *pinned, struct oob *oob, struct device *device,
                         size_t part_bytes);
/* Local. A zeroed or closed one is fine. */
void pinned_close(struct pinned *pinned, struct device *device);

#endif
