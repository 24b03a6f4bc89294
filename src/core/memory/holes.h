/* The free ranges of a region that small allocations share. */
#ifndef CORE_MEMORY_HOLES_H
#define CORE_MEMORY_HOLES_H

#include "core/flow.h"

/* In rising order, and none touches the next. */
struct holes {
    struct extent *list;
    size_t count, capacity;
};

/* Makes room for the holes around `taken` ranges, so that neither of the last two can fail. */
bool holes_reserve(struct holes *holes, size_t taken);

/* The lowest offset from `least` on with `bytes` free, or SIZE_MAX. */
size_t holes_find(const struct holes *holes, size_t least, size_t bytes);

void holes_take(struct holes *holes, struct extent range);
void holes_give(struct holes *holes, struct extent range);

#endif
