/* How a communicator ends. */
#ifndef DROP_IN_ENDING_H
#define DROP_IN_ENDING_H

#include "handle.h"

/* Ends this rank's unfinished work, if it has any. The caller has `own_uses` of the handle. */
void ending_stop_work(ncclComm_t comm, uint64_t own_uses);

#endif
