/* Takes a rank's snapshot, and puts it into words. */
#include "control/health/snapshot.h"

static void take_wait(const struct rank_state *state, const struct wait_info *wait,
                      struct snapshot_wait *taken) {
    if (wait->since == 0)
        return;
    taken->number = wait->number;
    taken->local_peers = wait->local_peers;
    taken->peer = (int32_t)wait->peer;
    taken->is_waiting = true;
    taken->is_described = call_log_find(&state->log, wait->hash, &taken->call);
}

static void take_log(const struct rank_state *state, struct snapshot *snapshot) {
    const struct call_log *log = &state->log;
    for (int i = 0; i < BLOCKED_KINDS; i++)
        snapshot->begun[i] = LOG_GET(log->begun[i]);
    for (int sends = 0; sends < 2; sends++)
        for (int peer = 0; peer < TRACKED_PEERS; peer++)
            snapshot->transfers[sends][peer] = LOG_GET(log->transfers[sends][peer]);
    snapshot->has_captured = LOG_GET(log->captured_from) != 0;
    snapshot->has_last = call_log_find(&state->log, LOG_GET(log->last_hash), &snapshot->last);
    if (snapshot->has_last && snapshot->last.kind == SEND) {
        snapshot->last.kind = LOG_GET(log->last_kind) == RECV ? RECV : SEND;
        snapshot->last.root = LOG_GET(log->last_peer);
    }
}

/* Only a kernel of ours knows the number of a call in a replay. */
static void take_answer(const struct rank_state *state, const struct wait_info *wait, int ranks,
                        struct snapshot *snapshot) {
    bool has_started = snapshot->started.number == snapshot->asked;
    uint64_t hash = has_started ? snapshot->started.hash : wait->hash;
    bool is_known = has_started || call_log_hash(&state->log, snapshot->asked, &hash) ||
                    (wait->since && wait->local_peers && wait->number == snapshot->asked);
    snapshot->has_answer = is_known && call_log_find(&state->log, hash, &snapshot->answer);
    uint64_t digest = snapshot->answer.counts_digest;
    snapshot->has_counts = snapshot->has_answer && digest != 0 &&
                           call_log_counts(&state->log, digest, ranks, snapshot->counts);
}

void snapshot_take(const struct rank_state *state, bool has_left, int ranks, uint64_t asked,
                   int64_t alive_since, struct snapshot *snapshot) {
    struct heartbeat heartbeat;
    memset(snapshot, 0, sizeof *snapshot);
    snapshot->asked = asked;
    snapshot->is_known = true;
    snapshot->is_final = snapshot->has_left = has_left;
    seqlock_read(state->heartbeat, &heartbeat, sizeof heartbeat);
    snapshot->has_stopped = !has_left && heartbeat.beat_at + heartbeat.slack < alive_since;
    take_wait(state, &heartbeat.waits[0], &snapshot->waits[0]);
    take_wait(state, &heartbeat.waits[1], &snapshot->waits[1]);
    take_log(state, snapshot);
    /* Asked afterwards, so that the counts are those with which the rank is blocked. */
    if (heartbeat.blocked == LOG_GET(state->log.blocked))
        snapshot->blocked = heartbeat.blocked;
    snapshot->started = heartbeat.started;
    if (asked > 0)
        take_answer(state, &heartbeat.waits[0], ranks, snapshot);
}

bool snapshot_awaits(const struct snapshot_wait *wait, const struct layout *layout, int rank,
                     int peer) {
    bool is_neighbour = layout->node_of[rank] == layout->node_of[peer];
    return wait->is_waiting &&
           (wait->peer == peer ||
            (is_neighbour && wait->local_peers >> layout->local_rank_of[peer] & 1));
}

/* A kernel does not say which way its transfer goes, but the rank may have used only one. */
static const char *direction_of(const struct snapshot *snapshot, int peer) {
    const struct signature *last = &snapshot->last;
    if (snapshot->transfers[0][peer % TRACKED_PEERS] == 0)
        return snapshot->transfers[1][peer % TRACKED_PEERS] == 0 ? "send or recv" : "send";
    if (snapshot->transfers[1][peer % TRACKED_PEERS] == 0)
        return "recv";
    bool is_last = snapshot->blocked && (last->kind == SEND || last->kind == RECV) &&
                   last->root == peer && last->count == snapshot->waits[1].call.count;
    return is_last ? collectives[last->kind].name : "send or recv";
}

void snapshot_describe_wait(const struct snapshot *snapshot, struct text *text) {
    const struct snapshot_wait *wait = &snapshot->waits[!snapshot->waits[0].is_waiting];
    enum blocked_in blocked = snapshot_blocked_in(snapshot);
    if (blocked == BLOCKED_IN_ALLOCATION)
        text_add(text, "an allocation or registration");
    else if (blocked == BLOCKED_IN_SPLIT)
        text_add(text, "a split");
    else if (!wait->is_waiting)
        return;
    else if (!wait->is_described)
        text_add(text, "a call that is no longer on record");
    else if (wait->number > 0 || wait->peer < 0)
        signature_describe(&wait->call, NULL, text);
    else {
        text_add(text, "%s(", direction_of(snapshot, wait->peer));
        signature_describe(&wait->call, NULL, text);
        text_add(text, ", peer %d)", wait->peer);
    }
}
