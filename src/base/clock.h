/* Two clocks: one for deadlines, and one that other processes and the kernel share. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* For times that another process reads, for traces, and for the kernel's absolute timeouts. */
static inline int64_t clock_monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* The time for which this process has run. It stands still while the process is stopped or frozen,
   so a job that is suspended and resumed misses no deadline.

   A stop shows only as a gap between two readings, by any threads. So whoever waits for a deadline
   reads the clock more often than CLOCK_LONGEST_GAP.

   A test may slow this clock down or move it forward: see tests/support/test_clock.h. So it times
   every timeout and grace period, and never a heartbeat. */
#define CLOCK_LONGEST_GAP (400 * MILLISECOND)
int64_t clock_now(void);

static inline struct timespec clock_span(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

/* A pause between polls of something awaited since `start`. It adds at most a sixteenth to the
   wait, and a long wait costs almost no CPU time. */
static inline void clock_back_off(int64_t start) {
    int64_t pause = (clock_now() - start) / 16;
    if (pause < 50 * MICROSECOND)
        return;
    struct timespec span = clock_span(pause < 10 * MILLISECOND ? pause : 10 * MILLISECOND);
    nanosleep(&span, NULL);
}

static inline int64_t time_clamp(int64_t time, int64_t least, int64_t most) {
    return time < least ? least : time > most ? most : time;
}

#endif
