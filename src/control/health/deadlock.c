/* Finds ranks that wait for each other in calls of different kinds, which share no flag or label.

   A rank is blocked until a peer makes some call. If that peer is blocked too, and so on round to
   the first, none can ever make another. Counts only grow, so snapshots of different ages cannot
   show such a cycle by mistake. A rank that is not blocked is only late. */
#include "control/health/analysis.h"

static bool is_blocked(const struct snapshot *snapshot) {
    return !snapshot->has_stopped && snapshot_blocked_in(snapshot) != NOT_BLOCKED;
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
    bool sends = snapshot_is_ahead(own, other, true) &&
                 wait_is_for(&own->waits[1], analysis->layout, rank, peer);
    return sends || (own->waits[1].is_waiting && snapshot_is_ahead(own, other, false));
}

/* Adds the ranks that `rank` needs, directly or through others. A set holds all tracked ranks. */
/* NOLINTNEXTLINE(misc-no-recursion): each level adds a rank to the set. */
static struct rank_set add_needed(const struct analysis *analysis, int rank, struct rank_set set) {
    for (int peer = 0; peer < analysis->layout->size; peer++)
        if (!rank_set_has(&set, peer) && needs(analysis, rank, peer))
            set = add_needed(analysis, peer, rank_set_union(set, rank_set_of(peer)));
    return set;
}

uint64_t analysis_find_deadlock(const struct analysis *analysis) {
    struct rank_set needed = add_needed(analysis, analysis->layout->rank, (struct rank_set){0});
    uint64_t digest = 0;
    FOR_EACH_RANK_IN (needed, rank)
        digest = digest_add(digest, analysis->snapshots[rank].blocked);
    return rank_set_has(&needed, analysis->layout->rank) ? digest | 1 : 0;
}

static void add_clause(struct analysis *analysis, int rank) {
    const struct snapshot *snapshot = &analysis->snapshots[rank];
    const char *verb = snapshot_blocked_in(snapshot) > BLOCKED_IN_CALL ? "began" : "called";
    analysis->clauses[rank] = phrase_of("%s %s", verb, snapshot_name_wait(snapshot).text);
}

/* The number of the collective in which the rank waits, or 0. */
static uint64_t call_of(const struct snapshot *snapshot) {
    return snapshot_blocked_in(snapshot) > BLOCKED_IN_CALL ? 0 : snapshot->waits[0].number;
}

void analysis_explain_deadlock(struct analysis *analysis) {
    struct rank_set needed = add_needed(analysis, analysis->layout->rank, (struct rank_set){0});
    uint64_t call = 0;
    FOR_EACH_RANK_IN (needed, rank) {
        uint64_t number = call_of(&analysis->snapshots[rank]);
        call = number && (call == 0 || number < call) ? number : call;
    }
    /* Those who only wait beside them still show which call is the usual one. */
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (rank_set_has(&needed, rank) ||
            (call > 0 && call_of(&analysis->snapshots[rank]) == call))
            add_clause(analysis, rank);
    struct text text = analysis_blame(analysis, call, true);
    if (analysis->blame.count == 0)
        text = analysis_blame(analysis, call, false);
    analysis_list(analysis, NULL, &text);
    text_add(&text, "; they wait for each other");
}
