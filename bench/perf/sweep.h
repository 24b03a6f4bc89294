/* The rows of a run. */
#ifndef PERF_SWEEP_H
#define PERF_SWEEP_H

#include "backend.h"
#include "options.h"

/* Tutti comes first. The others are one peer, at different settings. */
struct lineup {
    int count;
    struct backend backends[1 + MAX_PEERS];
};

/* Why the peer could take part in no row, or NULL. */
const char *sweep_peer_obstacle(const struct lineup *lineup);

/* Measures and reports every type, operation, root and size that the options ask for. */
void sweep_run(const struct lineup *lineup);

#endif
