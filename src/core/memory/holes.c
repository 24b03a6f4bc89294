/* A first-fit list of free ranges. */
#include "core/memory/holes.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

static size_t end_of(struct extent extent) {
    return extent.offset + extent.bytes;
}

bool holes_reserve(struct holes *holes, size_t taken) {
    if (taken < holes->capacity)
        return true;
    struct extent *list = reallocarray(holes->list, 2 * (taken + 1), sizeof *list);
    if (list)
        *holes = (struct holes){list, holes->count, 2 * (taken + 1)};
    return list;
}

size_t holes_find(const struct holes *holes, size_t least, size_t bytes) {
    for (size_t i = 0; i < holes->count; i++) {
        size_t offset = max_size(holes->list[i].offset, least);
        if (offset + bytes <= end_of(holes->list[i]))
            return offset;
    }
    return SIZE_MAX;
}

/* The first hole that ends at or after `offset`. */
static size_t first_reaching(const struct holes *holes, size_t offset) {
    size_t index = 0;
    while (index < holes->count && end_of(holes->list[index]) < offset)
        index++;
    return index;
}

static void insert(struct holes *holes, size_t index, struct extent hole) {
    if (hole.bytes == 0)
        return;
    memmove(holes->list + index + 1, holes->list + index, (holes->count++ - index) * sizeof hole);
    holes->list[index] = hole;
}

static struct extent extract(struct holes *holes, size_t index) {
    struct extent hole = holes->list[index];
    memmove(holes->list + index, holes->list + index + 1, (--holes->count - index) * sizeof hole);
    return hole;
}

void holes_take(struct holes *holes, struct extent range) {
    size_t index = first_reaching(holes, end_of(range));
    struct extent hole = extract(holes, index);
    insert(holes, index, (struct extent){end_of(range), end_of(hole) - end_of(range)});
    insert(holes, index, (struct extent){hole.offset, range.offset - hole.offset});
}

void holes_give(struct holes *holes, struct extent range) {
    size_t index = first_reaching(holes, range.offset);
    while (index < holes->count && holes->list[index].offset <= end_of(range)) {
        struct extent neighbour = extract(holes, index);
        range = (struct extent){min_size(range.offset, neighbour.offset),
                                range.bytes + neighbour.bytes};
    }
    insert(holes, index, range);
}
