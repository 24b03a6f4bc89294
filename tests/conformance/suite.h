/* The tables of the conformance suite. */
#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

#include "support/batch.h"
#include "support/random.h"
#include "support/trial.h"

extern const struct trial arithmetic_trials[], size_trials[], program_trials[], machine_trials[],
    transfer_trials[], group_trials[], split_trials[], mixture_trials[];

/* Only in a build with CUDA. */
extern const struct trial stream_trials[], graph_trials[], memory_trials[];

#endif
