/* Groups the ranks by what is to be said of them, and explains a mismatch that way. */
#include "control/health/hearing.h"

#include <inttypes.h>
#include <stdlib.h>

#include "control/health/explain.h"

enum { MOST_GROUPS = 8, SHOWN_COUNTS = 8 };

bool hearing_open(struct hearing *hearing, const struct layout *layout,
                  const struct member *members) {
    size_t ranks = (size_t)layout->size;
    *hearing = (struct hearing){.layout = layout,
                                .members = members,
                                .testimonies = calloc(ranks, sizeof *hearing->testimonies),
                                .clauses = calloc(ranks, sizeof *hearing->clauses),
                                .blamed = calloc(ranks, sizeof *hearing->blamed),
                                .group = calloc(ranks, sizeof *hearing->group)};
    return hearing->testimonies && hearing->clauses && hearing->blamed && hearing->group;
}

void hearing_close(struct hearing *hearing) {
    free(hearing->testimonies);
    free(hearing->clauses);
    free(hearing->blamed);
    free(hearing->group);
}

/* Fills `group` with the ranks that share the clause of `member`, and counts them. */
static int gather(const struct hearing *hearing, int member) {
    int count = 0;
    for (int rank = 0; rank < hearing->layout->size; rank++)
        if (strcmp(hearing->clauses[rank], hearing->clauses[member]) == 0)
            hearing->group[count++] = rank;
    return count;
}

/* A rank of the largest or the smallest group, or -1. Of equals, the lowest ranks' is the larger.
 */
static int find_group(const struct hearing *hearing, bool largest) {
    int found = -1, best = 0;
    for (int rank = 0; rank < hearing->layout->size; rank++) {
        const char *clause = hearing->clauses[rank];
        if (!clause[0] || (rank > 0 && strcmp(clause, hearing->clauses[rank - 1]) == 0))
            continue;
        int count = gather(hearing, rank);
        if (hearing->group[0] == rank && (found < 0 || (count > best) == largest)) {
            found = rank;
            best = count;
        }
    }
    return found;
}

int hearing_list(struct hearing *hearing, const struct member *members, const char *separator,
                 struct text *text) {
    int groups = 0;
    for (int rank; groups < MOST_GROUPS && (rank = find_group(hearing, false)) >= 0; groups++) {
        int count = gather(hearing, rank);
        text_add(text, "%s", groups ? separator : "");
        if (members)
            explain_who(text, members, hearing->group, count);
        else
            explain_ranks(text, hearing->group, count);
        text_add(text, " %s", hearing->clauses[rank]);
        while (count-- > 0)
            hearing->clauses[hearing->group[count]][0] = '\0';
    }
    if (find_group(hearing, false) >= 0)
        text_add(text, "%sand more", separator);
    memset(hearing->clauses, 0, (size_t)hearing->layout->size * sizeof *hearing->clauses);
    return groups;
}

struct blame hearing_blame(struct hearing *hearing, uint64_t call, bool spares_most) {
    struct blame blame = {call, hearing->blamed, 0};
    int spared = spares_most ? find_group(hearing, true) : -1;
    for (int rank = 0; rank < hearing->layout->size; rank++)
        if (hearing->clauses[rank][0] &&
            (spared < 0 || strcmp(hearing->clauses[rank], hearing->clauses[spared]) != 0))
            hearing->blamed[blame.count++] = rank;
    return blame;
}

static bool answers(const struct testimony *testimony, uint64_t call) {
    return testimony->has_answer && testimony->asked == call;
}

/* The first count on which any two ranks differ, or 0. */
static int first_odd_count(const struct hearing *hearing, uint64_t call) {
    const struct testimony *all = hearing->testimonies, *end = all + hearing->layout->size;
    for (int i = 0; i < hearing->layout->size && i < TABLED_RANKS; i++) {
        const struct testimony *first = NULL;
        for (const struct testimony *other = all; other < end; other++) {
            if (!answers(other, call) || !other->has_counts)
                continue;
            first = first ? first : other;
            if (other->counts[i] != first->counts[i])
                return i;
        }
    }
    return 0;
}

/* Of a long list it shows a part, and then the checksum tells lists apart. */
static void describe_answer(const struct testimony *testimony, int ranks, int first,
                            struct text *text) {
    char counts[CLAUSE_SIZE];
    struct text list = text_over(counts, sizeof counts);
    bool is_whole = ranks <= SHOWN_COUNTS,
         has_counts = testimony->has_counts && ranks <= TABLED_RANKS;
    int end = is_whole || first + SHOWN_COUNTS / 2 > ranks ? ranks : first + SHOWN_COUNTS / 2;
    text_add(&list, "counts");
    if (!is_whole)
        text_add(&list, " with checksum %08" PRIx32 ", from rank %d's on",
                 (uint32_t)testimony->answer.counts_digest, first);
    for (int i = is_whole ? 0 : first; has_counts && i < end; i++)
        text_add(&list, " %" PRIu64, testimony->counts[i]);
    text_add(text, "called ");
    signature_describe(&testimony->answer, has_counts ? counts : NULL, text);
}

static const char *excuse_of(const struct testimony *testimony, uint64_t call) {
    if (!testimony->is_heard || testimony->asked != call)
        return "did not answer";
    if (testimony->has_captured || testimony->begun[ENGAGED_IN_CALLS] < call)
        return "had not reached it";
    return "made a call that is no longer on record";
}

bool hearing_on_mismatch(struct hearing *hearing, uint64_t call, struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    int ranks = hearing->layout->size, first = first_odd_count(hearing, call), silent = 0;
    for (int rank = 0; rank < ranks; rank++) {
        struct text clause = hearing_clause(hearing, rank);
        if (answers(&hearing->testimonies[rank], call))
            describe_answer(&hearing->testimonies[rank], ranks, first, &clause);
    }
    struct blame found = hearing_blame(hearing, call, true);
    text_add(&text, "call %" PRIu64 ": ", call);
    if (hearing_list(hearing, NULL, ", ", &text) < 2)
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        const struct testimony *testimony = &hearing->testimonies[rank];
        struct text clause = hearing_clause(hearing, rank);
        if (!answers(testimony, call) && (testimony->is_heard || hearing->hears_other_nodes))
            text_add(&clause, "%s", excuse_of(testimony, call));
        silent += clause.length > 0;
    }
    text_add(&text, "%s", silent ? ", " : "");
    hearing_list(hearing, NULL, ", ", &text);
    tutti_private_error("%s", sentence);
    *blame = found;
    return true;
}
