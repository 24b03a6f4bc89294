/* An NCCL that hangs in its destroy holds up neither tutti_comm_destroy nor, for long, the exit. */
#include <pthread.h>

#include "nccl/suite.h"
#include "support/test_clock.h"

static void *release_soon(void *unused) {
    clock_sleep_ms(100);
    nccl_double()->fault = NCCL_WORKS;
    return unused;
}

/* The process exits at once. Unless that waits for NCCL, the driver reports what is left. */
static void destroy_does_not_hang(struct rank *rank) {
    pthread_t thread = 0;
    rank_join(rank);
    nccl_double()->fault = NCCL_DESTROY_HANGS;
    rank_leave(rank);
    CHECK(nccl_double()->destroyed == 0);
    CHECK(pthread_create(&thread, NULL, release_soon, NULL) == 0 && pthread_detach(thread) == 0);
}

/* As when a peer of the node keeps its communicator. The test ends long before this timeout. */
static void the_exit_is_not_held(struct rank *rank) {
    tutti_config config = TUTTI_CONFIG_INIT;
    CHECK_OK(rank_try_join(rank, &config));
    nccl_double()->fault = NCCL_DESTROY_HANGS;
    rank_leave(rank);
    test_clock_skip_when_blocked(NULL, 10000);
}

const struct test exit_tests[] = {
    {"the exit does not wait for long", the_exit_is_not_held, 1, ALONE,
     .settings = FORCED " CUSIM_CHECK_LEAKS=0"},
    {"the exit waits for NCCL, and destroy does not", destroy_does_not_hang, 1, ALONE,
     .settings = FORCED},
    {0},
};
