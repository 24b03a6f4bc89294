/* Communicators leave nothing behind, and several ranks may live in one process. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "api/suite.h"
#include "support/footprint.h"
#include "support/threads.h"

static void run_cycles(struct rank *rank, int cycles) {
    const struct call call = {ALLREDUCE, 100, .type = TUTTI_I32};
    for (int i = 0; i < cycles; i++) {
        rank_join(rank);
        batch_run(rank, &call, 1);
        if (i % 4 == 0) {
            tutti_comm *child = NULL;
            CHECK_OK(tutti_comm_split(rank->comm, rank->index == 0 ? -1 : 0, 0, NULL, &child));
            tutti_comm_destroy(child);
        }
        if (i % 2 == 1) {
            rank_barrier(rank);
            tutti_comm_abort(rank->comm);
        }
        rank_leave(rank);
    }
}

static void create_use_destroy(struct rank *rank) {
    static const int counts[] = {[PLATFORM_HOST] = 500, [PLATFORM_SIM] = 100, [PLATFORM_CUDA] = 10};
    const int cycles = counts[options.platform];
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, usual.rlim_max}) == 0);

    run_cycles(rank, 2 + cycles / 25);
    const struct footprint before = footprint_now();
    run_cycles(rank, cycles);
    footprint_check_flat(before, cycles);
    CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
}

static void no_signal_handlers(struct rank *rank) {
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    sigset_t blocked_before, blocked_after;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked_before);
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &before[signal]);

    rank_join(rank);
    batch_run_sample(rank);

    pthread_sigmask(SIG_BLOCK, NULL, &blocked_after);
    for (int signal = 1; signal < NSIG; signal++) {
        sigaction(signal, NULL, &after[signal]);
        CHECK_THAT(before[signal].sa_handler == after[signal].sa_handler &&
                       sigismember(&blocked_before, signal) == sigismember(&blocked_after, signal),
                   "signal %d is handled or blocked differently", signal);
    }
}

static void rank_thread(struct rank *rank) {
    rank_join(rank);
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 60, 1 << 20));
}

static void ranks_as_threads(struct rank *rank) {
    threads_run(rank, 4, rank_thread);
}

const struct test lifetime_tests[] = {
    {"create, use and destroy cycles", create_use_destroy, 3, .flags = NO_COMM},
    {"no signal handlers", no_signal_handlers, 2, .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {"four ranks as threads", ranks_as_threads, 1, .flags = HOST_ONLY | NO_COMM},
    {0},
};
