/* What the testimonies of all ranks show: who is at fault, and the sentence that says so. These
   functions depend on nothing but their arguments. */
#ifndef CONTROL_HEALTH_HEARING_H
#define CONTROL_HEALTH_HEARING_H

#include "control/health/board.h"
#include "control/meet/member.h"

enum { CLAUSE_SIZE = 224 };

struct hearing {
    const struct layout *layout;
    const struct member *members;
    bool hears_other_nodes;
    /* Each has room for all ranks. */
    struct testimony *testimonies;
    char (*clauses)[CLAUSE_SIZE]; /* what is to be said of a rank, or "" */
    int *blamed, *group;
};

/* A wait of this rank's that has gone on for too long. */
struct complaint {
    enum engagement in;
    uint64_t call; /* a collective's number; 0 for all else */
    int peer;      /* one that it waits for, or -1 */
    int64_t waited_ms;
    const char *what; /* the allocation, or NULL */
};

/* False without memory. hearing_close takes a zeroed hearing too. */
bool hearing_open(struct hearing *hearing, const struct layout *layout,
                  const struct member *members);
void hearing_close(struct hearing *hearing);

static inline struct text hearing_clause(struct hearing *hearing, int rank) {
    return text_over(hearing->clauses[rank], CLAUSE_SIZE);
}

/* Adds "WHO CLAUSE" for each group of ranks with one clause, the smallest group first, and clears
   the clauses. Gives the number of groups. With `members` it names processes. */
int hearing_list(struct hearing *hearing, const struct member *members, const char *separator,
                 struct text *text);

/* The ranks that have a clause, except the largest group's if `spares_most`. */
struct blame hearing_blame(struct hearing *hearing, uint64_t call, bool spares_most);

/* Each of these gives true if it has a finding. Then *blame is set, and lasts as long as the
   hearing, and the sentence is this thread's last error. */

/* hearing.c */
bool hearing_on_mismatch(struct hearing *hearing, uint64_t call, struct blame *blame);

/* absence.c */
bool hearing_on_absence(struct hearing *hearing, const struct complaint *complaint,
                        struct blame *blame);
bool hearing_finds_all_present(const struct hearing *hearing, const struct complaint *complaint);

/* deadlock.c. It needs the tables. The first gives 0 unless this rank waits for itself through
   others, and then a number that stays the same for as long as none of them moves. */
uint64_t hearing_finds_deadlock(const struct hearing *hearing);
void hearing_on_deadlock(struct hearing *hearing, struct blame *blame);

#endif
