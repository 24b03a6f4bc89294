/* The heap: makes regions, hands out their blocks, and finds them by address. */
#include "core/memory/heap.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/numbers.h"
#include "core/local.h"
#include "core/memory/free_list.h"
#include "core/memory/mapping.h"
#include "core/memory/vote.h"

/* A larger allocation gets a region of its own, which goes back to the device when it is freed. */
#define MAX_SMALL_BYTES (1 * MIB)
/* Arenas double from this, so that few descriptors are passed and little memory lies idle. */
#define FIRST_ARENA_BYTES (2 * MIB)
enum { MAX_ARENA_DOUBLINGS = 4, ALIGNMENT = 256 };

struct heap {
    pthread_mutex_t lock;
    tutti_comm *comm;      /* NULL once it is destroyed */
    struct device *device; /* the heap's own, which outlives the communicator's */
    int own;               /* this rank's local rank */
    uint64_t serials;
    size_t blocks;
    struct range_tree mappings;
    struct free_list free_list;
    struct mapping *empty_arena;
    struct mapping *spare; /* empty, for the next region */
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
    *heap = (struct heap){PTHREAD_MUTEX_INITIALIZER, comm, .own = comm->layout.local_rank,
                          .forks = forks};
    tutti_status status = device_open_own(comm->device->ordinal, 0, &heap->device);
    if (status == TUTTI_OK)
        comm->heap = heap;
    else
        free(heap);
    return status;
}

static struct mapping *mapping_of(struct range_node *node) {
    return node ? (struct mapping *)((char *)node - offsetof(struct mapping, own_part)) : NULL;
}

/* Registrations may overlap. */
static const struct region *find(struct heap *heap, const void *address, size_t bytes) {
    struct range_query query = ranges_containing((uintptr_t)address, (uintptr_t)address + bytes);
    struct mapping *mapping = address ? mapping_of(range_tree_last(&heap->mappings, query)) : NULL;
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

/* An empty part gets the byte at NULL, which no pointer call looks for. */
static void add_mapping(struct heap *heap, struct mapping *mapping) {
    uintptr_t start = (uintptr_t)mapping->region.parts[heap->own];
    mapping->own_part =
        (struct range_node){start, .end = start + max_size(mapping->region.bytes[heap->own], 1)};
    range_tree_insert(&heap->mappings, &mapping->own_part);
}

static void free_mapping(struct heap *heap, struct mapping *mapping) {
    if (!mapping)
        return;
    if (heap->comm && mapping->region.owned)
        routes_unmap(&heap->comm->routes, &mapping->region);
    mapping_close(mapping, heap->device);
    free(mapping);
}

/* Takes all the host memory that a request may need, so that nothing fails after its last vote. */
static tutti_status prepare(struct heap *heap) {
    if (!heap->spare)
        heap->spare = mapping_new(heap->comm->layout.local_size);
    return heap->spare && free_list_reserve(&heap->free_list)
               ? TUTTI_OK
               : error_from_errno("describe a region");
}

static struct mapping *new_mapping(struct heap *heap) {
    struct mapping *mapping = heap->spare;
    heap->spare = NULL;
    mapping->region.serial = ++heap->serials;
    return mapping;
}

static size_t aligned(size_t bytes) {
    return round_up(min_size(bytes, PTRDIFF_MAX), ALIGNMENT);
}

/* Tells the ranks of each other's frees, and gives the length of the longest rank's block. */
static tutti_status exchange_reports(struct heap *heap, struct heap_request request, size_t *span) {
    tutti_status status;
    struct free_report all[TUTTI_MAX_NODE_RANKS];
    do {
        struct free_report mine = free_list_report(&heap->free_list, aligned(request.bytes));
        TRY(oob_agree(&heap->comm->oob, OOB_NODE, TUTTI_OK, request.what, &mine, all, sizeof mine));
    } while (!free_list_apply(&heap->free_list, all, heap->comm->layout.local_size, heap->own,
                              MAX_SMALL_BYTES, span));
done:
    return status;
}

static struct heap_block make_block(struct heap *heap, struct mapping *mapping, size_t offset,
                                    char *address) {
    mapping->blocks++;
    heap->blocks++;
    if (heap->empty_arena == mapping)
        heap->empty_arena = NULL;
    return (struct heap_block){heap, &mapping->region, address, offset, NULL};
}

static struct heap_block take_small_block(struct heap *heap, size_t span, size_t bytes) {
    struct arena_place place = free_list_take(&heap->free_list, span);
    char *address = bytes > 0 ? place.arena->region.parts[heap->own] + place.offset : NULL;
    struct heap_block block = make_block(heap, place.arena, place.offset, address);
    block.range = place.range;
    return block;
}

static tutti_status allocate(struct heap *heap, struct heap_request request, void *unused,
                             struct heap_block *block) {
    size_t span = 0;
    struct mapping *mapping = NULL;
    tutti_status status = exchange_reports(heap, request, &span);
    size_t arena_bytes = FIRST_ARENA_BYTES << min_size(heap->free_list.arenas, MAX_ARENA_DOUBLINGS);
    bool is_small = span <= MAX_SMALL_BYTES;
    if (status == TUTTI_OK && span > 0 &&
        !(is_small && free_list_has_room(&heap->free_list, span))) {
        mapping = new_mapping(heap);
        mapping->is_arena = is_small;
        status = mapping_allocate(heap->comm, is_small ? arena_bytes : request.bytes, mapping);
    }
    status = allocation_end(heap->comm, status, request.what);
    if (status != TUTTI_OK) {
        free_mapping(heap, mapping);
        return status;
    }
    if (mapping)
        add_mapping(heap, mapping);
    if (mapping && is_small)
        free_list_add_arena(&heap->free_list, mapping, mapping->region.serial, arena_bytes);
    if (mapping && !is_small)
        *block = make_block(heap, mapping, 0, mapping->region.parts[heap->own]);
    else if (span > 0)
        *block = take_small_block(heap, span, request.bytes);
    return TUTTI_OK;
}

static bool has_a_part(const struct mapping *mapping) {
    for (int rank = 0; rank < mapping->ranks; rank++)
        if (mapping->region.parts[rank])
            return true;
    return false;
}

static tutti_status register_memory(struct heap *heap, struct heap_request request, void *address,
                                    struct heap_block *block) {
    tutti_status status;
    struct mapping *mapping = NULL;
    char nothing = 0;
    TRY(oob_agree(&heap->comm->oob, OOB_NODE, TUTTI_OK, request.what, &nothing, &nothing, 0));
    mapping = new_mapping(heap);
    TRY(mapping_register(heap->comm, request.what, address, request.bytes, mapping));
done:
    status = allocation_end(heap->comm, status, request.what);
    if (status == TUTTI_OK)
        block->address = request.bytes > 0 ? address : NULL;
    if (status == TUTTI_OK && mapping && has_a_part(mapping)) {
        add_mapping(heap, mapping);
        *block = make_block(heap, mapping, 0, block->address);
    } else {
        free_mapping(heap, mapping);
    }
    return status;
}

/* A rank that cannot start takes part in the first round all the same, to say so. */
static tutti_status refuse(tutti_comm *comm, tutti_status own_status, const char *what) {
    char nothing = 0;
    return allocation_end(
        comm, oob_agree(&comm->oob, OOB_NODE, own_status, what, &nothing, &nothing, 0), what);
}

typedef tutti_status service(struct heap *, struct heap_request, void *address,
                             struct heap_block *);

static tutti_status serve(tutti_comm *comm, struct heap_request request, void *address,
                          struct heap_block *block, service *work) {
    struct device_scope scope;
    *block = (struct heap_block){0};
    tutti_status status = allocation_begin(comm, request.what);
    if (status != TUTTI_OK)
        return status;
    if ((status = request.own_status) == TUTTI_OK && !comm->heap)
        status = open_heap(comm);
    if (status == TUTTI_OK)
        status = comm->device->ops->enter(comm->device, true, &scope);
    if (status != TUTTI_OK)
        return refuse(comm, status, request.what);
    struct heap *heap = comm->heap;
    pthread_mutex_lock(&heap->lock);
    status = prepare(heap);
    status = status == TUTTI_OK ? work(heap, request, address, block)
                                : refuse(comm, status, request.what);
    pthread_mutex_unlock(&heap->lock);
    comm->device->ops->leave(comm->device, &scope);
    return status;
}

tutti_status heap_allocate(tutti_comm *comm, struct heap_request request,
                           struct heap_block *block) {
    return serve(comm, request, NULL, block, allocate);
}

/* As exchange_reports, with all heaps locked. */
static size_t exchange_reports_directly(struct heap **heaps, int ranks, const size_t *bytes) {
    struct free_report all[TUTTI_MAX_NODE_RANKS];
    size_t span = 0;
    for (bool is_done = false; !is_done;) {
        for (int rank = 0; rank < ranks; rank++)
            all[rank] = free_list_report(&heaps[rank]->free_list, aligned(bytes[rank]));
        for (int rank = 0; rank < ranks; rank++)
            is_done =
                free_list_apply(&heaps[rank]->free_list, all, ranks, rank, MAX_SMALL_BYTES, &span);
    }
    return span;
}

bool heap_allocate_for_all(tutti_comm *all, const size_t *bytes, struct heap_block **blocks) {
    struct heap *heaps[TUTTI_MAX_NODE_RANKS];
    int ranks = all->size;
    for (int rank = 0; rank < ranks; rank++)
        if (!(heaps[rank] = comm_member(all, rank)->heap))
            return false;
    for (int rank = 0; rank < ranks; rank++)
        pthread_mutex_lock(&heaps[rank]->lock);
    size_t span = exchange_reports_directly(heaps, ranks, bytes);
    bool fits = span > 0 && span <= MAX_SMALL_BYTES;
    for (int rank = 0; rank < ranks; rank++)
        fits = fits && free_list_has_room(&heaps[rank]->free_list, span) &&
               free_list_reserve(&heaps[rank]->free_list);
    for (int rank = 0; rank < ranks; rank++) {
        if (fits)
            *blocks[rank] = take_small_block(heaps[rank], span, bytes[rank]);
        pthread_mutex_unlock(&heaps[rank]->lock);
    }
    return fits;
}

tutti_status heap_register(tutti_comm *comm, struct heap_request request, void *address,
                           struct heap_block *block) {
    return serve(comm, request, address, block, register_memory);
}

static void drop_mapping(struct heap *heap, struct mapping *mapping) {
    struct device_scope scope;
    if (!mapping)
        return;
    bool entered = heap->device->ops->enter(heap->device, true, &scope) == TUTTI_OK;
    if (heap->comm && mapping->looked_up)
        comm_drain(heap->comm);
    if (mapping->is_arena)
        free_list_drop_arena(&heap->free_list, mapping->region.serial);
    range_tree_remove(&heap->mappings, &mapping->own_part);
    free_mapping(heap, mapping);
    if (entered)
        heap->device->ops->leave(heap->device, &scope);
}

static bool takes_blocks(const struct heap *heap, const struct mapping *mapping) {
    return mapping && free_list_has_arena(&heap->free_list, mapping->region.serial);
}

/* One empty arena stays, so that a buffer made and freed in a loop costs no mapping. */
static void drop_or_keep(struct heap *heap, struct mapping *empty) {
    if (heap->comm && takes_blocks(heap, empty) && !takes_blocks(heap, heap->empty_arena)) {
        drop_mapping(heap, heap->empty_arena);
        heap->empty_arena = empty;
    } else {
        drop_mapping(heap, empty);
    }
}

static void unlock_or_free(struct heap *heap) {
    bool unused = !heap->comm && heap->blocks == 0;
    pthread_mutex_unlock(&heap->lock);
    if (!unused)
        return;
    heap->device->ops->close(heap->device);
    free(heap->spare);
    free_list_destroy(&heap->free_list);
    free(heap);
}

void heap_release(struct heap_block *block) {
    struct heap *heap = block->heap;
    struct mapping *mapping = (struct mapping *)block->region;
    if (heap && heap->forks == forks) {
        pthread_mutex_lock(&heap->lock);
        if (mapping->is_arena)
            free_list_release(&heap->free_list, mapping, block->range);
        heap->blocks--;
        if (--mapping->blocks == 0)
            drop_or_keep(heap, mapping);
        unlock_or_free(heap);
    }
    *block = (struct heap_block){0};
}

void heap_abandon(struct heap *heap) {
    if (!heap)
        return;
    pthread_mutex_lock(&heap->lock);
    struct range_query all = ranges_overlapping(0, UINT64_MAX);
    for (struct range_node *node = range_tree_last(&heap->mappings, all); node;
         node = range_tree_previous(node, all))
        if (mapping_of(node)->region.owned)
            routes_unmap(&heap->comm->routes, &mapping_of(node)->region);
    heap->comm = NULL;
    drop_mapping(heap, heap->empty_arena);
    unlock_or_free(heap);
}
