/* Finds who keeps a rank waiting. That is not always whom it waits for, who may be waiting too. */
#include <inttypes.h>

#include "control/health/analysis.h"

/* A rank is in the call too, or in another, or sent no snapshot, or has not made the call. Only
   the worst that occurs is named. */
enum lateness { PRESENT, ELSEWHERE, SILENT, ABSENT };

static const struct snapshot *own_of(const struct analysis *analysis) {
    return &analysis->snapshots[analysis->layout->rank];
}

static bool is_awaited(const struct analysis *analysis, const struct timed_out_wait *timed_out,
                       int rank) {
    const struct snapshot_wait *wait = &own_of(analysis)->waits[timed_out->call == 0];
    return rank == timed_out->peer ||
           snapshot_awaits(wait, analysis->layout, analysis->layout->rank, rank);
}

static enum lateness lateness_in_collective(const struct analysis *analysis,
                                            const struct timed_out_wait *timed_out, int rank) {
    const struct snapshot *own = own_of(analysis), *other = &analysis->snapshots[rank];
    const struct snapshot_wait *wait = &other->waits[0];
    bool are_numbered = !own->has_captured && !other->has_captured;
    if (other->has_stopped || (are_numbered && other->begun[BLOCKED_IN_CALL] < timed_out->call))
        return ABSENT;
    if (own->started.number == timed_out->call)
        return other->started.number >= timed_out->call ? PRESENT
               : wait->is_waiting                       ? ELSEWHERE
                                                        : ABSENT;
    if (wait->is_waiting && (wait->number == timed_out->call || !wait->local_peers))
        return PRESENT;
    return is_awaited(analysis, timed_out, rank) ? ABSENT : ELSEWHERE;
}

static enum lateness lateness_in_transfer(const struct analysis *analysis,
                                          const struct timed_out_wait *timed_out, int rank) {
    const struct snapshot *own = own_of(analysis), *other = &analysis->snapshots[rank];
    int self = analysis->layout->rank;
    bool are_counted =
        analysis->layout->size <= TRACKED_PEERS && !own->has_captured && !other->has_captured;
    if (are_counted && snapshot_is_ahead(own, self, other, rank, false))
        return ABSENT;
    if (!is_awaited(analysis, timed_out, rank))
        return PRESENT;
    if (other->has_stopped || (are_counted && snapshot_is_ahead(own, self, other, rank, true)))
        return ABSENT;
    return other->waits[1].is_waiting ? PRESENT : ELSEWHERE;
}

static enum lateness lateness_of(const struct analysis *analysis,
                                 const struct timed_out_wait *timed_out, int rank) {
    const struct snapshot *other = &analysis->snapshots[rank];
    bool is_transfer = timed_out->in == BLOCKED_IN_CALL && timed_out->call == 0;
    if (rank == analysis->layout->rank)
        return PRESENT;
    if (!other->is_known && (is_transfer || !analysis->hears_other_nodes))
        return rank == timed_out->peer ? SILENT : PRESENT;
    if (!other->is_known)
        return SILENT;
    if (timed_out->in == BLOCKED_IN_CALL)
        return (is_transfer ? lateness_in_transfer : lateness_in_collective)(analysis, timed_out,
                                                                             rank);
    return other->has_stopped ||
                   other->begun[timed_out->in] < own_of(analysis)->begun[timed_out->in]
               ? ABSENT
               : PRESENT;
}

static enum lateness worst_lateness(const struct analysis *analysis,
                                    const struct timed_out_wait *timed_out) {
    enum lateness worst = PRESENT;
    for (int rank = 0; rank < analysis->layout->size; rank++) {
        enum lateness lateness = lateness_of(analysis, timed_out, rank);
        worst = lateness > worst ? lateness : worst;
    }
    return worst;
}

bool analysis_all_present(const struct analysis *analysis, const struct timed_out_wait *timed_out) {
    return (analysis->layout->nodes == 1 || analysis->hears_other_nodes) &&
           worst_lateness(analysis, timed_out) == PRESENT;
}

static void describe_last(const struct snapshot *other, struct text *text) {
    if (!other->has_last) {
        text_add(text, "made no call");
        return;
    }
    bool is_numbered = other->last.kind != SEND && other->last.kind != RECV;
    text_add(text, "last %s ",
             other->has_captured ? "queued or captured"
             : is_numbered       ? "made"
                                 : "called");
    if (is_numbered && !other->has_captured)
        text_add(text, "call %" PRIu64 ", ", other->begun[BLOCKED_IN_CALL]);
    text_add_call(text, &other->last);
}

static void describe_straggler(const struct snapshot *other, const struct timed_out_wait *timed_out,
                               bool numbers_replays, struct text *text) {
    if (!other->is_known) {
        text_add(text, "did not answer");
        return;
    }
    if (other->has_left)
        text_add(text, "left, and ");
    else if (other->has_stopped)
        text_add(text, "stopped, and ");
    else if (other->has_captured && numbers_replays && timed_out->call > 1)
        text_add(text, "got no further than call %" PRIu64 ", and ", timed_out->call - 1);
    else if (!other->has_captured && timed_out->call > 0 &&
             other->begun[BLOCKED_IN_CALL] >= timed_out->call)
        text_add(text, "had it behind other work, and ");
    describe_last(other, text);
    if (!other->has_stopped && (other->waits[0].is_waiting || other->waits[1].is_waiting ||
                                snapshot_blocked_in(other) > BLOCKED_IN_CALL)) {
        text_add(text, ", and waited in ");
        snapshot_describe_wait(other, text);
    }
}

static void describe_own_wait(const struct analysis *analysis,
                              const struct timed_out_wait *timed_out, struct text *text) {
    struct snapshot own = *own_of(analysis);
    own.blocked = own.blocked || timed_out->in != BLOCKED_IN_CALL ? timed_out->in : 0;
    own.waits[timed_out->call != 0].is_waiting = false;
    own.waits[timed_out->call == 0].is_waiting = true;
    if (timed_out->what)
        text_add(text, "%s", timed_out->what);
    else
        snapshot_describe_wait(&own, text);
}

bool analysis_find_stragglers(struct analysis *analysis, const struct timed_out_wait *timed_out,
                              struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    enum lateness worst = worst_lateness(analysis, timed_out);
    if (worst == PRESENT)
        return false;
    for (int rank = 0; rank < analysis->layout->size; rank++) {
        struct text clause = analysis_clause(analysis, rank);
        if (lateness_of(analysis, timed_out, rank) == worst)
            describe_straggler(&analysis->snapshots[rank], timed_out,
                               own_of(analysis)->waits[0].local_peers != 0 ||
                                   own_of(analysis)->started.number == timed_out->call,
                               &clause);
    }
    *blame = analysis_blame(analysis, timed_out->call, false);
    if (timed_out->call > 0)
        text_add(&text, "call %" PRIu64 ": ", timed_out->call);
    text_add(&text, "%s kept rank %d waiting in ", name_ranks(blame->ranks, blame->count).text,
             analysis->layout->rank);
    describe_own_wait(analysis, timed_out, &text);
    text_add(&text, " for %" PRId64 " ms; ", timed_out->waited_ms);
    analysis_list(analysis, analysis->members, "; ", &text);
    tutti_private_error("%s", sentence);
    return true;
}
