/* tutti-perf bandwidth: the speed of each link, one at a time. */
#ifndef PERF_BANDWIDTH_H
#define PERF_BANDWIDTH_H

#include "setup.h"

enum { LATENCY_BYTES = 8 };

/* Returns whether all data arrived intact. */
bool bandwidth_run(const struct setup *setup);

#endif
