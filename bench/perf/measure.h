/* One timing, or one check, of one backend. All ranks call these together, and all get the same
   result. Each starts with a barrier and ends with an idle stream, so the kernels of two backends
   never meet. */
#ifndef PERF_MEASURE_H
#define PERF_MEASURE_H

#include "backend.h"

/* Seconds per call. */
double measure_time(const struct backend *backend, struct call call, int iterations);

/* The wrong elements on all ranks. */
size_t measure_wrong(const struct backend *backend, struct call call);

#endif
