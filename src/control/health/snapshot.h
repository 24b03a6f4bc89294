/* All that is known about one rank, as plain data that means the same on every node. It is taken
   from shared memory, so a rank that has stopped has one too. */
#ifndef CONTROL_HEALTH_SNAPSHOT_H
#define CONTROL_HEALTH_SNAPSHOT_H

#include "base/seqlock.h"
#include "control/health/heartbeat.h"

/* A rank's part of its node's shared memory. */
struct rank_state {
    seqlock heartbeat[SEQLOCK_WORDS(sizeof(struct heartbeat))];
    struct call_log log;
};

/* It holds no times, so that it changes only when the rank moves on. */
struct snapshot {
    uint64_t begun[BLOCKED_KINDS];
    uint64_t blocked; /* as in its heartbeat, like `waits` and `started` */
    struct snapshot_wait {
        uint64_t number, local_peers;
        int32_t peer;
        uint8_t is_waiting, is_described;
        struct signature call;
    } waits[2];
    struct started_call started;
    struct signature last;   /* the latest call that it made, or captured */
    uint64_t asked;          /* the number of the collective that a diagnosis is about, */
    struct signature answer; /* and what that was on this rank */
    uint8_t has_last, has_answer, has_counts;
    uint8_t has_captured, has_stopped, has_left;
    uint8_t is_final; /* it was taken after the rank had left */
    uint8_t is_known; /* or else all is zero */
    /* Only with at most TRACKED_PEERS ranks. */
    uint64_t transfers[2][TRACKED_PEERS]; /* as in its call log */
    uint64_t counts[TRACKED_PEERS];       /* of the answer */
};

/* The part that is in use. */
static inline size_t snapshot_bytes(const struct layout *layout) {
    return layout->size <= TRACKED_PEERS ? sizeof(struct snapshot)
                                         : offsetof(struct snapshot, transfers);
}

/* The rank has stopped unless it has had a heartbeat since `alive_since`. */
void snapshot_take(const struct rank_state *state, bool has_left, int ranks, uint64_t asked,
                   int64_t alive_since, struct snapshot *snapshot);

static inline enum blocked_in snapshot_blocked_in(const struct snapshot *snapshot) {
    return (enum blocked_in)(snapshot->blocked % BLOCKED_KINDS);
}

/* Whether `rank` has made more sends to `peer`, or receives from it, than that has matched. */
static inline bool snapshot_is_ahead(const struct snapshot *own, int rank,
                                     const struct snapshot *other, int peer, bool sends) {
    return (int32_t)(own->transfers[sends][peer] - other->transfers[!sends][rank]) > 0;
}

/* Whether `rank`, whose wait it is, has been seen to wait for `peer`. */
bool snapshot_awaits(const struct snapshot_wait *wait, const struct layout *layout, int rank,
                     int peer);

/* Such as "recv(16 x f32, peer 0)", or "an allocation". Nothing if the rank does not wait. */
void snapshot_describe_wait(const struct snapshot *snapshot, struct text *text);

#endif
