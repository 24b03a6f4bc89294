/* Keeps the blocks and holes of all arenas in two trees. A range's key is its arena's serial in the
   high half, and its offset in the low one. So a first fit prefers the oldest arena. */
#include "core/memory/free_list.h"

#include <stdlib.h>

#include "base/numbers.h"

/* A block or a hole. */
struct arena_range {
    struct range_node node; /* first, so that the node finds the rest; it weighs its length */
    struct mapping *arena;
    int frees; /* of a block: the ranks that have reported it */
    bool is_unreported;
    LIST_ENTRY(arena_range) link;
};

/* Each is twice as large as the one before. With a malloc for each range, the first allocation
   after many frees would spend milliseconds there, while the C library sorts what was freed. */
struct range_pool {
    struct range_pool *older;
    size_t used, capacity;
    struct arena_range ranges[];
};

/* An allocation may add an arena, and splits a hole. */
enum { RANGES_PER_ALLOCATION = 2, FIRST_POOL_RANGES = 16 };

static uint64_t key_of(uint64_t serial, size_t offset) {
    return serial << 32 | offset;
}

static uint64_t serial_of(uint64_t key) {
    return key >> 32;
}

static struct arena_range *find(const struct range_tree *tree, uint64_t key) {
    return (struct arena_range *)range_tree_last(tree, ranges_overlapping(key, key + 1));
}

static struct arena_range *any_in_arena(const struct range_tree *tree, uint64_t serial) {
    return (struct arena_range *)range_tree_last(
        tree, ranges_overlapping(key_of(serial, 0), key_of(serial + 1, 0)));
}

static void insert(struct range_tree *tree, struct arena_range *range, uint64_t start,
                   uint64_t end) {
    range->node = (struct range_node){start, end, .weight = end - start};
    range_tree_insert(tree, &range->node);
}

bool free_list_reserve(struct free_list *list) {
    struct range_pool *pool = list->pools;
    if (pool && pool->capacity - pool->used >= RANGES_PER_ALLOCATION)
        return true;
    size_t capacity = pool ? 2 * pool->capacity : FIRST_POOL_RANGES;
    if (!(pool = malloc(sizeof *pool + capacity * sizeof *pool->ranges)))
        return false;
    *pool = (struct range_pool){list->pools, .capacity = capacity};
    list->pools = pool;
    return true;
}

static struct arena_range *new_range(struct free_list *list, struct mapping *arena) {
    struct arena_range *range = LIST_FIRST(&list->spares);
    if (range)
        LIST_REMOVE(range, link);
    else
        range = &list->pools->ranges[list->pools->used++];
    *range = (struct arena_range){.arena = arena};
    return range;
}

/* NULL is fine. */
static void recycle(struct free_list *list, struct arena_range *range) {
    if (range)
        LIST_INSERT_HEAD(&list->spares, range, link);
}

/* Gives how many it has added. */
static uint16_t add_entries(const struct arena_ranges *unreported, struct free_report *report,
                            uint16_t *has_more) {
    const struct arena_range *range = LIST_FIRST(unreported);
    uint16_t count = 0;
    for (; range && report->drops + count < REPORT_ENTRIES; range = LIST_NEXT(range, link))
        report->entries[report->drops + count++] = range->node.start;
    *has_more = range != NULL;
    return count;
}

struct free_report free_list_report(const struct free_list *list, size_t bytes) {
    struct free_report report = {.bytes = bytes};
    report.drops = add_entries(&list->dropped, &report, &report.has_more_drops);
    report.frees = add_entries(&list->freed, &report, &report.has_more_frees);
    return report;
}

static void mark_reported(struct arena_range *range) {
    if (range->is_unreported)
        LIST_REMOVE(range, link);
    range->is_unreported = false;
}

/* Gives one of its ranges for the caller to recycle, or NULL if the arena had gone already. */
static struct arena_range *remove_arena(struct free_list *list, uint64_t serial) {
    struct range_tree *trees[] = {&list->holes, &list->blocks};
    struct arena_range *kept = NULL;
    for (size_t i = 0; i < COUNT_OF(trees); i++)
        for (struct arena_range *range; (range = any_in_arena(trees[i], serial)); kept = range) {
            range_tree_remove(trees[i], &range->node);
            mark_reported(range);
            range->arena = NULL;
            recycle(list, kept);
        }
    list->arenas -= kept != NULL;
    return kept;
}

/* The last rank's report makes the block a hole, which takes in its neighbours. */
static void count_free(struct free_list *list, uint64_t key, int ranks) {
    struct arena_range *block = find(&list->blocks, key);
    if (!block || ++block->frees < ranks)
        return;
    range_tree_remove(&list->blocks, &block->node);
    uint64_t start = block->node.start, end = block->node.end;
    for (struct range_node *hole;
         (hole = range_tree_last(&list->holes, ranges_overlapping(start - 1, end + 1)));
         recycle(list, (struct arena_range *)hole)) {
        start = hole->start < start ? hole->start : start;
        end = hole->end > end ? hole->end : end;
        range_tree_remove(&list->holes, hole);
    }
    insert(&list->holes, block, start, end);
}

/* Frees that did not fit in a report wait for later allocations, unless this one would otherwise
   need a new arena. Drops cannot wait, since the block could land in such an arena. */
bool free_list_apply(struct free_list *list, const struct free_report *reports, int ranks, int own,
                     size_t max_bytes, size_t *bytes) {
    bool has_more_drops = false, has_more_frees = false;
    for (int i = 0; i < reports[own].drops; i++) {
        struct arena_range *notice = LIST_FIRST(&list->dropped);
        LIST_REMOVE(notice, link);
        recycle(list, notice);
    }
    for (int i = 0; i < reports[own].frees; i++)
        mark_reported(LIST_FIRST(&list->freed));
    *bytes = 0;
    for (const struct free_report *report = reports; report < reports + ranks; report++) {
        for (int i = 0; i < report->drops; i++)
            recycle(list, remove_arena(list, serial_of(report->entries[i])));
        for (int i = 0; i < report->frees; i++)
            count_free(list, report->entries[report->drops + i], ranks);
        has_more_drops |= report->has_more_drops;
        has_more_frees |= report->has_more_frees;
        *bytes = max_size(*bytes, report->bytes);
    }
    if (*bytes == 0 || *bytes > max_bytes)
        return true;
    return !has_more_drops && (!has_more_frees || free_list_has_room(list, *bytes));
}

void free_list_add_arena(struct free_list *list, struct mapping *arena, uint64_t serial,
                         size_t bytes) {
    insert(&list->holes, new_range(list, arena), key_of(serial, 0), key_of(serial, bytes));
    list->arenas++;
}

bool free_list_has_room(const struct free_list *list, size_t bytes) {
    return range_tree_first_fit(&list->holes, bytes);
}

struct arena_place free_list_take(struct free_list *list, size_t bytes) {
    struct arena_range *hole = (struct arena_range *)range_tree_first_fit(&list->holes, bytes);
    struct arena_range *block = new_range(list, hole->arena);
    uint64_t start = hole->node.start, end = hole->node.end;
    range_tree_remove(&list->holes, &hole->node);
    insert(&list->blocks, block, start, start + bytes);
    if (start + bytes < end)
        insert(&list->holes, hole, start + bytes, end);
    else
        recycle(list, hole);
    return (struct arena_place){block->arena, (uint32_t)start, block};
}

/* If a peer has dropped the arena, the range has left it. */
void free_list_release(struct free_list *list, const struct mapping *arena,
                       struct arena_range *block) {
    if (block->arena != arena)
        return;
    block->is_unreported = true;
    LIST_INSERT_HEAD(&list->freed, block, link);
}

void free_list_drop_arena(struct free_list *list, uint64_t serial) {
    struct arena_range *notice = remove_arena(list, serial);
    if (notice)
        LIST_INSERT_HEAD(&list->dropped, notice, link);
}

bool free_list_has_arena(const struct free_list *list, uint64_t serial) {
    return any_in_arena(&list->holes, serial) || any_in_arena(&list->blocks, serial);
}

void free_list_destroy(struct free_list *list) {
    for (struct range_pool *pool = list->pools, *older; pool; pool = older) {
        older = pool->older;
        free(pool);
    }
}
