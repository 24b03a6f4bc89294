/* Giving the core to a peer that shares it, which costs a fraction of a sleep and a wake-up. */
#ifndef BASE_YIELD_H
#define BASE_YIELD_H

#include <sched.h>
#include <stdbool.h>

#include "base/clock.h"

/* A yield that takes longer went to something other than a peer. */
#define YIELD_TIME MILLISECOND
#define CROWDED_TIME (100 * MILLISECOND)

/* It starts as zeros, and threads and processes may share it. */
struct yield_history {
    _Atomic int64_t slow_at, crowded_until;
};

/* Beside a busy thread a yield gives away a whole time slice, so this declines for a while. One
   slow yield may be chance, so it takes a second soon after. */
static inline bool yield_unless_crowded(struct yield_history *history) {
    int64_t before = clock_monotonic(), until = history->crowded_until;
    if (before <= until)
        return false;
    sched_yield();
    int64_t after = clock_monotonic(), slow_at = history->slow_at;
    if (after - before <= YIELD_TIME || before < slow_at - YIELD_TIME)
        return true;
    if (before - (slow_at > until ? slow_at : until) < YIELD_TIME)
        history->crowded_until = after + CROWDED_TIME;
    history->slow_at = after;
    return true;
}

#endif
