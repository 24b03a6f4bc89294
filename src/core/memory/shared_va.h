/* Reserved addresses that several ranks of one process hold together.

   Host ranks of one process then see their shared memory at the same addresses. That saves a
   mapping for each pair, and ThreadSanitizer, which goes by address, can follow their flags. */
#ifndef CORE_MEMORY_SHARED_VA_H
#define CORE_MEMORY_SHARED_VA_H

#include "control/oob/oob.h"
#include "device/device.h"

/* Collective over ranks of one process. Sets *base if this rank holds them, even after a
   failure. */
tutti_status shared_va_reserve(struct oob *oob, struct device *device, size_t bytes, char **base);

/* As oob_node_vote, after the ranks have mapped their parts there. */
tutti_status shared_va_vote(struct oob *oob, tutti_status mine);

/* Local. The last holder gives the addresses back, with what is mapped there. */
void shared_va_release(struct device *device, char *base);

#endif
