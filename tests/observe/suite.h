/* The tests of what shows a job: status, traces, NVTX and the log. */
#ifndef OBSERVE_SUITE_H
#define OBSERVE_SUITE_H

#include "support/batch.h"
#include "support/clock.h"
#include "support/test.h"

extern const struct test status_tests[], job_tests[], trace_tests[], log_tests[], gpu_tests[];

/* status.c */

/* Of a rank's process. Collective. */
int pid_of(const struct rank *rank, int index);

/* Looks until the process's status holds `words`, and gives it. It lasts until the next look. */
const char *await_status(int pid, const char *words);

/* trace.c */

/* Collective: joins with TUTTI_TRACE set to one new file for all ranks. */
void trace_start(struct rank *rank, const char *name);

/* Collective: leaves, and reads the file, which it removes. */
void trace_finish(struct rank *rank);

/* In microseconds. */
struct span {
    double begin, end;
};

/* The first slice whose record holds `words`, on a row whose title starts with `row`. */
struct span trace_find(const char *row, const char *words);

#endif
