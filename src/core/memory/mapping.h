/* Makes and drops regions: what the heap needs of the device and the peers. */
#ifndef CORE_MEMORY_MAPPING_H
#define CORE_MEMORY_MAPPING_H

#include "base/range_tree.h"
#include "core/comm.h"

/* A region, with what this rank must undo. */
struct mapping {
    struct region region;
    struct slab slab; /* of owned memory */
    int ranks;        /* of the node */
    void **opened;    /* by local rank, of registered memory in other processes */
    /* The heap's. */
    bool is_arena;  /* small allocations share it */
    bool looked_up; /* by a pointer call, which nothing tracks */
    size_t blocks;
    struct range_node own_part; /* for finding it by address */
};

/* An empty one, for `free`. NULL without memory. */
struct mapping *mapping_new(int ranks);

/* Both are collective over the node, and fill an empty mapping. `bytes` is this rank's own. */
tutti_status mapping_allocate(tutti_comm *comm, size_t bytes, struct mapping *mapping);
/* If a rank cannot reach a peer's memory, it succeeds with no part on any rank. */
tutti_status mapping_register(tutti_comm *comm, const char *what, void *address, size_t bytes,
                              struct mapping *mapping);

/* Local, and also after a failure of either. */
void mapping_close(struct mapping *mapping, struct device *device);

#endif
