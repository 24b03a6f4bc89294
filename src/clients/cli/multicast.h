/* The check by which `tutti tune` turns transport multicast on. `gpu` is this rank's own. */
#ifndef CLI_MULTICAST_H
#define CLI_MULTICAST_H

#include <stdio.h>

#include "clients/common/job.h"

/* Collective. Whether every rank's GPU claims to support it. */
bool multicast_is_offered(int gpu);

/* Collective. Whether its results are those of cuda_ipc. Rank 0 shows the outcome, and writes it to
   `profile`. */
bool multicast_check(int gpu, size_t largest_bytes, FILE *profile);

/* Sets TUTTI_PROFILE to a profile that only turns it on. That lasts until the caller closes the
   descriptor that this gives. */
int multicast_enable_temporarily(int gpu);

#endif
