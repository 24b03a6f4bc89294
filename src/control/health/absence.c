/* Finds who keeps a rank waiting. That is not always whom it waits for, who may be waiting too. */
#include <inttypes.h>

#include "control/health/explain.h"
#include "control/health/hearing.h"

/* Only the ranks on the strongest ground that any has are named. */
enum ground { PRESENT, ELSEWHERE, SILENT, ABSENT };

static const struct testimony *own_of(const struct hearing *hearing) {
    return &hearing->testimonies[hearing->layout->rank];
}

static bool is_awaited(const struct hearing *hearing, const struct complaint *complaint, int rank) {
    const struct told_wait *wait = &own_of(hearing)->waits[complaint->call == 0];
    return rank == complaint->peer ||
           testimony_awaits(wait, hearing->layout, hearing->layout->rank, rank);
}

static enum ground ground_in_collective(const struct hearing *hearing,
                                        const struct complaint *complaint, int rank) {
    const struct testimony *own = own_of(hearing), *other = &hearing->testimonies[rank];
    const struct told_wait *wait = &other->waits[0];
    bool are_numbered = !own->has_captured && !other->has_captured;
    if (other->has_stopped || (are_numbered && other->begun[ENGAGED_IN_CALLS] < complaint->call))
        return ABSENT;
    if (own->started.number == complaint->call)
        return other->started.number >= complaint->call ? PRESENT
               : wait->is_waiting                       ? ELSEWHERE
                                                        : ABSENT;
    if (wait->is_waiting && (wait->number == complaint->call || !wait->places))
        return PRESENT;
    return is_awaited(hearing, complaint, rank) ? ABSENT : ELSEWHERE;
}

static enum ground ground_in_transfer(const struct hearing *hearing,
                                      const struct complaint *complaint, int rank) {
    const struct testimony *own = own_of(hearing), *other = &hearing->testimonies[rank];
    int self = hearing->layout->rank;
    bool are_counted =
        hearing->layout->size <= TABLED_RANKS && !own->has_captured && !other->has_captured;
    if (are_counted && testimony_is_ahead(own, self, other, rank, false))
        return ABSENT;
    if (!is_awaited(hearing, complaint, rank))
        return PRESENT;
    if (other->has_stopped || (are_counted && testimony_is_ahead(own, self, other, rank, true)))
        return ABSENT;
    return other->waits[1].is_waiting ? PRESENT : ELSEWHERE;
}

static enum ground ground_of(const struct hearing *hearing, const struct complaint *complaint,
                             int rank) {
    const struct testimony *other = &hearing->testimonies[rank];
    bool is_transfer = complaint->in == ENGAGED_IN_CALLS && complaint->call == 0;
    if (rank == hearing->layout->rank)
        return PRESENT;
    if (!other->is_heard && (is_transfer || !hearing->hears_other_nodes))
        return rank == complaint->peer ? SILENT : PRESENT;
    if (!other->is_heard)
        return SILENT;
    if (complaint->in == ENGAGED_IN_CALLS)
        return (is_transfer ? ground_in_transfer : ground_in_collective)(hearing, complaint, rank);
    return other->has_stopped || other->begun[complaint->in] < own_of(hearing)->begun[complaint->in]
               ? ABSENT
               : PRESENT;
}

static enum ground strongest_ground(const struct hearing *hearing,
                                    const struct complaint *complaint) {
    enum ground strongest = PRESENT;
    for (int rank = 0; rank < hearing->layout->size; rank++) {
        enum ground ground = ground_of(hearing, complaint, rank);
        strongest = ground > strongest ? ground : strongest;
    }
    return strongest;
}

bool hearing_finds_all_present(const struct hearing *hearing, const struct complaint *complaint) {
    return (hearing->layout->nodes == 1 || hearing->hears_other_nodes) &&
           strongest_ground(hearing, complaint) == PRESENT;
}

static void describe_last(const struct testimony *other, struct text *text) {
    if (!other->has_last) {
        text_add(text, "made no call");
        return;
    }
    bool is_numbered = other->last.kind != SEND && other->last.kind != RECV;
    text_add(text, "last %s ",
             other->has_captured ? "queued or captured"
             : is_numbered       ? "made"
                                 : "called");
    testimony_describe_last(other, text);
}

static void describe_absentee(const struct testimony *other, const struct complaint *complaint,
                              bool numbers_replays, struct text *text) {
    if (!other->is_heard) {
        text_add(text, "did not answer");
        return;
    }
    if (other->has_left)
        text_add(text, "left, and ");
    else if (other->has_stopped)
        text_add(text, "stopped, and ");
    else if (other->has_captured && numbers_replays && complaint->call > 1)
        text_add(text, "got no further than call %" PRIu64 ", and ", complaint->call - 1);
    else if (!other->has_captured && complaint->call > 0 &&
             other->begun[ENGAGED_IN_CALLS] >= complaint->call)
        text_add(text, "had it behind other work, and ");
    describe_last(other, text);
    if (!other->has_stopped && (other->waits[0].is_waiting || other->waits[1].is_waiting ||
                                testimony_engagement(other) > ENGAGED_IN_CALLS)) {
        text_add(text, ", and waited in ");
        testimony_describe_wait(other, text);
    }
}

static void describe_complaint(const struct hearing *hearing, const struct complaint *complaint,
                               struct text *text) {
    struct testimony own = *own_of(hearing);
    own.engagement = own.engagement || complaint->in != ENGAGED_IN_CALLS ? complaint->in : 0;
    own.waits[complaint->call != 0].is_waiting = false;
    own.waits[complaint->call == 0].is_waiting = true;
    if (complaint->what)
        text_add(text, "%s", complaint->what);
    else
        testimony_describe_wait(&own, text);
}

bool hearing_on_absence(struct hearing *hearing, const struct complaint *complaint,
                        struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    enum ground strongest = strongest_ground(hearing, complaint);
    if (strongest == PRESENT)
        return false;
    for (int rank = 0; rank < hearing->layout->size; rank++) {
        struct text clause = hearing_clause(hearing, rank);
        if (ground_of(hearing, complaint, rank) == strongest)
            describe_absentee(&hearing->testimonies[rank], complaint,
                              own_of(hearing)->waits[0].places != 0 ||
                                  own_of(hearing)->started.number == complaint->call,
                              &clause);
    }
    *blame = hearing_blame(hearing, complaint->call, false);
    if (complaint->call > 0)
        text_add(&text, "call %" PRIu64 ": ", complaint->call);
    explain_ranks(&text, blame->ranks, blame->count);
    text_add(&text, " kept rank %d waiting in ", hearing->layout->rank);
    describe_complaint(hearing, complaint, &text);
    text_add(&text, " for %" PRId64 " ms; ", complaint->waited_ms);
    hearing_list(hearing, hearing->members, "; ", &text);
    tutti_private_error("%s", sentence);
    return true;
}
