/* The tests of a process that forks, is suspended, runs short, or has lost its standard streams or
   its last thread. They run on one node, and inside tests/nodes/cluster. */
#ifndef PROCESS_SUITE_H
#define PROCESS_SUITE_H

#include <sys/types.h>

#include "support/fatal.h"
#include "support/test.h"

extern const struct test fork_tests[], guest_tests[], shortage_tests[], stop_tests[];

/* They change their processes, and make their own communicators. */
#define BASE_FLAGS (HOST_ONLY | NO_COMM | OWN_PROCESSES)

/* Collective: checks an allreduce, whose values depend on `step`. */
void check_sum(tutti_comm *comm, int step);

/* Waits until the communicator fails so. `ranks` has a bit for each rank that must be at fault. */
void expect_failure(tutti_comm *comm, tutti_status status, unsigned ranks);

/* A child that dies with this process. await_child checks that it exits with 0. */
pid_t fork_child(void);
void await_child(pid_t child);

#endif
