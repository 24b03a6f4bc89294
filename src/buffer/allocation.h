/* What stands behind a tutti_memory handle. */
#ifndef BUFFER_ALLOCATION_H
#define BUFFER_ALLOCATION_H

#include <stdlib.h>

#include <tutti/memory.h>

#include "buffer/tracker.h"

struct range {
    struct allocation *allocation;
    size_t offset, bytes;
};

struct allocation {
    struct range whole; /* what the owner's handle names; a view's names a range of its own */
    tutti_device *device;
    enum memory_kind kind;
    char *address;
    uint64_t capture; /* in which it was allocated, or 0 */
    struct tracker tracker;
    _Atomic bool freed;
    _Atomic size_t handles;
    _Atomic size_t *holders; /* of the block that it lies in, at that block's start; or NULL */
};

/* Frees a block of several objects, with the last of them. */
static inline void holders_drop(_Atomic size_t *holders) {
    if (atomic_fetch_sub(holders, 1) == 1)
        free((void *)holders);
}

static inline char *range_address(const struct range *range) {
    return range->allocation->address ? range->allocation->address + range->offset : NULL;
}

static inline bool range_is_on_gpu(const struct range *range) {
    return !device_is_host(range->allocation->device) && range->allocation->kind != MEMORY_PINNED;
}

/* Refuses NULL, a handle that is freed or made up, and a view of freed memory. `role` names it. */
tutti_status range_of(const tutti_memory *memory, const char *role, struct range *range);

/* `ref` is for the pool alone. */
tutti_status allocation_create(tutti_device *device, enum memory_kind kind, size_t bytes,
                               const struct stream_ref *ref, tutti_memory **memory);
/* As memory_adopt, in the `room` of a block, of which it becomes one of the `holders`. */
tutti_status memory_adopt_in(struct allocation *room, _Atomic size_t *holders, tutti_device *device,
                             void *address, size_t bytes, tutti_memory **memory);
tutti_status view_create(struct range range, tutti_memory **view);

/* Of a handle that is not NULL. */
tutti_status memory_free(tutti_memory *memory);
tutti_status memory_free_async(tutti_memory *memory, tutti_stream stream);

/* use.c */
struct range_use {
    struct range range;
    bool writes;
};

tutti_status ranges_acquire(const struct range_use *uses, size_t count,
                            const struct stream_ref *ref);
tutti_status ranges_release(const struct range_use *uses, size_t count,
                            const struct stream_ref *ref);

/* One side of a copy: a range or, where that has no allocation, a raw pointer. */
struct side {
    struct range range;
    void *pointer;
};

static inline char *side_address(const struct side *side) {
    return side->range.allocation ? range_address(&side->range) : side->pointer;
}

/* At least one side is a range. In the second, the other is host memory. */
tutti_status sides_copy(struct side to, struct side from, size_t bytes, tutti_stream stream);
tutti_status sides_copy_now(struct side to, struct side from, size_t bytes);

#endif
