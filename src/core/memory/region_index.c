/* A sorted array of address ranges. */
#include "core/memory/region_index.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

static size_t entries_up_to(const struct region_index *index, uintptr_t address) {
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (index->entries[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void update_reach(struct region_index *index, size_t first) {
    struct index_entry *entries = index->entries;
    for (size_t i = first; i < index->count; i++)
        entries[i].reach = max_size(entries[i].end, i > 0 ? entries[i - 1].reach : 0);
}

bool index_reserve(struct region_index *index) {
    if (index->count < index->capacity)
        return true;
    size_t capacity = 2 * index->count + 4;
    struct index_entry *entries = reallocarray(index->entries, capacity, sizeof *entries);
    if (entries)
        *index = (struct region_index){entries, index->count, capacity};
    return entries;
}

void index_add(struct region_index *index, struct mapping *mapping, const void *start,
               size_t bytes) {
    size_t at = entries_up_to(index, (uintptr_t)start);
    struct index_entry *entry = &index->entries[at];
    memmove(entry + 1, entry, (index->count++ - at) * sizeof *entry);
    *entry = (struct index_entry){(uintptr_t)start, (uintptr_t)start + bytes, .mapping = mapping};
    update_reach(index, at);
}

void index_remove(struct region_index *index, const struct mapping *mapping) {
    size_t at = 0;
    while (index->entries[at].mapping != mapping)
        at++;
    struct index_entry *entry = &index->entries[at];
    memmove(entry, entry + 1, (--index->count - at) * sizeof *entry);
    update_reach(index, at);
}

struct mapping *index_find(const struct region_index *index, const void *start, size_t bytes) {
    uintptr_t end = (uintptr_t)start + bytes;
    for (size_t i = entries_up_to(index, (uintptr_t)start);
         i-- > 0 && index->entries[i].reach >= end;)
        if (index->entries[i].end >= end)
            return index->entries[i].mapping;
    return NULL;
}
