/* A timeout names all who are missing, with their last calls. A warning comes before it. */
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "failures/suite.h"

/* Rank 1 makes its call only after the failure. */
static void never_calls(struct rank *rank) {
    tutti_config config = rank_config();
    config.name = "lonely";
    CHECK_OK(rank_try_join(rank, &config));
    struct batch *batch = fatal_prepare(rank, rank->data);
    expire_waits(rank);
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    CHECK_ERROR_SAYS("\"lonely\": ");
    CHECK_ERROR_SAYS("rank 1 kept rank 0 waiting in ");
    finish_failed(rank, batch);
}

static int short_timeout_ms(void) {
    return options.platform == PLATFORM_CUDA ? 2000 : 500;
}

static struct batch *join_with_a_short_timeout(struct rank *rank) {
    tutti_config config = rank_config();
    config.timeout_ms = short_timeout_ms();
    test_clock_slow_down();
    CHECK_OK(rank_try_join(rank, &config));
    struct batch *batch = fatal_prepare(rank, &small_sum);
    test_clock_resume();
    return batch;
}

/* No skip ends this wait, so a kernel measures it by the GPU's own timer. */
static void in_real_time(struct rank *rank) {
    struct batch *batch = join_with_a_short_timeout(rank);
    const int64_t start_ms = clock_ms();
    if (rank->index == 0) {
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
        CHECK(clock_ms() - start_ms >= short_timeout_ms() * 9 / 10);
    }
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    finish_failed(rank, batch);
}

/* Rank 1 is later than the first of two timeouts, and then never comes. */
static void changed_in_real_time(struct rank *rank) {
    const int short_ms = short_timeout_ms();
    struct batch *batch = join_with_a_short_timeout(rank);
    CHECK_STATUS(tutti_comm_set_timeout(rank->comm, 0), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_comm_set_timeout(rank->comm, INT64_MAX));
    if (rank->index == 1)
        clock_sleep_ms(2 * short_ms);
    make_two_barriers(rank);
    CHECK_OK(tutti_comm_set_timeout(rank->comm, short_ms));
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    finish_failed(rank, batch);
}

/* The root runs ahead, and then waits for longer than the timeout, but no one call takes as long.
 */
static void a_slow_receiver(struct rank *rank) {
    enum { CALLS = 7, TIMEOUT_MS = 1500 };
    tutti_comm *other;
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &other));
    CHECK_OK(tutti_comm_set_timeout(other, TIMEOUT_MS));
    CHECK_OK(tutti_comm_set_timeout(rank->comm, TIMEOUT_MS));
    for (int i = 0; i < CALLS; i++) {
        int value = rank->index == 0 ? i : -1;
        CHECK_OK(tutti_broadcast(rank->comm, &value, &value, 1, TUTTI_I32, 0, NULL));
        CHECK(value == i);
        if (rank->index == rank->size - 1)
            clock_sleep_ms(TIMEOUT_MS / 4);
    }
    CHECK_OK(tutti_barrier(rank->data ? other : rank->comm, NULL));
    tutti_comm_destroy(other);
}

static bool on_host(void) {
    return options.platform == PLATFORM_HOST;
}

/* Ranks 0 and 2 both wait, and neither is at fault. */
static void two_are_missing(struct rank *rank) {
    make_two_barriers(rank);
    struct batch *batch = fatal_prepare(rank, &small_sum);
    expire_waits(rank);
    if (rank->index % 2 == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    CHECK(expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1) | RANK(3)).call == 3);
    CHECK_ERROR_SAYS("call 3: ranks 1,3 kept rank ");
    CHECK_ERROR_SAYS(" waiting in allreduce(16 x f32, sum) for ");
    CHECK_ERROR_SAYS(") last made call 2, barrier()");
    finish_failed(rank, batch);
}

/* On a GPU, rank 0's blocks wait in all the calls at once, and rank 1's wait for rank 0 too. */
static void one_misses_a_group(struct rank *rank) {
    struct call calls[8];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = (struct call){ALLREDUCE, 2500, .type = TUTTI_F32};
    make_two_barriers(rank);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
    expire_waits(rank);
    if (rank->index == 0)
        CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < LENGTH(calls) && rank->index < 2; i++)
        batch_issue(batch, i, rank->stream);
    if (rank->index == 0)
        tutti_group_end();
    if (rank->index < 2)
        CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_TIMEOUT);
    CHECK(expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(2)).call == 3);
    finish_failed(rank, batch);
}

static void one_misses_an_allocation(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    make_two_barriers(rank);
    expire_waits(rank);
    if (rank->index == 0)
        CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    CHECK_ERROR_SAYS(") last made call 2, barrier()");
}

static atomic_int warnings;

static void count_warning(void *context, tutti_log_level level, const char *text) {
    warnings += strstr(text, "still waiting: call 3: rank 1 kept rank 0 waiting in barrier()") &&
                strstr(text, ") last made call 2, barrier(); the timeout is ");
}

#define LONG_TIMEOUT_MS (100 * PAST_THE_TIMEOUT_MS)

/* The warning proves that the wait has begun, so from then on the test knows how old it is. */
static void *pass_time(void *comm) {
    int64_t skipped_ms = 0;
    /* A skip between a kernel's last look and its pause would make the pause seem another wait's.
     */
    const int first_ms = options.platform == PLATFORM_HOST ? PAUSE_MS : 1000;
    for (int64_t next_ms = clock_ms() + first_ms; warnings == 0; clock_sleep_ms(1))
        if (clock_ms() >= next_ms) {
            test_clock_skip(PAST_THE_TIMEOUT_MS);
            skipped_ms += PAST_THE_TIMEOUT_MS;
            next_ms += 2000;
        }
    clock_sleep_ms(250);
    CHECK(warnings == 1);
    test_clock_skip(LONG_TIMEOUT_MS - PAST_THE_TIMEOUT_MS - skipped_ms);
    clock_sleep_ms(250);
    CHECK_OK(tutti_comm_status(comm));
    test_clock_skip(PAST_THE_TIMEOUT_MS + skipped_ms);
    return NULL;
}

static void a_warning_comes_first(struct rank *rank) {
    tutti_config config = rank_config();
    pthread_t thread;
    config.timeout_ms = LONG_TIMEOUT_MS;
    CHECK_OK(rank_try_join(rank, &config));
    make_two_barriers(rank);
    warnings = 0;
    CHECK_OK(tutti_log_set_callback(count_warning, NULL));
    rank_barrier(rank);
    if (rank->index == 0) {
        test_clock_slow_down();
        CHECK(pthread_create(&thread, NULL, pass_time, rank->comm) == 0);
        tutti_barrier(rank->comm, rank->stream);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    rank_leave(rank);
    CHECK_OK(tutti_log_set_callback(NULL, NULL));
    CHECK(rank->index == 0 || warnings == 0);
}

/* How often the library's threads have gone to sleep. */
static long count_sleeps(void) {
    long sleeps = 0;
    glob_t found;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[8192] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (!file)
            continue;
        const bool is_read = fread(text, 1, sizeof text - 1, file) > 0;
        const char *count = strstr(text, "\nvoluntary_ctxt_switches:");
        if (is_read && count && strstr(text, "Name:\ttutti-"))
            sleeps += strtol(strchr(count, ':') + 1, NULL, 10);
        fclose(file);
    }
    globfree(&found);
    return sleeps;
}

/* A thread that kept its busy period would wake ten times a second. An idle rank that wakes less
   often is not taken for stopped. */
static void idle_and_then_late(struct rank *rank) {
    make_two_barriers(rank);
    struct batch *batch = fatal_prepare(rank, &small_sum);
    rank_barrier(rank);
    clock_sleep_ms(1500);
    const long before = count_sleeps();
    const int64_t start = clock_ms();
    clock_sleep_ms(1500);
    const long sleeps = count_sleeps() - before;
    CHECK_THAT(before > 0 && sleeps <= 7 * (clock_ms() - start) / 1000, "%ld wake-ups", sleeps);
    expire_waits(rank);
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1) | RANK(2) | RANK(3));
    CHECK(!strstr(tutti_last_error(), "stopped"));
    finish_failed(rank, batch);
}

static bool on_default_route_or_nccl(void) {
    return on_default_route() || on_nccl();
}

#define NEVER(name, flags, call)                                                                   \
    { "timeout: a rank never " name, never_calls, 2, NO_COMM | (flags), QUIET, .data = &(call) }

const struct test timeout_tests[] = {
    NEVER("makes a small call", 0, small_sum),
    NEVER("makes a large call", 0, large_sum),
    NEVER("sends", 0, recv_from_1),
    NEVER("receives", 0, send_to_1),
    {"timeout: in real time", in_real_time, 2, NO_COMM, QUIET, .applies = on_default_route},
    {"timeout: changed", changed_in_real_time, 2, NO_COMM, QUIET,
     .applies = on_default_route_or_nccl},
    {"timeout: not for a slow receiver", a_slow_receiver, 3, OWN_COMM, .applies = on_host},
    {"timeout: not for a slow receiver, on another communicator", a_slow_receiver, 3, OWN_COMM,
     .applies = on_host, .data = ""},
    {"timeout: two ranks are missing", two_are_missing, 4, OWN_COMM | LIGHT, .settings = QUIET},
    {"timeout: a rank misses a group", one_misses_a_group, 3, OWN_COMM, QUIET,
     .applies = on_default_route},
    {"timeout: a rank misses an allocation", one_misses_an_allocation, 2, OWN_COMM,
     .settings = QUIET},
    {"timeout: a warning comes first", a_warning_comes_first, 2, NO_COMM,
     .settings = "TUTTI_LOG=warn"},
    {"timeout: idle ranks seldom wake, and are then late", idle_and_then_late, 4,
     OWN_COMM | OWN_PROCESSES, QUIET, .applies = on_default_route_or_nccl},
    {0},
};
