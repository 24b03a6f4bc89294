/* Finds snapshots and departures in a node's shared memory. */
#include "control/health/node_health.h"

#define ASKING_TIME (800 * MILLISECOND)
/* A diagnosis that has just begun serves another rank's as well. */
#define JOINING_TIME (100 * MILLISECOND)
#define LONGEST_HEARTBEAT SECOND

static size_t rank_words(const struct layout *layout) {
    return SEQLOCK_WORDS(snapshot_bytes(layout)) + departure_bytes(layout) / sizeof(seqlock);
}

static size_t offset_of(const struct layout *layout, int node) {
    return sizeof(struct node_health) + (size_t)layout->local_size * sizeof(struct rank_state) +
           (size_t)node * sizeof(struct remote_node) +
           (size_t)layout->starts[node] * rank_words(layout) * sizeof(seqlock);
}

size_t health_bytes(const struct layout *layout) {
    return offset_of(layout, layout->nodes > 1 ? layout->nodes : 0);
}

struct remote_node *health_remote_node(const struct peers *peers, int node) {
    return (struct remote_node *)((char *)peers->extra + offset_of(peers->layout, node));
}

seqlock *health_remote_snapshot(const struct peers *peers, int rank) {
    const struct layout *layout = peers->layout;
    return health_remote_node(peers, layout->node_of[rank])->records +
           (size_t)layout->local_rank_of[rank] * rank_words(layout);
}

void *health_remote_departure(const struct peers *peers, int rank) {
    return health_remote_snapshot(peers, rank) + SEQLOCK_WORDS(snapshot_bytes(peers->layout));
}

bool health_departure(const struct peers *peers, int rank, struct departure *departure) {
    const struct layout *layout = peers->layout;
    if (!peers_has_left(peers, rank))
        return false;
    if (layout->node_of[rank] != layout->node) {
        memcpy(departure, health_remote_departure(peers, rank), departure_bytes(layout));
        return true;
    }
    const struct call_log *log = &health_of(peers)->ranks[layout->local_rank_of[rank]].log;
    departure->collectives = LOG_GET(log->begun[BLOCKED_IN_CALL]);
    departure->last_hash = 0;
    call_log_hash(log, departure->collectives, &departure->last_hash);
    for (int i = 0; i < 2 * TRACKED_PEERS; i++)
        departure->transfers[i % 2][i / 2] = (uint32_t)LOG_GET(log->transfers[i % 2][i / 2]);
    return true;
}

bool departure_lacks_transfer(const struct peers *peers, int rank, bool sends, uint64_t count) {
    struct departure departure;
    return tracks_peers(peers->layout) && health_departure(peers, rank, &departure) &&
           (int32_t)((uint32_t)count - departure.transfers[sends][peers->layout->rank]) > 0;
}

/* The count only rises and the call only falls, so a request that goes from node to node ends. */
void health_ask_for_snapshots(const struct peers *peers, uint64_t call, uint64_t serial) {
    struct node_health *health = health_of(peers);
    uint64_t known = atomic_load(&health->diagnoses);
    int64_t now = clock_monotonic();
    bool is_earlier = false;
    for (uint64_t asked = atomic_load(&health->asked);
         !is_earlier && call != 0 && (asked == 0 || call < asked);)
        is_earlier = atomic_compare_exchange_weak(&health->asked, &asked, call);
    if ((is_earlier && serial <= known) ||
        (serial == 0 && now - atomic_load(&health->diagnosis_at) >= JOINING_TIME))
        serial = known + 1;
    if (serial <= known)
        return;
    atomic_store(&health->diagnosis_at, now);
    while (known < serial && !atomic_compare_exchange_weak(&health->diagnoses, &known, serial))
        continue;
    peers_announce(peers);
}

bool health_is_asked(const struct peers *peers) {
    return clock_monotonic() - atomic_load(&health_of(peers)->diagnosis_at) < ASKING_TIME;
}

struct snapshot health_snapshot(const struct peers *peers, int rank, int64_t since) {
    const struct layout *layout = peers->layout;
    const struct node_health *health = health_of(peers);
    bool has_left = peers_has_left(peers, rank);
    struct snapshot snapshot = {
        .asked = atomic_load(&health->asked), .ranks = layout->size, .has_left = has_left};
    if (layout_is_local(layout, rank))
        snapshot_take(&snapshot, &health->ranks[layout->local_rank_of[rank]], since);
    else if (atomic_load(&health_remote_node(peers, layout->node_of[rank])->came_at) > since)
        seqlock_read(health_remote_snapshot(peers, rank), &snapshot, snapshot_bytes(layout));
    snapshot.rank = rank; /* whatever the other node has sent */
    snapshot.ranks = layout->size;
    snapshot.has_left |= has_left;
    return snapshot;
}

struct snapshot health_latest_snapshot(const struct peers *peers, int rank) {
    int64_t alive_since = clock_monotonic() - LONGEST_HEARTBEAT;
    if (health_is_asked(peers))
        alive_since = atomic_load(&health_of(peers)->diagnosis_at) - DIAGNOSIS_SLACK;
    return health_snapshot(peers, rank, layout_is_local(peers->layout, rank) ? alive_since : 0);
}
