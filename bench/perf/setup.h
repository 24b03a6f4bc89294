/* The device, the buffers and the backends of a run. */
#ifndef PERF_SETUP_H
#define PERF_SETUP_H

#include "backend.h"
#include "options.h"

/* Tutti comes first. The others are one peer, at different settings. */
struct setup {
    int count;
    bool is_shared; /* -R has been applied */
    struct backend backends[1 + MAX_PEERS];
    size_t gpu_bytes, host_bytes; /* of Tutti's communicator, on the rank that holds most */
};

/* Unless it is open. */
void setup_open_device(void);

/* Opens what the options ask for and no earlier case has left open. Until the case ends, a failure
   aborts its backends. */
const struct setup *setup_begin_case(void);
void setup_end_case(void);

/* Ends the case, if there is one, and closes all that is open. */
void setup_close(void);

#endif
