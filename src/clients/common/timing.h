/* The tools' clock, and the loop that times several ways to do the same work. */
#ifndef COMMON_TIMING_H
#define COMMON_TIMING_H

#include <stdint.h>
#include <time.h>

enum { NS_PER_SECOND = 1000000000 };

static inline int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* Seconds per call, until the calls had finished and until the work of tutti-perf --matmul had. */
struct timing {
    double calls, matmul;
};

struct timing_plan {
    /* Times one candidate. It is collective, and gives every rank the same result. */
    struct timing (*time)(void *context, int candidate, int iterations);
    void *context;
    int candidates, repeats;
    int iterations; /* raised until candidate 0 takes about `min_seconds`, if that is not 0 */
    double min_seconds, calls_per_iteration;
};

/* Gives each candidate's median, and returns the iterations that it chose. */
int timing_compare(const struct timing_plan *plan, struct timing *medians);

/* It sorts the values. */
double median(double *values, int count);

#endif
