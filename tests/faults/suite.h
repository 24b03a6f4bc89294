/* What the tests of this suite share. They run on every transport, on one node and on several. */
#ifndef FAULTS_SUITE_H
#define FAULTS_SUITE_H

#include "support/fatal.h"
#include "support/test.h"

extern const struct test mismatch_tests[], lateness_tests[];

/* Waits, without making a call, until the communicator fails so. `ranks` has a bit for each rank
   that must be at fault. The reason becomes the last error. */
tutti_failure expect_blame(const struct rank *rank, tutti_status status, unsigned ranks);

/* Collective: sets rank->comm to one with a short timeout, and makes two good calls. */
void join_with_timeout(struct rank *rank, int64_t least_ms);

static inline void join_impatiently(struct rank *rank) {
    join_with_timeout(rank, options.platform == PLATFORM_CUDA ? 2000 : 500);
}

/* Whether calls on the rank's stream return before they run. */
static inline bool is_queued(const struct rank *rank) {
    return rank->device != TUTTI_HOST && !options.staged;
}

#ifdef HAVE_CUDA
extern const struct test stream_tests[];
#endif

#endif
