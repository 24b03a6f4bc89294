/* Compares a rank that waits with its peers, for what no single wait can see. */
#include <inttypes.h>

#include "control/health/diagnose.h"

/* Longer than a wait still shows after its end. */
#define DEADLOCK_TIME (190 * MILLISECOND)

/* Where kernels count phases, only the call log numbers a wait, and it knows nothing of replays. */
static bool is_numbered(const struct monitor *monitor, const struct rank_state *state,
                        const struct wait_info *wait) {
    return wait->since && wait->local_peers &&
           (!monitor->tracker.kernels_count_phases ||
            call_log_hash(&state->log, wait->number, &(uint64_t){0}));
}

/* Flags show a mismatch only within one transport. If the calls went to different ones, each kernel
   just waits. */
static void compare_waits(struct monitor *monitor, const struct wait_info *own) {
    const struct rank_state *states = health_of(&monitor->peers)->ranks;
    for (int local = 0; local < monitor->layout->local_size &&
                        is_numbered(monitor, &states[monitor->layout->local_rank], own);
         local++) {
        struct heartbeat heartbeat;
        const struct wait_info *other = &heartbeat.waits[0];
        seqlock_read(states[local].heartbeat, &heartbeat, sizeof heartbeat);
        if (!is_numbered(monitor, &states[local], other) || other->number != own->number ||
            other->hash == own->hash)
            continue;
        struct fault fault = {FAULT_MISMATCH, (uint64_t)local, own->number, own->hash,
                              .theirs = other->hash};
        explain_fault(&fault, &monitor->peers, monitor->members, monitor->settings->timeout_ms);
        diagnose_mismatch(monitor, own->number, layout_global_rank(monitor->layout, local));
        return;
    }
}

static void check_departure(struct monitor *monitor, const struct snapshot *own, int peer,
                            const struct snapshot *other) {
    char sentence[ERROR_TEXT_SIZE];
    int rank = monitor->layout->rank;
    uint64_t made = other->started.number;
    bool lacks_call = own->started.number > made;
    bool are_counted = own->waits[1].is_waiting && monitor->layout->size <= TRACKED_PEERS &&
                       !own->has_captured && !other->has_captured;
    bool lacks_send = are_counted && snapshot_is_ahead(own, rank, other, peer, false);
    bool lacks_receive = are_counted && snapshot_is_ahead(own, rank, other, peer, true);
    if (!lacks_call && !lacks_send && !lacks_receive)
        return;
    struct text text = text_over(sentence, sizeof sentence);
    explain_who(&text, monitor->members, &peer, 1);
    text_add(&text, " destroyed its communicator, but rank %d needs it for ", rank);
    if (lacks_call)
        text_add(&text, "call %" PRIu64, made + 1);
    else
        text_add(&text, lacks_send ? "a receive" : "a send");
    monitor_blame(monitor, FAIL(TUTTI_ERR_PEER_LOST, "%s", sentence),
                  (struct blame){lacks_call ? made + 1 : 0, &peer, 1});
}

/* A GPU transport just hangs if the ranks' calls differ, or if one has left. In a large job, only
   the snapshots of neighbouring nodes are current. */
static void compare_started_calls(struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    struct snapshot own, other;
    health_latest_snapshot(&monitor->peers, layout->rank, &own);
    if ((own.started.number == 0 || own.started.has_ended) && !own.waits[1].is_waiting)
        return;
    for (int peer = 0; peer < layout->size && monitor->failure == TUTTI_OK; peer++) {
        int node = layout->node_of[peer];
        bool is_near = node == layout->node || node == tree_parent(layout->node) ||
                       tree_parent(node) == layout->node;
        if (peer == layout->rank || (layout->size > TRACKED_PEERS && !is_near))
            continue;
        health_latest_snapshot(&monitor->peers, peer, &other);
        if (!own.started.has_ended && own.started.number == other.started.number &&
            own.started.hash != other.started.hash) {
            tutti_private_error("call %" PRIu64 ": rank %d and rank %d made different calls",
                                own.started.number, peer, layout->rank);
            diagnose_mismatch(monitor, own.started.number, peer);
            return;
        }
        if (other.is_final)
            check_departure(monitor, &own, peer, &other);
    }
}

static void look_for_deadlock(struct monitor *monitor, const struct heartbeat *heartbeat) {
    const struct layout *layout = monitor->layout;
    struct analysis analysis = {0};
    uint64_t deadlock = 0;
    if (heartbeat->blocked && layout->size <= TRACKED_PEERS &&
        analysis_open(&analysis, layout, monitor->members)) {
        for (int rank = 0; rank < layout->size; rank++)
            health_latest_snapshot(&monitor->peers, rank, &analysis.snapshots[rank]);
        deadlock = analysis_find_deadlock(&analysis);
    }
    if (deadlock != monitor->deadlock)
        monitor->deadlock_since = heartbeat->now;
    monitor->deadlock = deadlock;
    if (deadlock && heartbeat->now - monitor->deadlock_since > DEADLOCK_TIME) {
        struct blame blame;
        analysis_explain_deadlock(&analysis, &blame);
        monitor_blame(monitor, TUTTI_ERR_MISMATCH, blame);
    }
    analysis_close(&analysis);
}

/* Once for each wait. */
static void warn_if_long(struct monitor *monitor, const struct heartbeat *heartbeat) {
    const struct wait_info *wait = &heartbeat->waits[!heartbeat->waits[0].since];
    enum blocked_in in = (enum blocked_in)(heartbeat->blocked % BLOCKED_KINDS);
    int64_t since = in > BLOCKED_IN_CALL ? heartbeat->blocked_since : wait->since,
            waited = heartbeat->now - since;
    if (since <= monitor->warned_at || waited < warning_time(monitor->settings->timeout_ms))
        return;
    monitor->warned_at = heartbeat->now;
    diagnose(monitor, DIAGNOSE_DELAY, TUTTI_OK,
             in > BLOCKED_IN_CALL
                 ? (struct timed_out_wait){in, 0, -1, waited / MILLISECOND, NULL}
                 : (struct timed_out_wait){BLOCKED_IN_CALL, wait->number, (int)wait->peer,
                                           waited / MILLISECOND, NULL});
}

void cross_check(struct monitor *monitor) {
    struct heartbeat heartbeat;
    seqlock_read(health_of(&monitor->peers)->ranks[monitor->layout->local_rank].heartbeat,
                 &heartbeat, sizeof heartbeat);
    /* On a GPU transport a local phase follows its call's check, and an old mark may get a newer
     * number. */
    if (monitor->has_gpu_transport)
        compare_started_calls(monitor);
    else
        compare_waits(monitor, &heartbeat.waits[0]);
    if (monitor->diagnosis.kind == NOT_DIAGNOSING)
        look_for_deadlock(monitor, &heartbeat);
    warn_if_long(monitor, &heartbeat);
}
