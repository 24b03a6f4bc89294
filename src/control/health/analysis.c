/* Groups the ranks by what is to be said of them, and explains a mismatch that way. */
#include "control/health/analysis.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_GROUPS = 8, SHOWN_COUNTS = 8 };

bool analysis_open(struct analysis *analysis, const struct layout *layout,
                   const struct member *members) {
    size_t ranks = (size_t)layout->size;
    *analysis = (struct analysis){.layout = layout,
                                  .members = members,
                                  .snapshots = calloc(ranks, sizeof *analysis->snapshots),
                                  .clauses = calloc(ranks, sizeof *analysis->clauses),
                                  .blamed = calloc(ranks, sizeof *analysis->blamed),
                                  .group = calloc(ranks, sizeof *analysis->group)};
    return analysis->snapshots && analysis->clauses && analysis->blamed && analysis->group;
}

void analysis_close(struct analysis *analysis) {
    free(analysis->snapshots);
    free(analysis->clauses);
    free(analysis->blamed);
    free(analysis->group);
}

/* Fills `group` with the ranks that share the clause of `member`, and counts them. */
static int gather(const struct analysis *analysis, int member) {
    int count = 0;
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (strcmp(analysis->clauses[rank], analysis->clauses[member]) == 0)
            analysis->group[count++] = rank;
    return count;
}

/* A rank of the largest or the smallest group, or -1. Of equals, the lowest ranks' is the larger.
 */
static int find_group(const struct analysis *analysis, bool largest) {
    int found = -1, best = 0;
    for (int rank = 0; rank < analysis->layout->size; rank++) {
        const char *clause = analysis->clauses[rank];
        if (!clause[0] || (rank > 0 && strcmp(clause, analysis->clauses[rank - 1]) == 0))
            continue;
        int count = gather(analysis, rank);
        if (analysis->group[0] == rank && (found < 0 || (count > best) == largest)) {
            found = rank;
            best = count;
        }
    }
    return found;
}

int analysis_list(struct analysis *analysis, const struct member *members, const char *separator,
                  struct text *text) {
    int groups = 0;
    for (int rank; groups < MAX_GROUPS && (rank = find_group(analysis, false)) >= 0; groups++) {
        int count = gather(analysis, rank);
        text_add(text, "%s", groups ? separator : "");
        explain_who(text, members, analysis->group, count);
        text_add(text, " %s", analysis->clauses[rank]);
        while (count-- > 0)
            analysis->clauses[analysis->group[count]][0] = '\0';
    }
    if (find_group(analysis, false) >= 0)
        text_add(text, "%sand more", separator);
    memset(analysis->clauses, 0, (size_t)analysis->layout->size * sizeof *analysis->clauses);
    return groups;
}

struct blame analysis_blame(struct analysis *analysis, uint64_t call, bool spares_most) {
    struct blame blame = {call, analysis->blamed, 0};
    int spared = spares_most ? find_group(analysis, true) : -1;
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (analysis->clauses[rank][0] &&
            (spared < 0 || strcmp(analysis->clauses[rank], analysis->clauses[spared]) != 0))
            analysis->blamed[blame.count++] = rank;
    return blame;
}

static bool answers(const struct snapshot *snapshot, uint64_t call) {
    return snapshot->has_answer && snapshot->asked == call;
}

/* The first count on which any two ranks differ, or 0. */
static int first_odd_count(const struct analysis *analysis, uint64_t call) {
    const struct snapshot *all = analysis->snapshots, *end = all + analysis->layout->size;
    for (int i = 0; i < analysis->layout->size && i < TRACKED_PEERS; i++) {
        const struct snapshot *first = NULL;
        for (const struct snapshot *other = all; other < end; other++) {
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
static void describe_answer(const struct snapshot *snapshot, int ranks, int first,
                            struct text *text) {
    char counts[CLAUSE_SIZE];
    struct text list = text_over(counts, sizeof counts);
    bool is_whole = ranks <= SHOWN_COUNTS,
         has_counts = snapshot->has_counts && ranks <= TRACKED_PEERS;
    int end = is_whole || first + SHOWN_COUNTS / 2 > ranks ? ranks : first + SHOWN_COUNTS / 2;
    text_add(&list, "counts");
    if (!is_whole)
        text_add(&list, " with checksum %08" PRIx32 ", from rank %d's on",
                 (uint32_t)snapshot->answer.counts_digest, first);
    for (int i = is_whole ? 0 : first; has_counts && i < end; i++)
        text_add(&list, " %" PRIu64, snapshot->counts[i]);
    text_add(text, "called ");
    signature_describe(&snapshot->answer, has_counts ? counts : NULL, text);
}

static const char *reason_for_silence(const struct snapshot *snapshot, uint64_t call) {
    if (!snapshot->is_known || snapshot->asked != call)
        return "did not answer";
    if (snapshot->has_captured || snapshot->begun[BLOCKED_IN_CALL] < call)
        return "had not reached it";
    return "made a call that is no longer on record";
}

bool analysis_find_mismatch(struct analysis *analysis, uint64_t call, struct blame *blame) {
    char sentence[ERROR_TEXT_SIZE];
    struct text text = text_over(sentence, sizeof sentence);
    int ranks = analysis->layout->size, first = first_odd_count(analysis, call), silent = 0;
    for (int rank = 0; rank < ranks; rank++) {
        struct text clause = analysis_clause(analysis, rank);
        if (answers(&analysis->snapshots[rank], call))
            describe_answer(&analysis->snapshots[rank], ranks, first, &clause);
    }
    struct blame found = analysis_blame(analysis, call, true);
    text_add(&text, "call %" PRIu64 ": ", call);
    if (analysis_list(analysis, NULL, ", ", &text) < 2)
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        const struct snapshot *snapshot = &analysis->snapshots[rank];
        struct text clause = analysis_clause(analysis, rank);
        if (!answers(snapshot, call) && (snapshot->is_known || analysis->hears_other_nodes))
            text_add(&clause, "%s", reason_for_silence(snapshot, call));
        silent += clause.length > 0;
    }
    text_add(&text, "%s", silent ? ", " : "");
    analysis_list(analysis, NULL, ", ", &text);
    tutti_private_error("%s", sentence);
    *blame = found;
    return true;
}
