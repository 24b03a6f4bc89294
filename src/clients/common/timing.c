/* Chooses how long to time, and interleaves the candidates. */
#include "clients/common/timing.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "clients/common/fail.h"

static int compare_values(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *values, int count) {
    qsort(values, count, sizeof *values, compare_values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Every candidate runs the same number, so that each passes through the same amount of memory. */
static int choose_iterations(const struct timing_plan *plan) {
    int iterations = plan->iterations;
    if (plan->min_seconds == 0)
        return iterations;
    /* A short run overstates the time of a call, so it takes a few to get there. */
    for (;;) {
        double seconds = plan->time(plan->context, 0, iterations).calls * plan->calls_per_iteration;
        double wanted = fmin(plan->min_seconds / seconds, INT_MAX);
        if (wanted < 2.0 * iterations)
            return (int)fmax(wanted, iterations);
        iterations = (int)wanted;
    }
}

/* Interleaving spreads any drift in the machine's speed over all the candidates. Each repeat starts
   with the next one, since a candidate inherits the caches and clocks that the last one left. */
int timing_compare(const struct timing_plan *plan, struct timing *medians) {
    const int iterations = choose_iterations(plan), count = plan->candidates;
    const int repeats = plan->repeats;
    double *calls = allocate((size_t)count * repeats, sizeof *calls);
    double *matmul = allocate((size_t)count * repeats, sizeof *matmul);
    for (int repeat = 0; repeat < repeats; repeat++)
        for (int step = 0; step < count; step++) {
            int i = (repeat + step) % count;
            struct timing timing = plan->time(plan->context, i, iterations);
            calls[i * repeats + repeat] = timing.calls;
            matmul[i * repeats + repeat] = timing.matmul;
        }
    for (int i = 0; i < count; i++)
        medians[i] = (struct timing){median(&calls[i * repeats], repeats),
                                     median(&matmul[i * repeats], repeats)};
    free(calls);
    free(matmul);
    return iterations;
}
