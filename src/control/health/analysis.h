/* What the snapshots of all ranks show: who is at fault, and the sentence that says so. These
   functions depend on nothing but their arguments. */
#ifndef CONTROL_HEALTH_ANALYSIS_H
#define CONTROL_HEALTH_ANALYSIS_H

#include "control/health/node_health.h"
#include "device/device.h"

/* Who a rank is. */
struct member {
    uint64_t status_key, process, gpu; /* its process's token, and its device's identity */
    int pid, root_rank;                /* the second before any split or shrink */
    int original_node;                 /* in the parent, if it grows that */
    bool on_gpu, grows;
    char device[DEVICE_NAME_SIZE], host[64];
};

/* A wait of this rank's that has gone on for too long. */
struct timed_out_wait {
    enum blocked_in in;
    uint64_t call; /* a collective's number; 0 for all else */
    int peer;      /* one that it waits for, or -1 */
    int64_t waited_ms;
    const char *what; /* the allocation, or NULL */
};

struct analysis {
    const struct layout *layout;
    const struct member *members;
    bool hears_other_nodes;
    struct timed_out_wait wait; /* for the search for stragglers */
    struct blame blame;         /* of a finding */
    /* Each has room for all ranks. */
    struct snapshot *snapshots, *own; /* the second is this rank's among them */
    struct phrase *clauses;           /* what is to be said of a rank, or "" */
    int *blamed, *group;
};

/* Makes the room, given the layout. False without memory. analysis_close follows in any case. */
bool analysis_open(struct analysis *analysis);
void analysis_close(struct analysis *analysis);

/* Adds "WHO CLAUSE" for each group of ranks with one clause, the smallest group first, and clears
   the clauses. Gives the number of groups. With `members` it names processes. */
int analysis_list(struct analysis *analysis, const struct member *members, struct text *text);
/* Blames the ranks that have a clause, except the largest group's if `spares_most`. Gives the start
   of the sentence, in this thread's last error. */
struct text analysis_blame(struct analysis *analysis, uint64_t call, bool spares_most);

/* The first two give true for a finding, which is the blame and this thread's last error. */
bool analysis_find_mismatch(struct analysis *analysis, uint64_t call);
bool analysis_find_stragglers(struct analysis *analysis);
bool analysis_all_present(const struct analysis *analysis);

/* These need the counts for each peer. The first gives 0 unless this rank waits for itself through
   others, and then a number that stays the same for as long as none of them moves. */
uint64_t analysis_find_deadlock(const struct analysis *analysis);
void analysis_explain_deadlock(struct analysis *analysis);

/* Such as "rank 3 (process 77 on gpu12)", or without `members` "ranks 0-1,3". The ranks ascend. */
void explain_who(struct text *text, const struct member *members, const int *ranks, int count);

#endif
