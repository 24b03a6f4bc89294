/* The tables of the API suite. */
#ifndef API_SUITE_H
#define API_SUITE_H

#include "support/batch.h"
#include "support/trial.h"

extern const struct trial query_trials[], argument_trials[], creation_trials[], setting_trials[],
    mismatch_trials[], failure_trials[], lifetime_trials[], group_trials[], nonblocking_trials[],
    cost_trials[], multicast_trials[], profile_trials[], wrapper_trials[], request_trials[];

/* Only in a build with the simulated driver. */
extern const struct trial node_trials[];

#endif
