/* One timing, or one check, of one backend. All ranks call these together, and all get the same
   result. Each starts with a barrier and ends with an idle stream, so the kernels of two backends
   never meet. */
#ifndef PERF_MEASURE_H
#define PERF_MEASURE_H

#include "backend.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"

/* Whose time a timing gives. */
enum job_op measure_average(void);

struct timing measure_time(const struct backend *backend, struct call call, int iterations);

struct check {
    bool done;    /* not with --check 0, nor for an in-place form that the backend lacks */
    size_t wrong; /* elements, on all ranks */
};

struct check measure_wrong(const struct backend *backend, struct call call);

#endif
