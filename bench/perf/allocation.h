/* tutti-perf allocation: the time to make and destroy a communicator's buffers. */
#ifndef PERF_ALLOCATION_H
#define PERF_ALLOCATION_H

#include "setup.h"

void allocation_run(const struct setup *setup);

#endif
