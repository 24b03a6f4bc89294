/* The heap. Ranks free on their own and in any order, so each keeps its own list of holes, and an
   allocation looks for a place that is free on all of them. */
#include "core/memory/heap.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/numbers.h"
#include "core/memory/council.h"
#include "core/memory/mapping.h"
#include "core/memory/region_index.h"

/* A larger allocation gets a region of its own, which goes back to the device when it is freed. */
#define MOST_SMALL_BYTES (1 * MIB)
/* Arenas double from this, so that few descriptors are passed and little memory lies idle. */
#define FIRST_ARENA_BYTES (2 * MIB)
enum { MOST_ARENA_DOUBLINGS = 4, ALIGNMENT = 256 };

struct heap {
    pthread_mutex_t lock;
    tutti_comm *comm;      /* NULL once it is destroyed */
    struct device *device; /* the heap's own, which outlives the communicator's */
    int own;               /* this rank's place in a region */
    uint64_t serials;
    size_t blocks;
    struct region_index index;
    unsigned forks;
};

/* Those that led to this process. A child leaves its parent's heaps, whose lock may be held. */
static unsigned forks;

static void count_fork(void) {
    forks++;
}
ON_FORK(count_fork)

static tutti_status open_heap(tutti_comm *comm) {
    struct heap *heap = malloc(sizeof *heap);
    if (!heap)
        return error_from_errno("allocate a heap");
    *heap =
        (struct heap){PTHREAD_MUTEX_INITIALIZER, comm, .own = comm->monitor.rank, .forks = forks};
    tutti_status status = device_open_own(comm->device->ordinal, 0, &heap->device);
    if (status == TUTTI_OK)
        comm->heap = heap;
    else
        free(heap);
    return status;
}

static const struct region *find(struct heap *heap, const void *address, size_t bytes) {
    struct mapping *mapping = address ? index_find(&heap->index, address, bytes) : NULL;
    if (!mapping)
        return NULL;
    mapping->looked_up = true;
    return &mapping->region;
}

/* For a side that only the root has, the others must name the root's region. It is usually that of
   the pointer that they passed for it, or else that of their other side. */
void heap_find_regions(struct heap *heap, struct call *call) {
    pthread_mutex_lock(&heap->lock);
    const struct region *send = find(heap, call->send, call->send_bytes);
    const struct region *recv = find(heap, call->recv, call->recv_bytes);
    const struct region *unused = find(heap, call->unused, 1);
    pthread_mutex_unlock(&heap->lock);
    call->send_region = call->send ? send : unused ? unused : recv;
    call->recv_region = call->recv ? recv : unused ? unused : send;
}

/* From here to heap_allocate, the heap is locked and its device current. */

static void add_mapping(struct heap *heap, struct mapping *mapping) {
    const struct region *region = &mapping->region;
    index_add(&heap->index, mapping, region->parts[heap->own], region->bytes[heap->own]);
}

static void free_mapping(struct heap *heap, struct mapping *mapping) {
    if (!mapping)
        return;
    if (heap->comm && mapping->region.owned)
        routes_unmap(&heap->comm->routes, &mapping->region);
    mapping_close(mapping, heap->device);
    free(mapping->holes.list);
    free(mapping);
}

/* Takes all the host memory that a request may need, so that nothing fails after its last vote. */
static tutti_status prepare(struct heap *heap, struct mapping **spare) {
    if (!index_reserve(&heap->index))
        return error_from_errno("list a region");
    *spare = calloc(1, sizeof **spare);
    return *spare && holes_reserve(&(*spare)->holes, 1) ? TUTTI_OK
                                                        : error_from_errno("describe a region");
}

/* Places are ordered by serial, then offset. In a new arena, `offset` is the arena's size. */
struct place {
    uint64_t serial;
    size_t offset, span;
};

#define NEW_ARENA UINT64_MAX

/* This rank's first free place from `least` on. */
static struct place propose(struct heap *heap, struct place least, struct mapping **arena) {
    struct place best = {NEW_ARENA, .span = least.span};
    size_t arenas = 0;
    for (size_t i = 0; i < heap->index.count; i++) {
        struct mapping *mapping = heap->index.entries[i].mapping;
        uint64_t serial = mapping->region.serial;
        arenas += mapping->is_arena;
        if (!mapping->is_arena || serial < least.serial || serial > best.serial)
            continue;
        size_t offset =
            holes_find(&mapping->holes, serial == least.serial ? least.offset : 0, least.span);
        if (offset != SIZE_MAX && holes_reserve(&mapping->holes, mapping->blocks + 1)) {
            best = (struct place){serial, offset, least.span};
            *arena = mapping;
        }
    }
    if (best.serial == NEW_ARENA)
        best.offset = FIRST_ARENA_BYTES << min_size(arenas, MOST_ARENA_DOUBLINGS);
    return best;
}

/* Ranks that have freed alike agree in one round. Otherwise each goes on from the latest proposal.
   It gives no arena if the place needs a new region. */
static tutti_status agree_on_place(struct heap *heap, const char *what, struct place *place,
                                   struct mapping **arena) {
    for (bool agreed = false; !agreed;) {
        struct place mine = propose(heap, *place, arena), all[TUTTI_MAX_NODE_RANKS];
        tutti_status status =
            council_node_allgather(heap->comm, TUTTI_OK, what, &mine, all, sizeof mine);
        if (status != TUTTI_OK)
            return status;
        *place = mine;
        agreed = true;
        for (const struct place *other = all; other < all + heap->comm->monitor.size; other++) {
            size_t span = max_size(place->span, other->span);
            agreed = agreed && memcmp(other, &mine, sizeof mine) == 0;
            if (other->serial > place->serial ||
                (other->serial == place->serial && other->offset > place->offset))
                *place = *other;
            place->span = span;
        }
        if (place->serial == NEW_ARENA || place->span > MOST_SMALL_BYTES) {
            *arena = NULL;
            break;
        }
    }
    return TUTTI_OK;
}

static struct heap_block take_place(struct heap *heap, struct mapping *home, struct place place,
                                    size_t bytes) {
    if (home->is_arena)
        holes_take(&home->holes, (struct extent){place.offset, place.span});
    char *address = bytes > 0 ? home->region.parts[heap->own] + place.offset : NULL;
    return (struct heap_block){heap, &home->region, address, place.offset, place.span};
}

static tutti_status allocate(struct heap *heap, struct heap_request request, void *unused,
                             struct mapping *spare, struct heap_block *block) {
    tutti_status status;
    struct mapping *home = NULL;
    struct place place = {.span = round_up(min_size(request.bytes, PTRDIFF_MAX), ALIGNMENT)};
    TRY(agree_on_place(heap, request.what, &place, &home));
    if (place.span == 0 || home)
        goto done;
    spare->is_arena = place.span <= MOST_SMALL_BYTES;
    spare->region.serial = ++heap->serials;
    TRY(mapping_allocate(heap->comm, spare->is_arena ? place.offset : request.bytes, spare));
    if (spare->is_arena)
        holes_give(&spare->holes, (struct extent){0, place.offset});
    place.offset = 0;
    home = spare;
done:
    status = council_ratify(heap->comm, status, request.what);
    if (status == TUTTI_OK && home && place.span > 0) {
        if (home == spare) {
            add_mapping(heap, home);
            spare = NULL;
        }
        *block = take_place(heap, home, place, request.bytes);
    }
    free_mapping(heap, spare);
    return status;
}

static bool has_a_part(const struct region *region) {
    for (int rank = 0; rank < TUTTI_MAX_NODE_RANKS; rank++)
        if (region->parts[rank])
            return true;
    return false;
}

static tutti_status register_memory(struct heap *heap, struct heap_request request, void *address,
                                    struct mapping *mapping, struct heap_block *block) {
    tutti_status status;
    char nothing = 0;
    TRY(council_node_allgather(heap->comm, TUTTI_OK, request.what, &nothing, &nothing, 0));
    mapping->region.serial = ++heap->serials;
    TRY(mapping_register(heap->comm, request.what, address, request.bytes, mapping));
done:
    status = council_ratify(heap->comm, status, request.what);
    if (status == TUTTI_OK)
        block->address = request.bytes > 0 ? address : NULL;
    if (status == TUTTI_OK && has_a_part(&mapping->region)) {
        add_mapping(heap, mapping);
        block->heap = heap;
        block->region = &mapping->region;
    } else {
        free_mapping(heap, mapping);
    }
    return status;
}

/* A rank that cannot start takes part in the first round all the same, to say so. */
static tutti_status refuse(tutti_comm *comm, tutti_status verdict, const char *what) {
    char nothing = 0;
    return council_ratify(comm, council_node_allgather(comm, verdict, what, &nothing, &nothing, 0),
                          what);
}

/* It takes over the zeroed mapping. */
typedef tutti_status service(struct heap *, struct heap_request, void *address, struct mapping *,
                             struct heap_block *);

static tutti_status serve(tutti_comm *comm, struct heap_request request, void *address,
                          struct heap_block *block, service *work) {
    struct mapping *spare = NULL;
    struct device_scope scope;
    *block = (struct heap_block){0};
    tutti_status status = request.verdict;
    if (status == TUTTI_OK && !comm->heap)
        status = open_heap(comm);
    if (status == TUTTI_OK)
        status = comm->device->ops->enter(comm->device, true, &scope);
    if (status != TUTTI_OK)
        return refuse(comm, status, request.what);
    struct heap *heap = comm->heap;
    pthread_mutex_lock(&heap->lock);
    if ((status = prepare(heap, &spare)) == TUTTI_OK) {
        status = work(heap, request, address, spare, block);
    } else {
        free(spare);
        status = refuse(comm, status, request.what);
    }
    if (block->region) {
        ((struct mapping *)block->region)->blocks++;
        heap->blocks++;
    }
    pthread_mutex_unlock(&heap->lock);
    comm->device->ops->leave(comm->device, &scope);
    return status;
}

tutti_status heap_allocate(tutti_comm *comm, struct heap_request request,
                           struct heap_block *block) {
    return serve(comm, request, NULL, block, allocate);
}

bool heap_allocate_alone(tutti_comm *comm, size_t bytes, size_t most,
                         const struct heap_block *first, struct heap_block *block) {
    struct heap *heap = comm->heap;
    struct mapping *arena = NULL;
    if (!heap || most == 0 || most > MOST_SMALL_BYTES)
        return false;
    struct place least = {first ? first->region->serial : 0, first ? first->offset : 0,
                          round_up(most, ALIGNMENT)};
    pthread_mutex_lock(&heap->lock);
    struct place place = propose(heap, least, &arena);
    bool fits = arena && (!first || (place.serial == least.serial && place.offset == least.offset));
    if (fits) {
        *block = take_place(heap, arena, place, bytes);
        arena->blocks++;
        heap->blocks++;
    }
    pthread_mutex_unlock(&heap->lock);
    return fits;
}

tutti_status heap_register(tutti_comm *comm, struct heap_request request, void *address,
                           struct heap_block *block) {
    return serve(comm, request, address, block, register_memory);
}

/* One empty arena stays, so that a buffer made and freed in a loop costs no mapping. */
static bool is_worth_keeping(const struct heap *heap, const struct mapping *empty) {
    if (!heap->comm || !empty->is_arena)
        return false;
    for (size_t i = 0; i < heap->index.count; i++)
        if (heap->index.entries[i].mapping != empty && heap->index.entries[i].mapping->blocks == 0)
            return false;
    return true;
}

static void drop_if_unused(struct heap *heap, struct mapping *mapping) {
    struct device_scope scope;
    if (mapping->blocks > 0 || is_worth_keeping(heap, mapping))
        return;
    bool entered = heap->device->ops->enter(heap->device, true, &scope) == TUTTI_OK;
    if (heap->comm && mapping->looked_up)
        comm_drain(heap->comm);
    index_remove(&heap->index, mapping);
    free_mapping(heap, mapping);
    if (entered)
        heap->device->ops->leave(heap->device, &scope);
}

static void unlock_or_free(struct heap *heap) {
    bool unused = !heap->comm && heap->blocks == 0;
    pthread_mutex_unlock(&heap->lock);
    if (!unused)
        return;
    heap->device->ops->close(heap->device);
    free(heap->index.entries);
    free(heap);
}

void heap_release(struct heap_block *block) {
    struct heap *heap = block->heap;
    struct mapping *mapping = (struct mapping *)block->region;
    if (heap && heap->forks == forks) {
        pthread_mutex_lock(&heap->lock);
        if (mapping->is_arena)
            holes_give(&mapping->holes, (struct extent){block->offset, block->span});
        mapping->blocks--;
        heap->blocks--;
        drop_if_unused(heap, mapping);
        unlock_or_free(heap);
    }
    *block = (struct heap_block){0};
}

void heap_abandon(struct heap *heap) {
    if (!heap)
        return;
    pthread_mutex_lock(&heap->lock);
    for (size_t i = 0; i < heap->index.count; i++)
        if (heap->index.entries[i].mapping->region.owned)
            routes_unmap(&heap->comm->routes, &heap->index.entries[i].mapping->region);
    heap->comm = NULL;
    for (size_t i = heap->index.count; i-- > 0;)
        drop_if_unused(heap, heap->index.entries[i].mapping);
    unlock_or_free(heap);
}
