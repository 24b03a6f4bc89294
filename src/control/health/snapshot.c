/* Takes a rank's snapshot, and puts it into words. */
#include "control/health/snapshot.h"

static void take_log(struct snapshot *snapshot, const struct call_log *log) {
    for (int i = 0; i < BLOCKED_KINDS; i++)
        snapshot->begun[i] = LOG_GET(log->begun[i]);
    for (int i = 0; i < 2 * TRACKED_PEERS; i++)
        snapshot->transfers[i % 2][i / 2] = LOG_GET(log->transfers[i % 2][i / 2]);
    call_log_hash(log, snapshot->begun[BLOCKED_IN_CALL], &snapshot->last_hash);
    snapshot->dequeued = call_log_dequeued(log);
    snapshot->is_in_call = LOG_GET(log->blocked) % BLOCKED_KINDS == BLOCKED_IN_CALL;
    snapshot->has_captured = LOG_GET(log->captured_from) != 0;
    snapshot->has_last = call_log_find(log, LOG_GET(log->last_hash), &snapshot->last);
    if (snapshot->has_last && snapshot->last.kind == SEND) {
        snapshot->last.kind = LOG_GET(log->last_kind) == RECV ? RECV : SEND;
        snapshot->last.root = LOG_GET(log->last_peer);
    }
}

/* Only a kernel of ours knows the number of a call in a replay. */
static void take_answer(struct snapshot *snapshot, const struct call_log *log) {
    const struct wait_info *wait = &snapshot->waits[0];
    bool has_started = snapshot->started.number == snapshot->asked;
    uint64_t hash = has_started ? snapshot->started.hash : wait->hash;
    bool is_known = has_started || call_log_hash(log, snapshot->asked, &hash) ||
                    (wait->has_local_peers && wait->number == snapshot->asked);
    snapshot->has_answer = is_known && call_log_find(log, hash, &snapshot->answer);
    uint64_t digest = snapshot->has_answer ? snapshot->answer.counts_digest : 0;
    snapshot->has_counts =
        digest && call_log_counts(log, digest, snapshot->ranks, snapshot->counts);
}

static void take_fusion(struct snapshot *snapshot, const struct heartbeat *beat) {
    _Static_assert(sizeof snapshot->counts == sizeof beat->fused_calls, "they fit");
    uint64_t fusion = beat->started.fusion;
    if (!fusion || beat->started.number != snapshot->asked ||
        signature_fusion(beat->fused_calls, MIN(FUSED_CALLS(fusion), MAX_FUSED_CALLS)) != fusion)
        return;
    memcpy(snapshot->counts, beat->fused_calls, sizeof snapshot->counts);
    snapshot->answer = signature_of(snapshot->counts[0], snapshot->counts[1]);
    snapshot->has_answer = true;
}

void snapshot_take(struct snapshot *snapshot, const struct rank_state *state, int64_t alive_since) {
    struct heartbeat beat = heartbeat_of(state);
    snapshot->is_known = true;
    snapshot->is_final = snapshot->has_left;
    snapshot->has_stopped = !snapshot->has_left && beat.beat_at + beat.slack < alive_since;
    snapshot->started = beat.started;
    memcpy(snapshot->waits, beat.waits, sizeof beat.waits);
    seqlock_read(state->summary, &snapshot->summary, sizeof snapshot->summary);
    take_log(snapshot, &state->log);
    /* Asked afterwards, so that the counts are those with which the rank is blocked. */
    snapshot->blocked = beat.blocked == LOG_GET(state->log.blocked) ? beat.blocked : 0;
    if (snapshot->asked > 0)
        take_answer(snapshot, &state->log);
    take_fusion(snapshot, &beat);
}

/* Replays are not counted. */
bool snapshot_is_ahead(const struct snapshot *own, const struct snapshot *other, bool sends) {
    return own->ranks <= TRACKED_PEERS && !own->has_captured && !other->has_captured &&
           (int32_t)(own->transfers[sends][other->rank] - other->transfers[!sends][own->rank]) > 0;
}

bool wait_is_for(const struct wait_info *wait, const struct layout *layout, int rank, int peer) {
    bool is_listed = layout->node_of[rank] == layout->node_of[peer] &&
                     rank_set_has(&wait->local_peers, layout->local_rank_of[peer]);
    return wait->is_waiting && (wait->peer == peer || is_listed);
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

struct phrase name_wait(const struct snapshot *snapshot, enum blocked_in in, bool pairwise) {
    const struct wait_info *wait = &snapshot->waits[pairwise];
    if (in > BLOCKED_IN_CALL)
        return phrase_of(in == BLOCKED_IN_SPLIT ? "a split" : "an allocation or registration");
    if (!wait->is_described)
        return phrase_of("a call that is no longer on record");
    struct phrase call = signature_name(&wait->call, NULL);
    if (wait->number > 0 || wait->peer < 0)
        return call;
    return phrase_of("%s(%s, peer %d)", direction_of(snapshot, wait->peer), call.text, wait->peer);
}

struct phrase snapshot_name_wait(const struct snapshot *snapshot) {
    return name_wait(snapshot, snapshot_blocked_in(snapshot), !snapshot->waits[0].is_waiting);
}
