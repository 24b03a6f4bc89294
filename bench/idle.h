/* The CPU time of a process that does nothing, for tutti-faults. */
#ifndef BENCH_IDLE_H
#define BENCH_IDLE_H

#include <time.h>

#include <tutti/tutti.h>

/* After this long without a call, the library's threads wake as seldom as they ever do. */
enum { QUIET_MS = 1300 };

/* In percent of a core. */
enum { IDLE_OWN_THREADS, IDLE_PROCESS, IDLE_WITHOUT_COMMUNICATOR, IDLE_FIGURES };
extern const char *const idle_names[IDLE_FIGURES];

static inline double read_ms(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static inline void sleep_ms(long ms) {
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

/* Before the process has a communicator. It opens the device that `rank` will get, and so makes a
   GPU's context, which it keeps. */
tutti_status idle_measure_device(int device, int rank, double figures[IDLE_FIGURES]);
void idle_measure_communicator(double figures[IDLE_FIGURES]);

#endif
