/* The transport `nccl` on the double of its library. The conformance suite covers what it delivers.
 */
#ifndef NCCL_SUITE_H
#define NCCL_SUITE_H

#include "support/fatal.h"
#include "support/nccl_double.h"
#include "support/test.h"

/* The double's faults and counts belong to a process. */
#define ALONE (SIM_ONLY | NO_COMM | OWN_PROCESSES)
#define ANY_NCCL (GPU_ONLY | NO_COMM | OWN_PROCESSES)
#define FORCED QUIET " TUTTI_TRANSPORTS=nccl"

extern const struct test start_tests[], exit_tests[], group_tests[], fusion_tests[];

#endif
