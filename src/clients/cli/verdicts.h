/* What `tutti tune` concludes from its timings. */
#ifndef CLI_VERDICTS_H
#define CLI_VERDICTS_H

#include <math.h>

#include "stopwatch.h"

enum { MOST_SIZES = 32 };

/* A smaller gain may be noise. */
#define LEAST_GAIN 1.03

/* The times of several communicators, at rising sizes. */
struct race {
    int rivals, sizes;
    size_t bytes[MOST_SIZES];
    double seconds[MOST_SIZES][MOST_RIVALS];
};

/* The geometric mean of the first rival's time over this one's. */
static inline double race_gain(const struct race *race, int rival) {
    double sum = 0;
    for (int size = 0; size < race->sizes; size++)
        sum += log(race->seconds[size][0] / race->seconds[size][rival]);
    return exp(sum / race->sizes);
}

/* The first, unless another is clearly faster. */
static inline int race_winner(const struct race *race) {
    int best = 0;
    for (int rival = 1; rival < race->rivals; rival++)
        if (race_gain(race, rival) > fmax(race_gain(race, best), LEAST_GAIN))
            best = rival;
    return best;
}

/* The size up to which the second rival should serve, and after which the first. All sizes have a
   say, so that one stray timing does not decide. */
static inline size_t race_switch_point(const struct race *race) {
    size_t limit = 0;
    double sum = 0, best = 0;
    for (int size = 0; size < race->sizes; size++) {
        sum += log(race->seconds[size][0] / race->seconds[size][1] / LEAST_GAIN);
        if (sum > best) {
            best = sum;
            limit = race->bytes[size];
        }
    }
    return limit;
}

#endif
