/* What a rank is waiting for. Its watchdog works that out from the abort page, and publishes it on
   the board at every round. Waits that are shorter than a round may never show. */
#ifndef CONTROL_HEALTH_STALL_H
#define CONTROL_HEALTH_STALL_H

#include "control/health/history.h"
#include "control/meet/layout.h"
#include "device/abort_page.h"

/* But for the pulse, times are on the rank's own clock_now. */
struct stall {
    int64_t now;         /* the time of the round */
    int64_t pulse;       /* the same on clock_monotonic */
    int64_t doze;        /* by how much the next may come later than usual */
    uint64_t engagement; /* the history's, once it has lasted for a round; or else 0 */
    int64_t engaged_since;
    struct stalled_wait {
        int64_t since;   /* its last progress; 0 if there is no such wait */
        uint64_t number; /* of a collective, which is right in a graph's replay too */
        uint64_t hash;   /* in the rank's journal */
        uint64_t places; /* a bit for each rank of this node that it waits for */
        int64_t peer;    /* one rank that it waits for, on any node; -1 if that is not known */
    } waits[2];          /* in a collective, and in sends or receives */
    struct started_call started; /* on a GPU transport; or else zeroes */
};

/* If this is long ago, the process has stopped. */
static inline int64_t stall_alive_at(const struct stall *stall) {
    return stall->pulse + stall->doze;
}

/* The watchdog's own notes. Zeroed at first. */
struct stall_finder {
    struct stall stall;
    int64_t seen_at[2];
    uint64_t engagement;
    _Atomic int inquests; /* under way here; the wait that one is about leaves no more marks */
    _Atomic bool kernels_count_legs; /* so their numbers are not those of the rank's calls */
};

/* One round, which leaves its result in finder->stall. */
void stall_find(struct stall_finder *finder, struct abort_page *abort_page,
                const struct history *history, const struct layout *layout);

/* The number of the rank's call, for one that a kernel gave. */
uint64_t stall_number(const struct stall_finder *finder, const struct history *history,
                      uint64_t number, uint64_t hash);

#endif
