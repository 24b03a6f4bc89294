/* Finds a rank's regions by address. Registrations may overlap. */
#ifndef CORE_MEMORY_REGION_INDEX_H
#define CORE_MEMORY_REGION_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mapping;

struct index_entry {
    uintptr_t start, end;
    uintptr_t reach; /* the furthest end of this entry and all before it */
    struct mapping *mapping;
};

/* A zeroed one is empty. */
struct region_index {
    struct index_entry *entries; /* by start */
    size_t count, capacity;
};

/* Makes room for one more, so that the next index_add cannot fail. */
bool index_reserve(struct region_index *index);
void index_add(struct region_index *index, struct mapping *mapping, const void *start,
               size_t bytes);
void index_remove(struct region_index *index, const struct mapping *mapping);

/* One that holds all of these bytes, or NULL. */
struct mapping *index_find(const struct region_index *index, const void *start, size_t bytes);

#endif
