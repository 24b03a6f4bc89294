/* What the failure tests share. Each is written once, and runs on every route of meson.build that
   it applies to. They use only the public API and the test clock. */
#ifndef FAILURES_SUITE_H
#define FAILURES_SUITE_H

#include "support/fatal.h"
#include "support/process.h"
#include "support/test.h"
#include "support/test_clock.h"
#include "support/worker.h"

extern const struct test mismatch_tests[], random_tests[], timeout_tests[], abort_tests[],
    departure_tests[], death_tests[], stop_tests[], late_peer_tests[], plugin_tests[],
    rerouting_tests[], link_tests[], mixed_tests[], stream_tests[], nccl_tests[];

/* Of each algorithm, and with sends that are longer than any pipe. */
extern const struct call small_sum, large_sum, recv_from_1, send_to_1, recv_from_2, send_to_2;

/* Long enough that the other ranks are usually waiting by then. Nothing depends on it. */
enum { PAUSE_MS = 30 };

/* Conditions for a test's `applies`. */
bool on_nccl(void);
bool on_one_node(void);
bool on_default_route(void); /* one node, with no transport forced */

/* Whether a rank's call may end well although another's differs: it receives nothing, or, on a
   transport that only moves bytes, nothing but what a root with the very same call sends. */
bool may_run_ahead(const struct rank *rank, const struct call *own, const struct call *roots);

/* Collective: makes two good calls, and waits for them. */
void make_two_barriers(const struct rank *rank);

/* Collective: NCCL's first transfer between two ranks would wait on the host. */
void connect_pairs(struct rank *rank);

/* Collective: whatever the ranks wait for next times out. expect_failure ends that. */
static inline void expire_waits(const struct rank *rank) {
    test_clock_skip_when_blocked(rank, PAST_THE_TIMEOUT_MS);
}

/* Checks that the failure is final, that the stream goes on and that NCCL is aborted. Destroys the
   batch. */
void finish_failed(const struct rank *rank, struct batch *batch);

/* That rank aborts, and all who still have the communicator must hear of it. */
void abort_from(const struct rank *rank, int aborter);

/* Makes the batch's one call, while another thread aborts the communicator. */
tutti_status attempt_and_abort(const struct rank *rank, const struct batch *batch);

/* Returns at once. Another thread then kills the process. */
void die_after_a_pause(void);

/* A host function that holds its stream until the semaphore is posted. */
void hold_stream(void *semaphore);

#define ON_HOST_NODES(name, body, nodes, ...)                                                      \
    ON_NODES("nodes: " name, body, nodes, .settings = QUIET, .flags = HOST_ONLY | __VA_ARGS__)

#endif
