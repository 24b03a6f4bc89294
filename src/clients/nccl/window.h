/* A handle's windows. */
#ifndef DROP_IN_WINDOW_H
#define DROP_IN_WINDOW_H

#include "handle.h"

/* Those that the program has deregistered. It waits for the rank's queued calls. */
void windows_free_closed(ncclComm_t comm);

/* Once the rank is gone. */
void windows_free_all(ncclComm_t comm);

#endif
