/* Memory that a communicator owns or has registered, as --memory asks. */
#ifndef SUPPORT_BUFFER_MODE_H
#define SUPPORT_BUFFER_MODE_H

#include "support/memory.h"
#include "support/rank.h"

/* Collective; otherwise as memory_create. Only plain memory gives way to owned memory, and any kind
   may be registered. */
struct memory buffer_mode_allocate(struct rank *rank, const struct memory_kind *kind, size_t bytes);

#endif
