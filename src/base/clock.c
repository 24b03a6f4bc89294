/* The clock that leaves out the time in which the process did not run. */
#include "base/clock.h"

#include <stdatomic.h>

/* A longer gap still counts for this much, so that a starved process meets its deadlines too. */
#define COUNTED_GAP (50 * MILLISECOND)

static _Atomic int64_t skipped, latest;

/* Only a test program defines this. */
extern int64_t tutti_private_clock_offset(int64_t monotonic)
    __attribute__((weak, visibility("default")));

static int64_t running_time(int64_t *monotonic) {
    for (;;) {
        int64_t before = atomic_load(&skipped);
        *monotonic = clock_monotonic();
        int64_t now = *monotonic - before;
        int64_t last = atomic_load(&latest), gap = now - last;
        /* Threads that poll must not fight over the cache line. */
        if (gap < MILLISECOND)
            return now;
        if (gap <= CLOCK_LONGEST_GAP || last == 0) {
            atomic_compare_exchange_strong(&latest, &last, now);
            return now;
        }
        /* Of the threads that wake together, one takes the gap out, and all read again. */
        atomic_compare_exchange_strong(&skipped, &before, before + gap - COUNTED_GAP);
    }
}

int64_t clock_now(void) {
    int64_t monotonic, now = running_time(&monotonic);
    return tutti_private_clock_offset ? now + tutti_private_clock_offset(monotonic) : now;
}
