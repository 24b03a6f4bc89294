/* The transport `nccl` on the double of its library. The conformance suite covers what it delivers.
 */
#ifndef NCCL_SUITE_H
#define NCCL_SUITE_H

#include "sim/nccl/control.h"
#include "support/fatal.h"
#include "support/test.h"

/* The double's faults and counts belong to a process. */
#define ALONE (SIM_ONLY | NO_COMM | OWN_PROCESSES)
#define ANY_NCCL (GPU_ONLY | NO_COMM | OWN_PROCESSES)
#define FORCED QUIET " TUTTI_TRANSPORTS=nccl"

/* Loads the double, if the library has not. */
struct nccl_control *control(void);

/* Waits until NCCL's communicators have been aborted or destroyed, as `count` says. */
void await_all(const atomic_int *count);

extern const struct test start_tests[], failure_tests[], group_tests[];

#endif
