/* What the tests of fatal errors share. */
#ifndef SUPPORT_FATAL_H
#define SUPPORT_FATAL_H

#include "support/batch.h"

/* These tests cause errors on purpose. */
#define QUIET "TUTTI_LOG=off"

/* The counts of floats that take each algorithm. */
enum { FEW = 16, MANY = 409600 };

struct batch *fatal_prepare(struct rank *rank, const struct call *call);

/* Issues the one call of the batch and waits. On a GPU it is the wait that fails. */
tutti_status fatal_attempt(const struct rank *rank, const struct batch *batch);

/* Waits, without making a call, until the communicator fails. It then resumes the test clock. */
tutti_status await_failure(const struct rank *rank);

#define RANK(index) (1U << (index))

/* The same, and checks the status and the set of ranks at fault. The reason becomes the last
   error. */
tutti_failure expect_failure(const struct rank *rank, tutti_status status, unsigned ranks);

/* Every later call gives the same status and the same sentence. */
void fatal_check_sticky(const struct rank *rank, const struct batch *batch, tutti_status status);

#endif
