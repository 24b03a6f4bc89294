/* Groups the ranks by what is to be said of them, and explains a mismatch that way. */
#include "control/health/analysis.h"

#include <inttypes.h>
#include <stdlib.h>

enum { COUNTED_GROUPS = 64, MAX_GROUPS = 8, SHOWN_COUNTS = 8 };

bool analysis_open(struct analysis *analysis) {
    size_t ranks = (size_t)analysis->layout->size;
    size_t each = sizeof(struct snapshot) + sizeof(struct phrase) + 2 * sizeof(int);
    if (!(analysis->snapshots = calloc(ranks, each)))
        return false;
    analysis->own = &analysis->snapshots[analysis->layout->rank];
    analysis->clauses = (struct phrase *)(analysis->snapshots + ranks);
    analysis->blamed = (int *)(analysis->clauses + ranks);
    analysis->group = analysis->blamed + ranks;
    return true;
}

void analysis_close(struct analysis *analysis) {
    free(analysis->snapshots);
}

static bool are_alike(const struct analysis *analysis, int rank, int other) {
    return other >= 0 && strcmp(analysis->clauses[rank].text, analysis->clauses[other].text) == 0;
}

/* A rank of the largest or the smallest group, or -1. Of equals, the first is the larger. */
static int find_group(const struct analysis *analysis, bool largest) {
    int firsts[COUNTED_GROUPS], sizes[COUNTED_GROUPS] = {0}, groups = 0, best = 0;
    for (int rank = 0, i; rank < analysis->layout->size; rank++) {
        for (i = 0; i < groups && !are_alike(analysis, rank, firsts[i]);)
            i++;
        if (i < COUNTED_GROUPS && analysis->clauses[rank].text[0] && sizes[i]++ == 0)
            firsts[groups++] = rank;
    }
    for (int i = 1; i < groups; i++)
        best = (sizes[i] > sizes[best]) == largest ? i : best;
    return groups ? firsts[best] : -1;
}

int analysis_list(struct analysis *analysis, const struct member *members, struct text *text) {
    const char *separator = members ? "; " : ", ";
    int groups = 0, rank;
    for (; (rank = find_group(analysis, false)) >= 0 && groups < MAX_GROUPS; groups++) {
        int count = 0;
        for (int other = rank; other < analysis->layout->size; other++)
            if (are_alike(analysis, other, rank))
                analysis->group[count++] = other;
        text_add(text, "%s", groups ? separator : "");
        explain_who(text, members, analysis->group, count);
        text_add(text, " %s", analysis->clauses[rank].text);
        while (count-- > 0)
            analysis->clauses[analysis->group[count]].text[0] = '\0';
    }
    if (rank >= 0)
        text_add(text, "%sand more", separator);
    memset(analysis->clauses, 0, (size_t)analysis->layout->size * sizeof *analysis->clauses);
    return groups;
}

struct text analysis_blame(struct analysis *analysis, uint64_t call, bool spares_most) {
    struct text text = error_text();
    int spared = spares_most ? find_group(analysis, true) : -1, count = 0;
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (analysis->clauses[rank].text[0] && !are_alike(analysis, rank, spared))
            analysis->blamed[count++] = rank;
    analysis->blame = (struct blame){call, analysis->blamed, count};
    if (call > 0)
        text_add(&text, "call %" PRIu64 ": ", call);
    return text;
}

static bool answers(const struct snapshot *snapshot, uint64_t call) {
    return snapshot->has_answer && snapshot->asked == call;
}

/* The first count on which any two ranks differ, or 0. */
static int first_odd_count(const struct analysis *analysis, uint64_t call) {
    const struct snapshot *all = analysis->snapshots, *first = NULL;
    for (int i = 0; i < analysis->layout->size && i < TRACKED_PEERS; i++)
        for (const struct snapshot *other = all; other < all + analysis->layout->size; other++) {
            bool has_counts = answers(other, call) && other->has_counts;
            first = first || !has_counts ? first : other;
            if (has_counts && other->counts[i] != first->counts[i])
                return i;
        }
    return 0;
}

/* Of a long list it shows a part, and then the checksum tells lists apart. */
static struct phrase name_answer(const struct snapshot *snapshot, int ranks, int first) {
    struct phrase counts = phrase_of("counts");
    bool is_whole = ranks <= SHOWN_COUNTS;
    if (!snapshot->has_counts || ranks > TRACKED_PEERS)
        return phrase_of("called %s", signature_name(&snapshot->answer, NULL).text);
    if (!is_whole)
        counts = phrase_of("counts with checksum %08" PRIx32 ", from rank %d's on",
                           (uint32_t)snapshot->answer.counts_digest, first);
    for (int i = is_whole ? 0 : first; i < ranks && (is_whole || i < first + SHOWN_COUNTS / 2); i++)
        counts = phrase_of("%s %" PRIu64, counts.text, snapshot->counts[i]);
    return phrase_of("called %s", signature_name(&snapshot->answer, counts.text).text);
}

static struct phrase name_silence(const struct snapshot *snapshot, uint64_t call) {
    if (!snapshot->is_known || snapshot->asked != call)
        return phrase_of("did not answer");
    if (snapshot->has_captured || snapshot->begun[BLOCKED_IN_CALL] < call)
        return phrase_of("had not reached it");
    return phrase_of("made a call that is no longer on record");
}

static bool has_started(const struct snapshot *snapshot, uint64_t call) {
    return answers(snapshot, call) && snapshot->started.number == call;
}

/* The clause for a later call of the fusion that `call` begins, or none. */
static struct phrase name_fused(const struct snapshot *snapshot, uint64_t call, size_t index) {
    if (!has_started(snapshot, call) || index >= FUSED_CALLS(snapshot->started.fusion))
        return (struct phrase){0};
    struct signature fused =
        signature_of(snapshot->counts[2 * index], snapshot->counts[2 * index + 1]);
    return phrase_of("called %s", signature_name(&fused, NULL).text);
}

static struct phrase name_fusion(const struct snapshot *snapshot, uint64_t call, bool lists_calls) {
    uint64_t fusion = snapshot->started.fusion;
    if (!has_started(snapshot, call))
        return (struct phrase){0};
    if (!fusion)
        return phrase_of("made it alone");
    struct phrase clause = phrase_of("began a group of %d calls", (int)FUSED_CALLS(fusion));
    return lists_calls
               ? clause
               : phrase_of("%s with checksum %08" PRIx32, clause.text, (uint32_t)(fusion >> 8));
}

static bool clauses_differ(const struct analysis *analysis) {
    int first = find_group(analysis, true);
    for (int rank = 0; rank < analysis->layout->size; rank++)
        if (analysis->clauses[rank].text[0] && !are_alike(analysis, rank, first))
            return true;
    return false;
}

/* The ranks agree on `call`, but fused other calls with it. Only a small job sends their lists. */
static bool find_in_fusion(struct analysis *analysis, uint64_t call) {
    const struct snapshot *all = analysis->snapshots;
    int ranks = analysis->layout->size;
    bool lists_calls = tracks_peers(analysis->layout);
    for (size_t index = 1; lists_calls && index < MAX_FUSED_CALLS; index++) {
        for (int rank = 0; rank < ranks; rank++)
            analysis->clauses[rank] = name_fused(&all[rank], call, index);
        if (clauses_differ(analysis)) {
            struct text text = analysis_blame(analysis, call + index, true);
            return analysis_list(analysis, NULL, &text) > 1;
        }
    }
    for (int rank = 0; rank < ranks; rank++)
        analysis->clauses[rank] = name_fusion(&all[rank], call, lists_calls);
    struct text text = analysis_blame(analysis, call, true);
    int groups = analysis_list(analysis, NULL, &text);
    text_add(&text,
             "; give all ranks the same groups, whose buffers overlap on all or none, or set "
             "TUTTI_FUSE_GROUPS=off");
    return groups > 1;
}

bool analysis_find_mismatch(struct analysis *analysis, uint64_t call) {
    const struct snapshot *all = analysis->snapshots;
    int ranks = analysis->layout->size, first = first_odd_count(analysis, call);
    for (int rank = 0; rank < ranks; rank++)
        if (answers(&all[rank], call))
            analysis->clauses[rank] = name_answer(&all[rank], ranks, first);
    struct text text = analysis_blame(analysis, call, true);
    if (analysis_list(analysis, NULL, &text) < 2)
        return find_in_fusion(analysis, call);
    for (int rank = 0; rank < ranks; rank++)
        if (!answers(&all[rank], call) && (all[rank].is_known || analysis->hears_other_nodes))
            analysis->clauses[rank] = name_silence(&all[rank], call);
    text_add(&text, "%s", find_group(analysis, false) >= 0 ? ", " : "");
    analysis_list(analysis, NULL, &text);
    return true;
}
