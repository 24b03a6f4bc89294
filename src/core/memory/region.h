/* Memory that the node's ranks have mapped from each other, so that calls on it need no staging. */
#ifndef CORE_MEMORY_REGION_H
#define CORE_MEMORY_REGION_H

#include <tutti/comm.h>

struct region {
    uint64_t serial; /* the same on all ranks, from 1 */
    bool owned;      /* or else it is the callers' registered memory */
    /* By local rank: each part, as this rank's device addresses it. An empty one is NULL. */
    char **parts;
    size_t *bytes;
    struct slab *slab; /* of owned memory */
};

#endif
