/* Two owned buffers as the memory of batches, so that a batch of one call lies at the same offsets
   on every rank. */
#ifndef MULTICAST_OWNED_H
#define MULTICAST_OWNED_H

#include "multicast/suite.h"

/* Too large to share a region. */
enum { OWNED_BYTES = 2 << 20 };

/* Collective. */
tutti_status owned_open(struct rank *rank);
void owned_close(void);

/* Runs a call whose buffers start `shift` bytes further in on this rank, and checks whether the
   switch worked in them. */
void owned_run(struct rank *rank, const struct call *call, size_t shift, bool is_zcopy);

#endif
