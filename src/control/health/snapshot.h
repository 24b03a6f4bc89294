/* All that is known about one rank, as plain data that means the same on every node. It is taken
   from shared memory, so a rank that has stopped has one too. */
#ifndef CONTROL_HEALTH_SNAPSHOT_H
#define CONTROL_HEALTH_SNAPSHOT_H

#include "base/seqlock.h"
#include "control/health/heartbeat.h"

enum { SUMMARY_AWAITED = 4, SUMMARY_CALL_SIZE = 127 };

/* What a rank is doing in all of its communicators, or zeroes: see core/observe/summary.h. */
struct summary {
    int64_t waited_ms, wait_ms;       /* in all; and in the wait that it is in, if that is long */
    int32_t awaited[SUMMARY_AWAITED]; /* some ranks that it waits for, or NO_RANK */
    char call[SUMMARY_CALL_SIZE];     /* that it waits in, or last made */
    uint8_t is_known;
};

/* A rank's part of its node's shared memory. */
struct rank_state {
    seqlock heartbeat[SEQLOCK_WORDS(sizeof(struct heartbeat))];
    seqlock summary[SEQLOCK_WORDS(sizeof(struct summary))];
    struct call_log log;
};

/* But for its summary it holds no times, so that it changes only when the rank moves on. */
struct snapshot {
    struct summary summary;                    /* it comes first */
    uint64_t begun[BLOCKED_KINDS], is_in_call; /* as in its call log */
    uint64_t dequeued;                         /* likewise */
    uint64_t last_hash;                        /* of its latest collective, or 0 */
    uint64_t blocked;                          /* as in its heartbeat, like `waits` and `started` */
    struct wait_info waits[2];
    struct started_call started;
    struct signature last;   /* the latest call that it made, or captured */
    uint64_t asked;          /* the number of the collective that a diagnosis is about, */
    struct signature answer; /* and what that was on this rank */
    int32_t rank, ranks;
    uint8_t has_last, has_answer, has_counts;
    uint8_t has_captured, has_stopped, has_left;
    uint8_t is_known, is_final; /* the second if it was taken after the rank had left */
    /* Only with at most TRACKED_PEERS ranks. */
    uint64_t transfers[2][TRACKED_PEERS]; /* as in its call log */
    uint64_t counts[TRACKED_PEERS]; /* of the answer, or the calls of the fusion that it begins */
};

static inline bool tracks_peers(const struct layout *layout) {
    return layout->size <= TRACKED_PEERS;
}

/* The part that is in use. */
static inline size_t snapshot_bytes(const struct layout *layout) {
    return tracks_peers(layout) ? sizeof(struct snapshot) : offsetof(struct snapshot, transfers);
}

static inline struct heartbeat heartbeat_of(const struct rank_state *state) {
    struct heartbeat heartbeat;
    seqlock_read(state->heartbeat, &heartbeat, sizeof heartbeat);
    return heartbeat;
}

/* Fills in a snapshot whose `ranks`, `asked` and `has_left` are set. The rank has stopped unless it
   has had a heartbeat since `alive_since`. */
void snapshot_take(struct snapshot *snapshot, const struct rank_state *state, int64_t alive_since);

static inline enum blocked_in snapshot_blocked_in(const struct snapshot *snapshot) {
    return (enum blocked_in)(snapshot->blocked % BLOCKED_KINDS);
}

/* Whether `own` is known to have more sends to `other`, or receives, than that has matched. */
bool snapshot_is_ahead(const struct snapshot *own, const struct snapshot *other, bool sends);
/* Whether `rank`, whose wait it is, has been seen to wait for `peer`. */
bool wait_is_for(const struct wait_info *wait, const struct layout *layout, int rank, int peer);

/* Such as "recv(16 x f32, peer 0)", or "a split". The second is for whatever the rank waits in. */
struct phrase name_wait(const struct snapshot *snapshot, enum blocked_in in, bool pairwise);
struct phrase snapshot_name_wait(const struct snapshot *snapshot);

#endif
