/* The device, the buffers and the backends of a run. */
#ifndef PERF_LINEUP_H
#define PERF_LINEUP_H

#include "backend.h"
#include "options.h"

/* Tutti comes first. The others are one peer, at different settings. */
struct lineup {
    int count;
    bool is_shared; /* -R has been applied */
    struct backend backends[1 + MAX_PEERS];
    size_t gpu_bytes, host_bytes; /* of Tutti's communicator, on the rank that holds most */
};

/* Unless it is open. */
void lineup_open_device(void);

/* Opens what the options ask for and no earlier case has left open. Until the case ends, a failure
   aborts its backends. */
const struct lineup *lineup_begin_case(void);
void lineup_end_case(void);

/* Ends the case, if there is one, and closes all that is open. */
void lineup_close(void);

#endif
