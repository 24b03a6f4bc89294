/* A communicator's owned and registered memory. Small allocations share regions. */
#ifndef CORE_MEMORY_HEAP_H
#define CORE_MEMORY_HEAP_H

#include "core/memory/region.h"

struct call;
struct heap;

/* One rank's part of an allocation or a registration. It may outlive the communicator. */
struct heap_block {
    struct heap *heap;
    struct region *region; /* NULL if the memory could not be shared */
    char *address;         /* NULL for no bytes */
    size_t offset;         /* of an allocation in its region: the same on all ranks of the node */
    struct arena_range *range; /* in the free list, if it lies in an arena */
};

/* What a rank brings to a collective allocation or registration. */
struct heap_request {
    /* A refusal of this rank's own, with its last error. It fails the request on all ranks. */
    tutti_status own_status;
    /* What must be the same on all ranks, in words: "tutti_buffer_create(100 x f32)". */
    const char *what;
    size_t bytes; /* this rank's */
};

/* Both are collective, and all or none. They do not wait for queued calls. Ranks that differ in
   `what` get TUTTI_ERR_LENGTH, and the communicator goes on. Allocated memory is not zeroed. */
tutti_status heap_allocate(tutti_comm *comm, struct heap_request request, struct heap_block *block);
tutti_status heap_register(tutti_comm *comm, struct heap_request request, void *address,
                           struct heap_block *block);

/* For the handle that drives all ranks, whose thread needs no allgather: a block of bytes[rank] for
   each rank, in an arena that exists. False if there is no room, and then it has made none. */
bool heap_allocate_for_all(tutti_comm *all, const size_t *bytes, struct heap_block **blocks);

/* Local, once this rank's buffer calls on the memory have finished. Before it unmaps memory that a
   pointer call has used, it waits for the communicator's queued calls. A zeroed block is fine. */
void heap_release(struct heap_block *block);

/* Names the regions in which a pointer call's buffers lie, or NULL. */
void heap_find_regions(struct heap *heap, struct call *call);

/* Before the communicator's transports close. NULL is fine. */
void heap_abandon(struct heap *heap);

#endif
