/* Stops a communicator's work, for abort, revoke and shrink. */
#ifndef DROP_IN_DESTROY_H
#define DROP_IN_DESTROY_H

#include "handle.h"

/* Aborts this rank's unfinished work, if it has any. The caller has `own_uses` references of kind
   REF_USE. */
void abort_unfinished_work(ncclComm_t comm, uint64_t own_uses);

#endif
