/* What a node knows of a communicator's ranks, in its shared memory: the state of its own, and what
   the other nodes have sent of theirs. */
#ifndef CONTROL_HEALTH_NODE_HEALTH_H
#define CONTROL_HEALTH_NODE_HEALTH_H

#include "control/health/snapshot.h"
#include "control/oob/peers.h"

struct node_health {
    /* Of diagnoses on any node: their count, the count at this node's last answer, when the latest
       began here, and the first call that differs. */
    _Atomic uint64_t diagnoses, answered;
    _Atomic int64_t diagnosis_at;
    _Atomic uint64_t asked, snapshots_sent;
    struct rank_state ranks[]; /* by local rank; then, with several nodes, a remote_node for each */
};

/* What a rank had called when it left. Its data may arrive long after the news of its departure, so
   only these counts show whether a wait for it is in vain. */
struct departure {
    uint64_t collectives, last_hash;      /* the second of the last of them, or 0 */
    uint32_t transfers[2][TRACKED_PEERS]; /* only with at most so many ranks */
};

struct remote_node {
    _Atomic uint64_t version; /* twice the node's `snapshots_sent`; odd during a store */
    _Atomic int64_t came_at;  /* on clock_monotonic, like `diagnosis_at` */
    seqlock records[];        /* each rank's snapshot, and then its departure */
};

size_t health_bytes(const struct layout *layout);

static inline struct node_health *health_of(const struct peers *peers) {
    return peers->extra;
}

static inline size_t departure_bytes(const struct layout *layout) {
    return tracks_peers(layout) ? sizeof(struct departure) : offsetof(struct departure, transfers);
}

struct remote_node *health_remote_node(const struct peers *peers, int node);
seqlock *health_remote_snapshot(const struct peers *peers, int rank);
/* It is written before the rank is marked as having left. */
void *health_remote_departure(const struct peers *peers, int rank);

/* Of any rank. False if it has not left. */
bool health_departure(const struct peers *peers, int rank, struct departure *departure);
/* Whether `rank` has left after fewer than `count` sends to this rank, or receives from it. False
   where that is not known. */
bool departure_lacks_transfer(const struct peers *peers, int rank, bool sends, uint64_t count);

/* What is no older than this counts for a diagnosis. */
#define DIAGNOSIS_SLACK (250 * MILLISECOND)

/* Has every node send its ranks' snapshots for a while, with their `call` unless that is 0.
   `serial` is that of another node's diagnosis, or 0 for a new one. */
void health_ask_for_snapshots(const struct peers *peers, uint64_t call, uint64_t serial);
bool health_is_asked(const struct peers *peers);

/* Of any rank. One of another node is known if its snapshot has come `since` that time; one of this
   node has stopped unless it has had a heartbeat since then. The second takes what there is. */
struct snapshot health_snapshot(const struct peers *peers, int rank, int64_t since);
struct snapshot health_latest_snapshot(const struct peers *peers, int rank);

#endif
