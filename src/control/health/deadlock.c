/* Finds ranks that wait for each other in calls of different kinds, which share no flag or label.

   A rank is engaged until a peer makes some call. If that peer is engaged too, and so on round to
   the first, none can ever make another. Counts only grow, so testimonies of different ages cannot
   show such a circle by mistake. A rank that is not engaged may yet make the call, and is only
   late.
 */
#include <inttypes.h>

#include "control/health/hearing.h"

static bool is_engaged(const struct testimony *testimony) {
    return testimony->is_heard && !testimony->has_stopped &&
           testimony_engagement(testimony) != ENGAGED_NOT;
}

static bool needs(const struct hearing *hearing, int rank, int peer) {
    const struct testimony *own = &hearing->testimonies[rank], *other = &hearing->testimonies[peer];
    enum engagement in = testimony_engagement(own);
    bool is_behind = other->begun[in] < own->begun[in];
    if (rank == peer || !is_engaged(own) || !is_engaged(other))
        return false;
    if (in != ENGAGED_IN_CALLS)
        return is_behind;
    if (own->has_captured || other->has_captured)
        return false;
    if (own->waits[0].is_waiting && is_behind)
        return true;
    /* A send may have finished without its receive, so it counts only while it is seen to wait. */
    return own->waits[1].is_waiting &&
           (testimony_is_ahead(own, rank, other, peer, false) ||
            (testimony_is_ahead(own, rank, other, peer, true) &&
             testimony_awaits(&own->waits[1], hearing->layout, rank, peer)));
}

/* A bit for each rank that this one needs, directly or through others. */
static uint64_t find_needed(const struct hearing *hearing) {
    uint64_t needed = 0, seen = 0;
    for (uint64_t rest = UINT64_C(1) << hearing->layout->rank; rest; rest = needed & ~seen) {
        int rank = __builtin_ctzll(rest);
        seen |= UINT64_C(1) << rank;
        for (int peer = 0; peer < hearing->layout->size; peer++)
            needed |= (uint64_t)needs(hearing, rank, peer) << peer;
    }
    return needed;
}

uint64_t hearing_finds_deadlock(const struct hearing *hearing) {
    uint64_t needed = find_needed(hearing), digest = 0;
    if (!(needed >> hearing->layout->rank & 1))
        return 0;
    for (; needed; needed &= needed - 1)
        digest = journal_digest(digest, hearing->testimonies[__builtin_ctzll(needed)].engagement);
    return digest | 1;
}

void hearing_on_deadlock(struct hearing *hearing, struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    uint64_t needed = find_needed(hearing), call = 0;
    for (; needed; needed &= needed - 1) {
        int rank = __builtin_ctzll(needed);
        const struct testimony *testimony = &hearing->testimonies[rank];
        const struct told_wait *wait = &testimony->waits[0];
        struct text clause = hearing_clause(hearing, rank);
        bool is_in_calls = testimony_engagement(testimony) == ENGAGED_IN_CALLS;
        text_add(&clause, is_in_calls ? "called " : "began ");
        testimony_describe_wait(testimony, &clause);
        if (is_in_calls && wait->is_waiting && (call == 0 || wait->number < call))
            call = wait->number;
    }
    /* Those who only wait beside them still show which call is the usual one. */
    for (int rank = 0; rank < hearing->layout->size && call > 0; rank++) {
        const struct testimony *testimony = &hearing->testimonies[rank];
        if (hearing->clauses[rank][0] || !testimony->waits[0].is_waiting ||
            testimony->waits[0].number != call ||
            testimony_engagement(testimony) > ENGAGED_IN_CALLS)
            continue;
        struct text clause = hearing_clause(hearing, rank);
        text_add(&clause, "called ");
        testimony_describe_wait(testimony, &clause);
    }
    *blame = hearing_blame(hearing, call, true);
    if (blame->count == 0)
        *blame = hearing_blame(hearing, call, false);
    if (call > 0)
        text_add(&text, "call %" PRIu64 ": ", call);
    hearing_list(hearing, NULL, ", ", &text);
    tutti_private_error("%s; they wait for each other", sentence);
}
