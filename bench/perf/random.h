/* tutti-perf random: cases that are drawn from a seed. */
#ifndef PERF_RANDOM_H
#define PERF_RANDOM_H

#include "setup.h"

/* Why no case fits the flags and the peer, or NULL. */
const char *random_obstacle(const struct setup *setup);

/* Measures and reports each case. Returns whether all of the peer's values were right. */
bool random_run(const struct setup *setup);

#endif
