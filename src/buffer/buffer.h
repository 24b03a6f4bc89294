/* A communicator's buffer: a shape that all ranks know, and a part for each rank of the handle. */
#ifndef BUFFER_BUFFER_H
#define BUFFER_BUFFER_H

#include <tutti/buffer.h>

#include "core/group.h"
#include "core/memory/heap.h"

enum buffer_kind { DISTRIBUTED = 1, ROOTED = 2, VARIABLE = 4 };

struct shape {
    enum buffer_kind kind;
    tutti_type type;
    int ranks;
    int root;             /* -1 unless it is rooted */
    size_t count;         /* of a part; of all parts together if it is variable */
    const size_t *counts; /* for each rank if it is variable */
};

static inline size_t shape_count(const struct shape *shape, int rank) {
    if (shape->kind == VARIABLE)
        return shape->counts[rank];
    return shape->kind == DISTRIBUTED || rank == shape->root ? shape->count : 0;
}

struct part {
    uint64_t owner; /* the serial of its rank's handle */
    tutti_memory *memory;
    struct heap_block block; /* a view's is a copy of its base's */
    /* A rank whose part is empty still works in its peers' parts. A base tracks those calls on this
       byte, which has no address, so that the mapping outlasts them. */
    tutti_memory *placeholder;
};

/* A base and its parts' allocations are one block. As separate ones they would merge when they are
   freed, and the C library would sort thousands of those in the next creation. */
struct tutti_buffer {
    _Atomic size_t holders; /* of the block: the buffer, and each allocation that has a handle */
    struct allocation *allocations;
    struct shape shape;
    tutti_buffer *base;    /* whose memory this is: itself, unless it is a view */
    size_t offset;         /* from the base, in elements */
    atomic_int references; /* by the caller, by views and by open groups */
    int first_rank, part_count;
    void **pointers;
    struct part parts[];
};

/* NULL for a rank that the buffer does not reach. */
static inline const struct part *buffer_part(const tutti_buffer *buffer, int rank) {
    bool reaches =
        buffer && rank >= buffer->first_rank && rank - buffer->first_rank < buffer->part_count;
    return reaches ? &buffer->parts[rank - buffer->first_rank] : NULL;
}

/* The process's handle for a rank's device, which the rank keeps open. */
tutti_status buffer_device_of(tutti_comm *rank, tutti_device **device);

/* Collective and all or none. `request` gives its own status and `what`; the shape and `imports`
   are read only if that status is TUTTI_OK. `imports` is NULL, or a pointer for each member. */
tutti_status buffer_create(tutti_comm *comm, struct heap_request request, const struct shape *shape,
                           void *const *imports, tutti_buffer **buffer);

/* Collective: tells the peers of this handle's refusal, and gives the first rank's. */
tutti_status buffer_refuse(tutti_comm *comm, tutti_status own_status, const char *what);

tutti_status buffer_view(tutti_buffer *buffer, size_t offset, size_t count, tutti_buffer **view);

/* NULL is fine. The last release frees the buffer. */
void buffer_retain(tutti_buffer *buffer);
void buffer_release(tutti_buffer *buffer);

/* launch_hooks.c. What a call that reads `send` and writes `recv` needs. Either may be NULL. */
struct launch_hooks buffer_launch_hooks(tutti_buffer *send, tutti_buffer *recv);

#endif
