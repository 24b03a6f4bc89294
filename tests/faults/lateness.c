/* A timeout names all who are missing, with their last calls, and a death names its host. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults/suite.h"
#include "support/clock.h"
#include "support/gpu.h"
#include "support/process.h"
#include "support/worker.h"

static const struct call usual = {ALLREDUCE, FEW, .type = TUTTI_F32};

/* Ranks 1 and 3 never call. Ranks 0 and 2 both wait, and neither is at fault. */
static void two_are_missing(struct rank *rank) {
    join_impatiently(rank);
    struct batch *batch = fatal_prepare(rank, &usual);
    rank_barrier(rank);
    if (rank->index % 2 == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    CHECK(expect_blame(rank, TUTTI_ERR_TIMEOUT, 1 << 1 | 1 << 3).call == 3);
    CHECK_ERROR_SAYS("call 3: ranks 1,3 kept rank ");
    CHECK_ERROR_SAYS(" waiting in allreduce(16 x f32, sum) for ");
    CHECK_ERROR_SAYS(") last made call 2, barrier()");
    rank_leave(rank);
    batch_destroy(batch);
}

static void one_misses_an_allocation(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    join_impatiently(rank);
    if (rank->index == 0)
        CHECK_STATUS(tutti_buffer_create(rank->comm, 8, TUTTI_U8, &buffer), TUTTI_ERR_TIMEOUT);
    expect_blame(rank, TUTTI_ERR_TIMEOUT, 1 << 1);
    CHECK_ERROR_SAYS(") last made call 2, barrier()");
}

static void one_leaves_too_soon(struct rank *rank) {
    struct batch *batch = fatal_prepare(rank, &usual);
    CHECK_OK(fatal_attempt(rank, batch));
    if (rank->index == 1) {
        rank_leave(rank);
    } else {
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_PEER_LOST);
        CHECK(expect_blame(rank, TUTTI_ERR_PEER_LOST, 1 << 1).call == 2);
        CHECK_ERROR_SAYS("destroyed its communicator, but rank 0 needs it");
    }
    rank_leave(rank);
    batch_destroy(batch);
}

static bool may_signal(void) {
    const bool unsafe = options.platform != PLATFORM_HOST && gpu_may_be_hurt();
    if (unsafe)
        worker_skip("a client must not be stopped or killed under MPS");
    return !unsafe;
}

/* Rank 0 is also the one that serves its node's links, if there are any. */
static void the_first_has_stopped(struct rank *rank) {
    pid_t own = getpid(), pids[4];
    if (!may_signal())
        return;
    join_impatiently(rank);
    struct batch *batch = fatal_prepare(rank, &usual);
    rank_allgather(rank, &own, pids, sizeof own);
    if (rank->index == 0) {
        raise(SIGSTOP);
    } else {
        process_await_stop(pids[0]);
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    }
    if (rank->index == 1)
        kill(pids[0], SIGCONT);
    expect_blame(rank, TUTTI_ERR_TIMEOUT, 1 << 0);
    CHECK_ERROR_SAYS("rank 0 (process %d on ", (int)pids[0]);
    CHECK_ERROR_SAYS(") stopped, and last made call 2, barrier()");
    rank_leave(rank);
    batch_destroy(batch);
}

static bool has_warned(int log) {
    char text[1024] = "";
    CHECK(pread(log, text, sizeof text - 1, 0) >= 0);
    return strstr(text, "still waiting: call 3: rank 1 kept rank 0 waiting in barrier()") &&
           strstr(text, ") last made call 2, barrier(); the timeout is ");
}

static void a_warning_comes_first(struct rank *rank) {
    const int log = memfd_create("log", MFD_CLOEXEC), saved = dup(STDERR_FILENO);
    CHECK(log >= 0 && saved >= 0 && dup2(log, STDERR_FILENO) >= 0);
    join_impatiently(rank);
    CHECK(ftruncate(log, 0) == 0 && lseek(log, 0, SEEK_SET) == 0);
    if (rank->index == 0)
        tutti_barrier(rank->comm, rank->stream);
    expect_blame(rank, TUTTI_ERR_TIMEOUT, 1 << 1);
    rank_leave(rank);
    CHECK(dup2(saved, STDERR_FILENO) >= 0);
    CHECK(has_warned(log) == (rank->index == 0));
    close(log);
    close(saved);
}

static void a_death(struct rank *rank) {
    char host[64] = "";
    pid_t own = getpid(), pids[3];
    if (!may_signal())
        return;
    CHECK(gethostname(host, sizeof host - 1) == 0);
    rank_allgather(rank, &own, pids, sizeof own);
    if (rank->index == 2)
        worker_die();
    expect_blame(rank, TUTTI_ERR_PEER_LOST, 1 << 2);
    CHECK_ERROR_SAYS("rank 2 (process %d on %s) died", (int)pids[2], host);
}

/* How often the threads that poll have gone to sleep. */
static long count_naps(void) {
    long naps = 0;
    glob_t found;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[8192] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (!file)
            continue;
        const bool is_read = fread(text, 1, sizeof text - 1, file) > 0;
        const char *count = strstr(text, "\nvoluntary_ctxt_switches:");
        if (is_read && count && (strstr(text, "tutti-watchdog") || strstr(text, "tutti-nccl")))
            naps += strtol(strchr(count, ':') + 1, NULL, 10);
        fclose(file);
    }
    globfree(&found);
    return naps;
}

/* A watchdog that stayed awake would take 20 naps. One that dozes is not taken for stopped. */
static void idle_and_then_late(struct rank *rank) {
    join_impatiently(rank);
    struct batch *batch = fatal_prepare(rank, &usual);
    rank_barrier(rank);
    clock_sleep_ms(1500);
    const long before = count_naps();
    const int64_t start = clock_ms();
    clock_sleep_ms(2000);
    const long naps = count_naps() - before;
    CHECK_THAT(before > 0 && naps <= 7 * (clock_ms() - start) / 1000, "%ld naps", naps);
    rank_barrier(rank);
    if (rank->index == 0)
        CHECK_STATUS(fatal_attempt(rank, batch), TUTTI_ERR_TIMEOUT);
    expect_blame(rank, TUTTI_ERR_TIMEOUT, 0xe);
    CHECK(!strstr(tutti_last_error(), "stopped"));
    rank_leave(rank);
    batch_destroy(batch);
}

const struct test lateness_tests[] = {
    {"two ranks are missing", two_are_missing, 4, NO_COMM | LIGHT, .settings = QUIET},
    {"a rank misses an allocation", one_misses_an_allocation, 2, NO_COMM, .settings = QUIET},
    {"a rank leaves too soon", one_leaves_too_soon, 2, OWN_COMM, .settings = QUIET},
    {"a rank has stopped", the_first_has_stopped, 4, NO_COMM | NOT_UNDER_MPI, .settings = QUIET},
    {"a warning comes first", a_warning_comes_first, 2, NO_COMM, .settings = "TUTTI_LOG=warn"},
    {"a death", a_death, 3, OWN_COMM | LIGHT | NOT_UNDER_MPI, .settings = QUIET},
    {"idle ranks doze, and are then late", idle_and_then_late, 4, NO_COMM | OWN_PROCESSES,
     .settings = QUIET},
    {0},
};
