/* The rows of a run. */
#ifndef PERF_SWEEP_H
#define PERF_SWEEP_H

#include "report.h"

/* Gives each backend's median time for a call, and returns the iterations that it chose. */
int sweep_time(const struct backend *backends, int count, const struct call *call,
               struct timing *medians);

/* Times and checks a call. `peer` is set if there is one. */
void sweep_measure(const struct backend *backends, int count, const struct call *call,
                   struct result *tutti, struct result *peer);

/* Fills every backend's areas with valid inputs for calls like this one. */
void sweep_prime(const struct setup *setup, const struct call *call);

/* Why the peer could take part in no row, or NULL. */
const char *sweep_peer_obstacle(const struct setup *setup);

/* Measures and reports every type, operation, root and size that the options ask for. */
void sweep_run(const struct setup *setup);

#endif
