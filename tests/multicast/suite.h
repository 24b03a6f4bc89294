/* The tables of the multicast suite, and what they share. */
#ifndef MULTICAST_SUITE_H
#define MULTICAST_SUITE_H

#include "support/batch.h"
#include "support/test.h"

extern const struct test object_tests[], call_tests[], choice_tests[], fallback_tests[],
    hang_tests[];

/* A simulated node that has its own variables. */
enum { ON_A_NEW_NODE = SIM_ONLY | NO_COMM | OWN_PROCESSES };

/* Collective: a communicator with these transports. Where the real GPUs have no switch, it skips
   the test and gives false. */
bool join_switch(struct rank *rank, const char *transports);

#define GPU_LINE(gpu, value) "GPU-c0de51a0-0000-4000-8000-00000000000" #gpu " = " value "\n"
#define ALL_CHECKED                                                                                \
    "[multicast]\n" GPU_LINE(0, "on") GPU_LINE(1, "on") GPU_LINE(2, "on") GPU_LINE(3, "on")        \
        GPU_LINE(4, "on") GPU_LINE(5, "on") GPU_LINE(6, "on") GPU_LINE(7, "on")

/* For the rest of the process, TUTTI_PROFILE has these sections. */
void use_profile(const char *sections);

/* Ends the simulated driver's hang, and waits for the calls that the library had abandoned. */
void let_the_driver_return(void);

/* Whether tutti_comm_describe holds this text. */
bool describes(const struct rank *rank, const char *text);

/* Collective: issues and verifies a batch. In simulation it also checks whether the switch has
   touched `memory` on some rank, or any memory if that is NULL. */
void run_and_expect_switch(struct rank *rank, struct batch *batch, const void *memory,
                           bool expected, const struct call *call);

#endif
