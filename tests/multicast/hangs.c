/* A driver that hangs costs a deadline. It returns before each test ends, and the simulated driver
   then reports whatever was not undone. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "multicast/owned.h"
#include "support/clock.h"
#include "support/cusim.h"

static const struct call sample = {ALLREDUCE, 3001, .type = TUTTI_I32};

static bool has_waiting_thread(void) {
    bool has = false;
    glob_t found;
    CHECK(glob("/proc/self/task/*/comm", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        has |= file && fgets(name, sizeof name, file) && strstr(name, "tutti-multicast");
        if (file)
            fclose(file);
    }
    globfree(&found);
    return has;
}

void let_the_driver_return(void) {
    CUSIM(cusim_hang_multicast)(NULL);
    while (has_waiting_thread())
        clock_sleep_ms(2);
}

static tutti_status try_join(struct rank *rank, const char *transports) {
    tutti_config config = rank_config();
    config.transports = transports;
    config.timeout_ms = 6000;
    return rank_try_join(rank, &config);
}

/* Only rank 0 creates an object. */
static void at_creation(struct rank *rank) {
    const char *function = rank->data;
    use_profile(ALL_CHECKED);
    if (function && rank->index == (strcmp(function, "cuMulticastCreate") != 0))
        CUSIM(cusim_hang_multicast)(function);
    CHECK_OK(try_join(rank, NULL));
    CHECK(describes(rank, "multicast: unavailable: ") && describes(rank, " within 3000 ms"));
    batch_run(rank, &sample, 1);
    rank_leave(rank);
    CHECK_STATUS(try_join(rank, "multicast"), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("has not returned from an earlier multicast call");
    let_the_driver_return();
    CHECK(join_switch(rank, "multicast"));
    batch_run(rank, &sample, 1);
}

static void in_an_allocation(struct rank *rank) {
    CHECK_OK(try_join(rank, "multicast"));
    CUSIM(cusim_hang_multicast)(rank->index == 1 ? "cuMulticastBind" : NULL);
    CHECK_OK(owned_open(rank));
    owned_run(rank, &sample, 0, false);
    owned_close();
    let_the_driver_return();
    batch_run(rank, &sample, 1);
}

static void in_a_destroy(struct rank *rank) {
    CHECK_OK(try_join(rank, "multicast"));
    CUSIM(cusim_hang_multicast)("cuMulticastUnbind");
    rank_leave(rank);
    CHECK(has_waiting_thread());
    let_the_driver_return();
}

static void *abort_during_the_bind(void *comm) {
    clock_sleep_ms(500);
    tutti_comm_abort(comm);
    return NULL;
}

/* The wait ends before the bind's deadline of 30 s. */
static void until_an_abort(struct rank *rank) {
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_buffer *buffer = NULL;
    pthread_t thread;
    config.transports = "multicast";
    CHECK_OK(rank_try_join(rank, &config));
    CUSIM(cusim_hang_multicast)("cuMulticastBind");
    const int64_t start = clock_ms();
    CHECK(rank->index != 0 ||
          pthread_create(&thread, NULL, abort_during_the_bind, rank->comm) == 0);
    CHECK_STATUS(tutti_buffer_create(rank->comm, OWNED_BYTES, TUTTI_U8, &buffer),
                 TUTTI_ERR_ABORTED);
    CHECK(clock_ms() - start < 25000);
    if (rank->index == 0)
        pthread_join(thread, NULL);
    rank_leave(rank);
    let_the_driver_return();
}

#define QUIET "TUTTI_LOG=off"

const struct test hang_tests[] = {
    {"hangs: every bind", at_creation, 3, ON_A_NEW_NODE,
     .settings = QUIET " CUSIM_MULTICAST=hangs"},
    {"hangs: a creation", at_creation, 3, ON_A_NEW_NODE | LONG, QUIET, .data = "cuMulticastCreate"},
    {"hangs: one rank's joining", at_creation, 3, ON_A_NEW_NODE | LONG, QUIET,
     .data = "cuMulticastAddDevice"},
    {"hangs: one rank's mapping", at_creation, 3, ON_A_NEW_NODE | LONG, QUIET, .data = "cuMemMap"},
    {"hangs: one rank's bind of a buffer", in_an_allocation, 2, ON_A_NEW_NODE, .settings = QUIET},
    {"hangs: an unbind", in_a_destroy, 2, ON_A_NEW_NODE, .settings = QUIET},
    {"hangs: an abort ends the wait", until_an_abort, 2, ON_A_NEW_NODE, .settings = QUIET},
    {0},
};
