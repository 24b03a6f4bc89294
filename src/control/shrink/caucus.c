/* Closes and ends the rounds of a shrink on the node's board. */
#include "control/shrink/caucus.h"

#include "base/clock.h"

enum { OUTCOME_BITS = 2, REMEMBERED_ROUNDS = 12, ROUND_BITS = 25 };

/* In place of a hash: the rank has come only to give its verdict. */
enum { NO_LIST = 0 };

union term {
    uint64_t word;
    struct {
        uint64_t round : ROUND_BITS;
        uint64_t closer : 7; /* 1 + its place, or 0 while the round is open */
        uint64_t ender : 7;  /* the place that ended the last round that failed */
        uint64_t is_over : 1;
        uint64_t outcomes : OUTCOME_BITS *REMEMBERED_ROUNDS; /* the latest in the lowest bits */
    };
};

static union term read_term(const struct caucus *caucus) {
    return (union term){atomic_load(&caucus->board->succession.term)};
}

static bool replace_term(const struct caucus *caucus, union term old, union term new) {
    return atomic_compare_exchange_strong(&caucus->board->succession.term, &old.word, new.word);
}

static struct candidacy *candidacy_at(const struct caucus *caucus, int place) {
    return &caucus->board->seats[place].candidacy;
}

static struct candidacy *own_candidacy(const struct caucus *caucus) {
    return candidacy_at(caucus, caucus->layout->local_rank);
}

static bool has_gone(const struct caucus *caucus, int place) {
    return place != caucus->layout->local_rank &&
           (atomic_load(&caucus->board->left) >> place & 1 || board_is_dead(caucus->board, place));
}

static enum outcome outcome_in(union term term, uint32_t round) {
    uint32_t age = ((uint32_t)term.round - round) % (1U << ROUND_BITS);
    if (age == 0 || age > REMEMBERED_ROUNDS)
        return age == 0 ? OUTCOME_NONE : OUTCOME_RETRY;
    return (enum outcome)(term.outcomes >> OUTCOME_BITS * (age - 1) & ((1U << OUTCOME_BITS) - 1));
}

enum outcome caucus_outcome(const struct caucus *caucus) {
    return outcome_in(read_term(caucus), caucus->round);
}

static tutti_status failure_of_round(const struct caucus *caucus) {
    const struct verdict *verdict = &candidacy_at(caucus, (int)read_term(caucus).ender)->verdict;
    return FAIL((tutti_status)verdict->status, "%.*s", ERROR_TEXT_SIZE - 1, verdict->reason);
}

enum outcome caucus_end(const struct caucus *caucus, enum outcome wanted, tutti_status *status) {
    union term term;
    while ((term = read_term(caucus)).round == caucus->round) {
        union term next = term;
        next.round++;
        next.closer = 0;
        next.is_over = wanted == OUTCOME_FOUNDED_LAST;
        next.outcomes = (uint64_t)term.outcomes << OUTCOME_BITS | wanted;
        if (wanted == OUTCOME_FAILED) {
            int rank = caucus->layout->rank;
            own_candidacy(caucus)->verdict = verdict_of(rank, verdict_attribute(rank, *status));
            atomic_store(&own_candidacy(caucus)->proposal, caucus->members);
            next.ender = (uint64_t)caucus->layout->local_rank;
        }
        if (wanted >= OUTCOME_FOUNDED)
            atomic_fetch_or(&caucus->board->succession.heirs, caucus->members);
        replace_term(caucus, term, next);
    }
    enum outcome outcome = outcome_in(term, caucus->round);
    if (outcome == OUTCOME_FAILED)
        *status = failure_of_round(caucus);
    return outcome;
}

tutti_status caucus_left_out(const struct layout *layout) {
    return FAIL(TUTTI_ERR_PEER_LOST,
                "the other ranks have shrunk the communicator, and gone on without rank %d",
                layout->rank);
}

static tutti_status refuse_second_successor(const struct caucus *caucus) {
    if (atomic_load(&caucus->board->succession.heirs) >> caucus->layout->local_rank & 1)
        return FAIL(TUTTI_ERR_USAGE,
                    "the communicator's survivors already have a successor; shrink that one");
    return caucus_left_out(caucus->layout);
}

/* A rank that means to drop this one is in another shrink, which does not wait for it. */
static bool has_arrived(const struct caucus *caucus, int place) {
    const struct candidacy *other = candidacy_at(caucus, place);
    return atomic_load(&other->arrived) == caucus->round + 1 &&
           !(atomic_load(&other->listed) >> caucus->layout->local_rank & 1);
}

static void warn_if_long(struct caucus *caucus, int64_t waited) {
    int awaited[TUTTI_MAX_NODE_RANKS], count = 0;
    if (caucus->has_warned || waited <= warning_time(caucus->patience / MILLISECOND))
        return;
    for (int place = 0; place < caucus->layout->local_size; place++)
        if (!((caucus->listed | caucus->suspects) >> place & 1) && !has_gone(caucus, place) &&
            !has_arrived(caucus, place))
            awaited[count++] = layout_global_rank(caucus->layout, place);
    if (count > 0)
        warn_of_absence(caucus->layout->rank, waited, "tutti_comm_shrink", awaited, count);
    caucus->has_warned = true;
}

static void try_to_close(const struct caucus *caucus, union term open, int64_t waited) {
    uint64_t members = 0;
    for (int place = 0; place < caucus->layout->local_size; place++) {
        bool is_suspect = caucus->suspects >> place & 1;
        if (caucus->listed >> place & 1 || has_gone(caucus, place))
            continue;
        if (has_arrived(caucus, place))
            members |= UINT64_C(1) << place;
        else if (waited < caucus->patience && (!is_suspect || waited < SUSPECTS_GRACE))
            return;
    }
    union term closed = open;
    closed.closer = (uint64_t)caucus->layout->local_rank + 1;
    atomic_store(&own_candidacy(caucus)->proposal, members);
    replace_term(caucus, open, closed);
}

/* The closer proposes anew only in a later round, so an unchanged term vouches for what was read.
 */
static bool is_member(struct caucus *caucus) {
    union term term = read_term(caucus);
    if (term.round != caucus->round || term.closer == 0)
        return false;
    caucus->members = atomic_load(&candidacy_at(caucus, (int)term.closer - 1)->proposal);
    return caucus->members >> caucus->layout->local_rank & 1 && read_term(caucus).word == term.word;
}

/* Only a member may end a closed round: others cannot tell how far it has come. */
static tutti_status await_others(const struct caucus *caucus, int64_t waited) {
    bool any_is_left = false;
    for (int place = 0; place < caucus->layout->local_size; place++)
        any_is_left |= caucus->members >> place & 1 && !has_gone(caucus, place);
    if ((any_is_left && waited < caucus->longest_round) || caucus_outcome(caucus) != OUTCOME_NONE)
        return TUTTI_OK;
    return FAIL(any_is_left ? TUTTI_ERR_TIMEOUT : TUTTI_ERR_PEER_LOST,
                "the node's other ranks began to shrink without rank %d, and never finished",
                caucus->layout->rank);
}

/* TUTTI_IN_PROGRESS if the round ends without this rank having worked in it. */
static tutti_status attend_round(struct caucus *caucus, struct interrupt interrupt) {
    tutti_status status = TUTTI_OK;
    union term term;
    atomic_store(&own_candidacy(caucus)->arrived, caucus->round + 1);
    for (int64_t start = clock_now(); (term = read_term(caucus)).round == caucus->round;
         clock_back_off(start)) {
        int64_t waited = clock_now() - start;
        if (term.closer == 0) {
            warn_if_long(caucus, waited);
            try_to_close(caucus, term, waited);
        }
        if (is_member(caucus))
            return TUTTI_OK;
        status = interrupt.check(interrupt.context);
        if (status != TUTTI_OK && term.closer == 0)
            caucus_end(caucus, OUTCOME_FAILED, &status);
        if (status == TUTTI_OK && term.closer != 0)
            status = await_others(caucus, waited);
        if (status != TUTTI_OK)
            return status;
    }
    if (caucus_outcome(caucus) != OUTCOME_FAILED)
        return TUTTI_IN_PROGRESS;
    caucus->members = atomic_load(&candidacy_at(caucus, (int)term.ender)->proposal);
    return failure_of_round(caucus);
}

tutti_status caucus_convene(struct caucus *caucus, struct interrupt interrupt) {
    struct candidacy *own = own_candidacy(caucus);
    tutti_status status = TUTTI_IN_PROGRESS;
    atomic_store(&own->list, caucus->list);
    atomic_store(&own->listed, caucus->listed);
    while (status == TUTTI_IN_PROGRESS) {
        union term term = read_term(caucus);
        caucus->round = term.round;
        status = term.is_over ? refuse_second_successor(caucus) : attend_round(caucus, interrupt);
    }
    if (status == TUTTI_OK)
        caucus->suspects = ~caucus->members;
    else
        atomic_store(&own->arrived, 0);
    return status;
}

tutti_status caucus_refuse(struct caucus *caucus, struct interrupt interrupt, tutti_status status) {
    struct verdict verdict = own_candidacy(caucus)->verdict =
        verdict_of(caucus->layout->rank, status);
    caucus->list = NO_LIST;
    bool is_member = caucus_convene(caucus, interrupt) == TUTTI_OK;
    status = verdict_announce(&verdict);
    if (is_member)
        caucus_end(caucus, OUTCOME_FAILED, &status);
    return status;
}

tutti_status caucus_compare_lists(const struct caucus *caucus) {
    for (int place = 0; place < caucus->layout->local_size; place++)
        if (caucus->members >> place & 1 &&
            atomic_load(&candidacy_at(caucus, place)->list) == NO_LIST)
            return verdict_announce(&candidacy_at(caucus, place)->verdict);
    for (int place = 0; place < caucus->layout->local_size; place++)
        if (caucus->members >> place & 1 &&
            atomic_load(&candidacy_at(caucus, place)->list) != caucus->list)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "ranks %d and %d gave tutti_comm_shrink different lists",
                        caucus->layout->rank, layout_global_rank(caucus->layout, place));
    return TUTTI_OK;
}

tutti_status caucus_check(const struct caucus *caucus) {
    int gone = caucus->layout->local_size - 1;
    while (gone >= 0 && !(caucus->members >> gone & 1 && has_gone(caucus, gone)))
        gone--;
    /* Read last: a member that has its successor may well have left the parent. */
    enum outcome outcome = caucus_outcome(caucus);
    if (outcome == OUTCOME_FAILED)
        return failure_of_round(caucus);
    if (outcome == OUTCOME_RETRY)
        return FAIL(TUTTI_ERR_PEER_LOST, "a rank was lost during the shrink");
    if (outcome == OUTCOME_NONE && gone >= 0)
        return FAIL(TUTTI_ERR_PEER_LOST, "rank %d went away during the shrink",
                    layout_global_rank(caucus->layout, gone));
    return TUTTI_OK;
}

void caucus_note_ruling(const struct caucus *caucus) {
    atomic_store(&caucus->board->succession.ruled, caucus->round + 1);
}

bool caucus_has_ruling(const struct caucus *caucus) {
    return atomic_load(&caucus->board->succession.ruled) == caucus->round + 1;
}

void caucus_set_ready(const struct caucus *caucus) {
    atomic_store(&own_candidacy(caucus)->ready, caucus->round + 1);
}

bool caucus_is_ready(const struct caucus *caucus) {
    for (int place = 0; place < caucus->layout->local_size; place++)
        if (caucus->members >> place & 1 &&
            atomic_load(&candidacy_at(caucus, place)->ready) != caucus->round + 1)
            return false;
    return true;
}
