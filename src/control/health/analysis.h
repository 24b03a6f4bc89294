/* What the snapshots of all ranks show: who is at fault, and the sentence that says so. These
   functions depend on nothing but their arguments. */
#ifndef CONTROL_HEALTH_ANALYSIS_H
#define CONTROL_HEALTH_ANALYSIS_H

#include "control/health/explain.h"

enum { CLAUSE_SIZE = 224 };

struct analysis {
    const struct layout *layout;
    const struct member *members;
    bool hears_other_nodes;
    /* Each has room for all ranks. */
    struct snapshot *snapshots;
    char (*clauses)[CLAUSE_SIZE]; /* what is to be said of a rank, or "" */
    int *blamed, *group;
};

/* A wait of this rank's that has gone on for too long. */
struct timed_out_wait {
    enum blocked_in in;
    uint64_t call; /* a collective's number; 0 for all else */
    int peer;      /* one that it waits for, or -1 */
    int64_t waited_ms;
    const char *what; /* the allocation, or NULL */
};

/* False without memory. analysis_close takes a zeroed analysis too. */
bool analysis_open(struct analysis *analysis, const struct layout *layout,
                   const struct member *members);
void analysis_close(struct analysis *analysis);

static inline struct text analysis_clause(struct analysis *analysis, int rank) {
    return text_over(analysis->clauses[rank], CLAUSE_SIZE);
}

/* Adds "WHO CLAUSE" for each group of ranks with one clause, the smallest group first, and clears
   the clauses. Gives the number of groups. With `members` it names processes. */
int analysis_list(struct analysis *analysis, const struct member *members, const char *separator,
                  struct text *text);

/* The ranks that have a clause, except the largest group's if `spares_most`. */
struct blame analysis_blame(struct analysis *analysis, uint64_t call, bool spares_most);

/* Each of these gives true if it has a finding. Then *blame is set, and lasts as long as the
   analysis, and the sentence is this thread's last error. */

/* analysis.c */
bool analysis_find_mismatch(struct analysis *analysis, uint64_t call, struct blame *blame);

/* stragglers.c */
bool analysis_find_stragglers(struct analysis *analysis, const struct timed_out_wait *timed_out,
                              struct blame *blame);
bool analysis_all_present(const struct analysis *analysis, const struct timed_out_wait *timed_out);

/* deadlock.c. It needs the counts for each peer. The first gives 0 unless this rank waits for
   itself through others, and then a number that stays the same for as long as none of them moves.
 */
uint64_t analysis_find_deadlock(const struct analysis *analysis);
void analysis_explain_deadlock(struct analysis *analysis, struct blame *blame);

#endif
