/* Bodies for tests whose data is a memory_kind. The conformance suite gives them the driver's
   kinds, and the hardware tests those of cudart. */
#ifndef SUPPORT_MEMORY_TESTS_H
#define SUPPORT_MEMORY_TESTS_H

#include "support/rank.h"

/* Rank 1 uses that kind, and the others plain memory. */
void memory_on_one_rank(struct rank *rank);

/* Frees and allocates between calls. A library that remembers allocations by their address would
   go on using the freed one. */
void reuse_an_address(struct rank *rank);

#endif
