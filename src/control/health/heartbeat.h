/* What a rank is waiting for. Slow waits leave marks on its abort page, which the control thread
   reads at each round and publishes as a heartbeat. A wait shorter than a round may never show. */
#ifndef CONTROL_HEALTH_HEARTBEAT_H
#define CONTROL_HEALTH_HEARTBEAT_H

#include "control/boot/layout.h"
#include "control/health/call_log.h"
#include "device/abort_page.h"

/* Zeroed, it is none. */
struct wait_info {
    uint64_t number, hash;       /* of the call; a collective's number is right in a replay too */
    struct rank_set local_peers; /* the ranks of this node that it waits for */
    int32_t peer; /* one rank that it waits for, on any node; -1 if that is not known */
    uint8_t is_waiting, is_described, has_local_peers;
    uint8_t is_comparable; /* with the waits of the same number on this node */
    struct signature call;
};

/* But for `beat_at`, times are on the rank's own clock_now. */
struct heartbeat {
    int64_t now, beat_at; /* the time of the round; the second on clock_monotonic */
    int64_t slack;        /* by how much the next may come later than usual */
    uint64_t blocked;     /* as in the call log, once it has lasted for a round; or else 0 */
    int64_t blocked_since, since[2];    /* the second is each wait's last progress, or 0 */
    struct wait_info waits[2];          /* in a collective, and in sends or receives */
    struct started_call started;        /* on a GPU transport; or else zeroes */
    struct wait_total slow_waits;       /* as far as the marks show them */
    uint64_t fused_calls[FUSION_WORDS]; /* as on the abort page; they may be torn */
};

struct wait_tracker {
    const struct layout *layout;
    const struct call_log *log;
    struct heartbeat heartbeat;
    struct wait_info marked[2]; /* the latest waits, which may be over */
    int64_t marked_at[2];
    uint64_t blocked;
    _Atomic bool kernels_count_phases; /* of composed calls, so their numbers are not the calls' */
};

/* One round. The heartbeat's times are set. A diagnosis `keeps` waits that have given up. */
void wait_tracker_update(struct wait_tracker *tracker, struct abort_page *abort_page, bool keeps);
/* The number of the rank's call, for one that a kernel gave. */
uint64_t wait_tracker_number(const struct wait_tracker *tracker, uint64_t number, uint64_t hash);

#endif
