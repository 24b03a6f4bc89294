/* Finds the best values of the tunable settings, for one kind of communicator. */
#ifndef CLI_SEARCH_H
#define CLI_SEARCH_H

#include <stdio.h>

#include "clients/common/job.h"

struct search_limits {
    size_t largest_bytes;
    int repeats;
};

/* Collective. Rank 0 shows the progress, and writes a section to `profile`. False, with the reason
   in tutti_last_error, if there can be no such communicator. */
bool search_run(int device, struct search_limits limits, FILE *profile);

#endif
