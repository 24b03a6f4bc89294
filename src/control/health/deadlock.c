/* Finds ranks that wait for each other in calls of different kinds, which share no flag or label.

   A rank is blocked until a peer makes some call. If that peer is blocked too, and so on round to
   the first, none can ever make another. Counts only grow, so snapshots of different ages cannot
   show such a cycle by mistake. A rank that is not blocked may yet make the call, and is only late.
 */
#include <inttypes.h>

#include "control/health/analysis.h"

static bool is_blocked(const struct snapshot *snapshot) {
    return snapshot->is_known && !snapshot->has_stopped &&
           snapshot_blocked_in(snapshot) != NOT_BLOCKED;
}

static bool needs(const struct analysis *analysis, int rank, int peer) {
    const struct snapshot *own = &analysis->snapshots[rank], *other = &analysis->snapshots[peer];
    enum blocked_in in = snapshot_blocked_in(own);
    bool is_behind = other->begun[in] < own->begun[in];
    if (rank == peer || !is_blocked(own) || !is_blocked(other))
        return false;
    if (in != BLOCKED_IN_CALL)
        return is_behind;
    if (own->has_captured || other->has_captured)
        return false;
    if (own->waits[0].is_waiting && is_behind)
        return true;
    /* A send may have finished without its receive, so it counts only while it is seen to wait. */
    return own->waits[1].is_waiting &&
           (snapshot_is_ahead(own, rank, other, peer, false) ||
            (snapshot_is_ahead(own, rank, other, peer, true) &&
             snapshot_awaits(&own->waits[1], analysis->layout, rank, peer)));
}

/* A bit for each rank that this one needs, directly or through others. */
static uint64_t find_needed(const struct analysis *analysis) {
    uint64_t needed = 0, seen = 0;
    for (uint64_t rest = UINT64_C(1) << analysis->layout->rank; rest; rest = needed & ~seen) {
        int rank = __builtin_ctzll(rest);
        seen |= UINT64_C(1) << rank;
        for (int peer = 0; peer < analysis->layout->size; peer++)
            needed |= (uint64_t)needs(analysis, rank, peer) << peer;
    }
    return needed;
}

uint64_t analysis_find_deadlock(const struct analysis *analysis) {
    uint64_t needed = find_needed(analysis), digest = 0;
    if (!(needed >> analysis->layout->rank & 1))
        return 0;
    for (; needed; needed &= needed - 1)
        digest = digest_add(digest, analysis->snapshots[__builtin_ctzll(needed)].blocked);
    return digest | 1;
}

void analysis_explain_deadlock(struct analysis *analysis, struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    uint64_t needed = find_needed(analysis), call = 0;
    for (; needed; needed &= needed - 1) {
        int rank = __builtin_ctzll(needed);
        const struct snapshot *snapshot = &analysis->snapshots[rank];
        const struct snapshot_wait *wait = &snapshot->waits[0];
        struct text clause = analysis_clause(analysis, rank);
        bool is_in_calls = snapshot_blocked_in(snapshot) == BLOCKED_IN_CALL;
        text_add(&clause, is_in_calls ? "called " : "began ");
        snapshot_describe_wait(snapshot, &clause);
        if (is_in_calls && wait->is_waiting && (call == 0 || wait->number < call))
            call = wait->number;
    }
    /* Those who only wait beside them still show which call is the usual one. */
    for (int rank = 0; rank < analysis->layout->size && call > 0; rank++) {
        const struct snapshot *snapshot = &analysis->snapshots[rank];
        if (analysis->clauses[rank][0] || !snapshot->waits[0].is_waiting ||
            snapshot->waits[0].number != call || snapshot_blocked_in(snapshot) > BLOCKED_IN_CALL)
            continue;
        struct text clause = analysis_clause(analysis, rank);
        text_add(&clause, "called ");
        snapshot_describe_wait(snapshot, &clause);
    }
    *blame = analysis_blame(analysis, call, true);
    if (blame->count == 0)
        *blame = analysis_blame(analysis, call, false);
    if (call > 0)
        text_add(&text, "call %" PRIu64 ": ", call);
    analysis_list(analysis, NULL, ", ", &text);
    tutti_private_error("%s; they wait for each other", sentence);
}
