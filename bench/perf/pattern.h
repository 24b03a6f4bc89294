/* Inputs, and the results that they must give. */
#ifndef PERF_PATTERN_H
#define PERF_PATTERN_H

#include "collectives.h"

/* A share repeats after this many elements, so it is made and checked at the speed of memory. A
   prime divides no chunk size, so data that lands in the wrong chunk still shows. */
enum { PATTERN_PERIOD = 4099 };

/* One period, or the whole share if that is shorter. */
struct pattern {
    size_t length; /* in bytes */
    unsigned char bytes[PATTERN_PERIOD * sizeof(uint64_t)];
};

/* What `origin` names in the given round: one rank's input, or the reduction of all ranks'. The
   share has `count` elements. */
void pattern_make(struct pattern *pattern, const struct call *call, struct origin origin,
                  size_t count, unsigned round);

/* A hash of both, whose bits look random. */
uint64_t pattern_mix(uint64_t seed, uint64_t value);

/* The bits of this rank's factor in a pre-scaled sum. */
uint64_t pattern_scalar(tutti_type type);

#endif
