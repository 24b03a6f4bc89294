/* The rows of a run. */
#ifndef PERF_SWEEP_H
#define PERF_SWEEP_H

#include "measure.h"
#include "setup.h"

/* Gives each backend's median time for a call, and returns the iterations that it chose. */
int sweep_time(const struct backend *backends, int count, const struct call *call,
               struct timing *medians);

/* Why the peer could take part in no row, or NULL. */
const char *sweep_peer_obstacle(const struct setup *setup);

/* Measures and reports every type, operation, root and size that the options ask for. */
void sweep_run(const struct setup *setup);

#endif
