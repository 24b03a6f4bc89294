/* The free space of a heap's arenas, which are the regions that small allocations share.

   A block lies at the same offset on all ranks of a node, but they free it on their own and in any
   order. So each rank keeps a copy of one list, which holds what is free on all of them. Before an
   allocation they allgather reports of what each has freed since. Then they all find the same
   place, with no search among them. Each free is reported once. */
#ifndef CORE_MEMORY_FREE_LIST_H
#define CORE_MEMORY_FREE_LIST_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "base/range_tree.h"

struct mapping;

LIST_HEAD(arena_ranges, arena_range);

/* A zeroed one is empty. */
struct free_list {
    struct range_tree holes, blocks;
    struct arena_ranges freed, dropped; /* blocks and arenas that this rank has yet to report */
    struct arena_ranges spares;
    struct range_pool *pools; /* that all of its ranges lie in */
    size_t arenas;
};

struct arena_place {
    struct mapping *arena;
    size_t offset;
    struct arena_range *range;
};

enum { REPORT_ENTRIES = 10 };

struct free_report {
    uint64_t bytes; /* that this rank wants to allocate */
    uint16_t drops, frees;
    uint16_t has_more_drops, has_more_frees;
    uint64_t entries[REPORT_ENTRIES]; /* the dropped arenas, and then the freed blocks */
};

/* Takes the memory that one allocation may need, so that nothing below can fail. */
bool free_list_reserve(struct free_list *list);

/* All ranks make these calls alike. They repeat the first two until free_list_apply gives true, and
   then *bytes is the most that any rank wants. Above `max_bytes` that needs no arena. A report that
   is not applied has no effect. */
struct free_report free_list_report(const struct free_list *list, size_t bytes);
bool free_list_apply(struct free_list *list, const struct free_report *reports, int ranks, int own,
                     size_t max_bytes, size_t *bytes);
/* An arena is named by its region's serial, and is smaller than 2 GiB. */
void free_list_add_arena(struct free_list *list, struct mapping *arena, uint64_t serial,
                         size_t bytes);
bool free_list_has_room(const struct free_list *list, size_t bytes);
/* The first fit, of which there must be one. */
struct arena_place free_list_take(struct free_list *list, size_t bytes);

/* A rank makes these on its own. Once any rank has dropped an arena, it gets no more blocks. */
void free_list_release(struct free_list *list, const struct mapping *arena,
                       struct arena_range *block);
void free_list_drop_arena(struct free_list *list, uint64_t serial);
bool free_list_has_arena(const struct free_list *list, uint64_t serial);

void free_list_destroy(struct free_list *list);

#endif
