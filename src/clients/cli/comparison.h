/* What `tutti tune` concludes from its timings. */
#ifndef CLI_COMPARISON_H
#define CLI_COMPARISON_H

#include <math.h>

#include "allreduce_timer.h"

enum { MAX_SIZES = 32 };

/* A smaller gain may be noise. */
#define MIN_GAIN 1.03

/* The times of several communicators, at rising sizes. */
struct comparison {
    int candidates, sizes;
    size_t bytes[MAX_SIZES];
    double seconds[MAX_SIZES][MAX_CANDIDATES];
};

/* The geometric mean of the first candidate's time over this one's. */
static inline double comparison_gain(const struct comparison *comparison, int candidate) {
    double sum = 0;
    for (int size = 0; size < comparison->sizes; size++)
        sum += log(comparison->seconds[size][0] / comparison->seconds[size][candidate]);
    return exp(sum / comparison->sizes);
}

/* The first, unless another is clearly faster. */
static inline int comparison_winner(const struct comparison *comparison) {
    int best = 0;
    for (int candidate = 1; candidate < comparison->candidates; candidate++)
        if (comparison_gain(comparison, candidate) >
            fmax(comparison_gain(comparison, best), MIN_GAIN))
            best = candidate;
    return best;
}

/* The size up to which the second candidate should serve, and after which the first. All sizes
   count, so that one stray timing does not decide. */
static inline size_t comparison_switch_point(const struct comparison *comparison) {
    size_t limit = 0;
    double sum = 0, best = 0;
    for (int size = 0; size < comparison->sizes; size++) {
        sum += log(comparison->seconds[size][0] / comparison->seconds[size][1] / MIN_GAIN);
        if (sum > best) {
            best = sum;
            limit = comparison->bytes[size];
        }
    }
    return limit;
}

#endif
