/* Compares a rank that waits with its peers, for what no single wait can see. */
#include <inttypes.h>

#include "control/health/monitor.h"
#include "control/oob/catch_up.h"

/* Longer than a wait still shows after its end. */
#define DEADLOCK_TIME (190 * MILLISECOND)

static void check_departure(struct monitor *monitor, const struct snapshot *own,
                            const struct snapshot *other) {
    uint64_t call = own->started.number > other->started.number
                        ? other->started.number + FUSED_CALLS(other->started.fusion)
                        : 0;
    bool lacks_send = own->waits[1].is_waiting && snapshot_is_ahead(own, other, false);
    if (!call && !lacks_send && !(own->waits[1].is_waiting && snapshot_is_ahead(own, other, true)))
        return;
    struct phrase need =
        call ? phrase_of("call %" PRIu64, call) : phrase_of(lacks_send ? "a receive" : "a send");
    struct text text = error_text();
    explain_who(&text, monitor->members, &other->rank, 1);
    text_add(&text, " destroyed its communicator, but rank %d needs it for %s", own->rank,
             need.text);
    monitor_blame(monitor, TUTTI_ERR_PEER_LOST, (struct blame){call, &other->rank, 1});
}

static void report_mismatch(struct monitor *monitor, uint64_t call, int peer) {
    tutti_private_error("call %" PRIu64 ": rank %d and rank %d made different calls", call, peer,
                        monitor->layout->rank);
    diagnose_mismatch(monitor, call, peer);
}

void cross_check_call(struct monitor *monitor, int peer, uint64_t number, uint64_t hash) {
    uint64_t own;
    if (call_log_hash(monitor->log, number, &own) && own != hash)
        report_mismatch(monitor, number, peer);
}

/* Host ranks that only send, such as two roots, never wait for each other. */
static void compare_with_next_rank(struct monitor *monitor) {
    int next = (monitor->layout->local_rank + 1) % monitor->layout->local_size;
    const struct call_log *log = &health_of(&monitor->peers)->ranks[next].log;
    uint64_t number = MIN(call_log_numbered(log), call_log_numbered(monitor->log)), hash;
    if (!monitor->members[0].on_gpu && call_log_hash(log, number, &hash))
        cross_check_call(monitor, layout_global_rank(monitor->layout, next), number, hash);
}

/* On a GPU transport a local phase follows its call's check, and old marks may get a new number. */
static struct started_call call_of(const struct monitor *monitor, const struct snapshot *snapshot) {
    const struct wait_info *wait = &snapshot->waits[0];
    if (monitor->has_gpu_transport)
        return snapshot->started;
    return (struct started_call){wait->is_comparable ? wait->number : 0, wait->hash,
                                 .has_ended = false};
}

/* A GPU transport just hangs if the ranks' calls differ, or if one has left. So do kernels whose
   calls went to different transports. In a large job, only near snapshots are current. */
static void compare_calls(struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    struct snapshot own = health_latest_snapshot(&monitor->peers, layout->rank);
    struct started_call ours = call_of(monitor, &own);
    bool is_in_call = ours.number > 0 && !ours.has_ended;
    for (int peer = 0; peer < layout->size && (is_in_call || own.waits[1].is_waiting); peer++) {
        bool is_current = tracks_peers(layout) || tree_has_edge(layout, layout->node_of[peer]);
        if (!layout_is_local(layout, peer) && !(monitor->has_gpu_transport && is_current))
            continue;
        struct snapshot other = health_latest_snapshot(&monitor->peers, peer);
        struct started_call theirs = call_of(monitor, &other);
        if (is_in_call && ours.number == theirs.number &&
            (ours.hash != theirs.hash || ours.fusion != theirs.fusion)) {
            report_mismatch(monitor, ours.number, peer);
            return;
        }
        if (other.is_final && monitor->has_gpu_transport && peer != layout->rank)
            check_departure(monitor, &own, &other);
    }
}

static void look_for_deadlock(struct monitor *monitor, const struct heartbeat *heartbeat) {
    struct analysis analysis = {monitor->layout, .members = monitor->members};
    uint64_t deadlock = 0;
    if (heartbeat->blocked && tracks_peers(monitor->layout) && analysis_open(&analysis)) {
        for (int rank = 0; rank < monitor->layout->size; rank++)
            analysis.snapshots[rank] = health_latest_snapshot(&monitor->peers, rank);
        deadlock = analysis_find_deadlock(&analysis);
    }
    if (deadlock != monitor->deadlock)
        monitor->deadlock_since = heartbeat->now;
    monitor->deadlock = deadlock;
    if (deadlock && heartbeat->now - monitor->deadlock_since > DEADLOCK_TIME) {
        analysis_explain_deadlock(&analysis);
        monitor_blame(monitor, TUTTI_ERR_MISMATCH, analysis.blame);
    }
    analysis_close(&analysis);
}

/* Once for each wait. */
static void warn_if_long(struct monitor *monitor, const struct heartbeat *heartbeat) {
    bool pairwise = !heartbeat->since[0];
    enum blocked_in in = (enum blocked_in)(heartbeat->blocked % BLOCKED_KINDS);
    int64_t since = in > BLOCKED_IN_CALL ? heartbeat->blocked_since : heartbeat->since[pairwise];
    int64_t waited = since ? catch_up_idle_time(heartbeat->now - since) : 0;
    if (since <= monitor->warned_at || waited < warning_time(monitor->settings->timeout_ms))
        return;
    monitor->warned_at = heartbeat->now;
    struct timed_out_wait wait = {BLOCKED_IN_CALL, heartbeat->waits[pairwise].number,
                                  heartbeat->waits[pairwise].peer, waited / MILLISECOND, NULL};
    if (in > BLOCKED_IN_CALL)
        wait = (struct timed_out_wait){in, 0, -1, waited / MILLISECOND, NULL};
    diagnose(monitor, DIAGNOSE_DELAY, TUTTI_OK, wait);
}

void cross_check(struct monitor *monitor) {
    struct heartbeat heartbeat = heartbeat_of(monitor->own);
    if (heartbeat.since[0] || monitor->has_gpu_transport)
        compare_calls(monitor);
    compare_with_next_rank(monitor);
    if (monitor->diagnosing == NOT_DIAGNOSING)
        look_for_deadlock(monitor, &heartbeat);
    warn_if_long(monitor, &heartbeat);
}
