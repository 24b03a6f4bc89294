/* The tests of a process that holds many communicators, forks, runs short, or has lost its standard
   streams or its last thread. They run on one node, and inside tests/nodes/cluster. */
#ifndef PROCESS_SUITE_H
#define PROCESS_SUITE_H

#include "support/fatal.h"
#include "support/process.h"
#include "support/test.h"

extern const struct test context_tests[], fork_tests[], stdio_and_exit_tests[], shortage_tests[];

/* They change their processes, and make their own communicators. */
#define BASE_FLAGS (HOST_ONLY | NO_COMM | OWN_PROCESSES)

#endif
