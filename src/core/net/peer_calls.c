/* Compares the peers' collectives with this rank's. */
#include "core/net/peer_calls.h"

static struct peer_call awaited_by(const struct wait_info *wait, int rank) {
    bool is_for_message = wait->is_waiting && !wait->has_local_peers;
    return (struct peer_call){is_for_message ? wait->number : 0, wait->hash, rank};
}

static void update(const struct peers *peers, int node, struct node_calls *calls) {
    uint64_t version = atomic_load(&health_remote_node(peers, node)->version);
    if (version == calls->version)
        return;
    *calls = (struct node_calls){.version = version};
    for (int local = 0; local < layout_local_size(peers->layout, node); local++) {
        int rank = layout_ranks(peers->layout, node)[local];
        struct snapshot snapshot = health_latest_snapshot(peers, rank);
        struct peer_call awaited = awaited_by(&snapshot.waits[0], rank);
        uint64_t made = snapshot.begun[BLOCKED_IN_CALL];
        if (awaited.number && (!calls->awaited.number || awaited.number < calls->awaited.number))
            calls->awaited = awaited;
        if (snapshot.last_hash && made > calls->latest.number)
            calls->latest = (struct peer_call){made, snapshot.last_hash, rank};
    }
}

static void compare(struct monitor *monitor, struct peer_call call) {
    cross_check_call(monitor, call.rank, call.number, call.hash);
}

/* A rank that has left can no longer compare this wait with its own calls, so that is done here. */
tutti_status peer_calls_check_departures(struct monitor *monitor, const struct label *label) {
    for (int rank = 0; rank < monitor->layout->size; rank++) {
        struct departure departure;
        if (!health_departure(&monitor->peers, rank, &departure))
            continue;
        if (departure.collectives < label->number)
            return label_departure(monitor, label, rank);
        if (departure.collectives == label->number && departure.last_hash)
            cross_check_call(monitor, rank, label->number, departure.last_hash);
    }
    return monitor_status(monitor);
}

/* A local phase sees only its own node's departures. */
static void check_local_wait(struct monitor *monitor) {
    struct wait_info wait = heartbeat_of(monitor->own).waits[0];
    if (wait.is_waiting && wait.is_comparable && wait.is_described && monitor->failure == TUTTI_OK)
        peer_calls_check_departures(monitor, &(struct label){wait.call, .number = wait.number});
}

void peer_calls_compare(struct monitor *monitor, struct node_calls *nodes) {
    const struct layout *layout = monitor->layout;
    const struct peers *peers = &monitor->peers;
    for (int local = 0; local < layout->local_size; local++) {
        struct heartbeat heartbeat = heartbeat_of(&health_of(peers)->ranks[local]);
        compare(monitor, awaited_by(&heartbeat.waits[0], layout_global_rank(layout, local)));
    }
    for (int node = 0; node < layout->nodes; node++)
        if (node != layout->node) {
            update(peers, node, &nodes[node]);
            compare(monitor, nodes[node].awaited);
            monitor->news.awaited_call =
                MAX(monitor->news.awaited_call, nodes[node].awaited.number);
            compare(monitor, nodes[node].latest);
        }
    check_local_wait(monitor);
}
