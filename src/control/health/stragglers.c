/* Finds who keeps a rank waiting. That is not always whom it waits for, who may be waiting too. */
#include <inttypes.h>

#include "control/health/analysis.h"

/* A rank is in the call too, or in another, or sent no snapshot, or has not made the call. Only
   the worst that occurs is named. */
enum lateness { PRESENT, ELSEWHERE, SILENT, ABSENT };

static bool is_awaited(const struct analysis *analysis, int rank) {
    const struct wait_info *wait = &analysis->own->waits[analysis->wait.call == 0];
    return rank == analysis->wait.peer ||
           wait_is_for(wait, analysis->layout, analysis->layout->rank, rank);
}

static enum lateness lateness_in_collective(const struct analysis *analysis, int rank) {
    const struct snapshot *own = analysis->own, *other = &analysis->snapshots[rank];
    const struct wait_info *wait = &other->waits[0];
    uint64_t call = analysis->wait.call;
    bool are_numbered = !own->has_captured && !other->has_captured;
    if (other->has_stopped || (are_numbered && other->begun[BLOCKED_IN_CALL] < call))
        return ABSENT;
    if (own->started.number == call)
        return other->started.number >= call ? PRESENT : wait->is_waiting ? ELSEWHERE : ABSENT;
    if (wait->is_waiting)
        return wait->number == call || !wait->has_local_peers ? PRESENT : ELSEWHERE;
    bool has_just_come = other->is_in_call && !analysis->members[0].on_gpu; /* no wait shows yet */
    return is_awaited(analysis, rank) && !has_just_come ? ABSENT : ELSEWHERE;
}

static enum lateness lateness_in_transfer(const struct analysis *analysis, int rank) {
    const struct snapshot *other = &analysis->snapshots[rank];
    if (snapshot_is_ahead(analysis->own, other, false))
        return ABSENT;
    if (!is_awaited(analysis, rank))
        return PRESENT;
    if (other->has_stopped || snapshot_is_ahead(analysis->own, other, true))
        return ABSENT;
    return other->waits[1].is_waiting ? PRESENT : ELSEWHERE;
}

static enum lateness lateness_of(const struct analysis *analysis, int rank) {
    const struct snapshot *other = &analysis->snapshots[rank];
    enum blocked_in in = analysis->wait.in;
    bool is_transfer = in == BLOCKED_IN_CALL && analysis->wait.call == 0;
    bool all_answer = analysis->hears_other_nodes && !is_transfer;
    if (other == analysis->own || !other->is_known)
        return !other->is_known && (all_answer || rank == analysis->wait.peer) ? SILENT : PRESENT;
    if (in == BLOCKED_IN_CALL)
        return (is_transfer ? lateness_in_transfer : lateness_in_collective)(analysis, rank);
    return other->has_stopped || other->begun[in] < analysis->own->begun[in] ? ABSENT : PRESENT;
}

static enum lateness worst_lateness(const struct analysis *analysis) {
    enum lateness worst = PRESENT;
    for (int rank = 0; rank < analysis->layout->size; rank++)
        worst = lateness_of(analysis, rank) > worst ? lateness_of(analysis, rank) : worst;
    return worst;
}

bool analysis_all_present(const struct analysis *analysis) {
    return (analysis->layout->nodes == 1 || analysis->hears_other_nodes) &&
           worst_lateness(analysis) == PRESENT;
}

static void describe_last(const struct snapshot *other, struct text *text) {
    if (other->has_captured)
        text_add(text, "last queued or captured ");
    else if (other->last.kind == SEND || other->last.kind == RECV)
        text_add(text, "last called ");
    else
        text_add(text, "last made call %" PRIu64 ", ", other->begun[BLOCKED_IN_CALL]);
    text_add_call(text, &other->last);
}

static struct phrase name_delay(const struct analysis *analysis, const struct snapshot *other) {
    struct phrase clause;
    struct text text = text_over(clause.text, sizeof clause.text);
    uint64_t call = analysis->wait.call;
    bool numbers_replays =
        analysis->own->waits[0].has_local_peers || analysis->own->started.number == call;
    if (!other->is_known)
        return phrase_of("did not answer");
    if (other->has_left || other->has_stopped)
        text_add(&text, other->has_left ? "left, and " : "stopped, and ");
    else if (other->has_captured && numbers_replays && call > 1)
        text_add(&text, "got no further than call %" PRIu64 ", and ", call - 1);
    else if (!other->has_captured && call > 0 && other->begun[BLOCKED_IN_CALL] >= call)
        text_add(&text, "had it behind other work, and ");
    if (other->has_last)
        describe_last(other, &text);
    else
        text_add(&text, "made no call");
    if (!other->has_stopped && (other->waits[0].is_waiting || other->waits[1].is_waiting ||
                                snapshot_blocked_in(other) > BLOCKED_IN_CALL))
        text_add(&text, ", and waited in %s", snapshot_name_wait(other).text);
    return clause;
}

/* A kernel waits in several calls of a group at once, and any of those waits may end first. */
static uint64_t first_missed_call(const struct analysis *analysis) {
    uint64_t call = analysis->wait.call;
    if (!analysis->members[0].on_gpu || analysis->own->has_captured)
        return call;
    for (int rank = 0; rank < analysis->layout->size; rank++) {
        const struct snapshot *other = &analysis->snapshots[rank];
        if (other->is_known && !other->has_captured && analysis->clauses[rank].text[0] &&
            other->begun[BLOCKED_IN_CALL] < call)
            call = other->begun[BLOCKED_IN_CALL] + 1;
    }
    return call;
}

bool analysis_find_stragglers(struct analysis *analysis) {
    const struct timed_out_wait *wait = &analysis->wait;
    enum lateness worst = worst_lateness(analysis);
    if (worst == PRESENT)
        return false;
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (lateness_of(analysis, rank) == worst)
            analysis->clauses[rank] = name_delay(analysis, &analysis->snapshots[rank]);
    struct text text = analysis_blame(analysis, first_missed_call(analysis), false);
    text_add(&text, "%s kept rank %d waiting in %s for %" PRId64 " ms; ",
             name_ranks(analysis->blamed, analysis->blame.count).text, analysis->layout->rank,
             wait->what ? wait->what : name_wait(analysis->own, wait->in, wait->call == 0).text,
             wait->waited_ms);
    analysis_list(analysis, analysis->members, &text);
    return true;
}
