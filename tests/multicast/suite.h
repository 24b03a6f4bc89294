/* The tables of the multicast suite, and what they share. */
#ifndef MULTICAST_SUITE_H
#define MULTICAST_SUITE_H

#include "support/batch.h"
#include "support/trial.h"

extern const struct trial object_trials[], call_trials[], fallback_trials[];

/* A simulated node that has its own variables. */
enum { ON_A_NEW_NODE = SIM_ONLY | NO_COMM | OWN_PROCESSES };

/* Collective: a communicator with these transports. Where the real GPUs have no switch, it skips
   the trial and gives false. */
bool join_switch(struct rank *rank, const char *transports);

/* Whether tutti_comm_describe holds this text. */
bool describes(const struct rank *rank, const char *text);

/* Collective: issues and verifies a batch. In simulation it also checks whether the switch has
   touched `memory` on some rank, or any memory if that is NULL. */
void run_and_expect_switch(struct rank *rank, struct batch *batch, const void *memory,
                           bool expected, const struct call *call);

#endif
