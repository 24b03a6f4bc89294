/* Sums up all of a rank's communicators for `tutti status`, and gives ranks their global numbers.

   A process's *job* is its largest communicator, and of equals the first. A rank of the job *owns*
   the ranks that were split or shrunk from it, and all others too if it is alone in its process.
   Their summary goes into its snapshot, and so reaches all nodes, which list it in their status
   pages. The control thread does all of that.

   A *global rank* is a rank's number in the job, or in the communicator that the job came from. */
#ifndef CORE_OBSERVE_SUMMARY_H
#define CORE_OBSERVE_SUMMARY_H

#include "control/health/monitor.h"

struct status_waits;

/* A rank's own. Once it is listed, all of it is under summary.c's lock. */
struct summary_state {
    tutti_comm *comm; /* while it is listed */
    TAILQ_ENTRY(summary_state) others;
    struct status_page *page; /* that has its entry, or NULL */
    /* The communicator that was created, and that this one is or came from; and the rank there. */
    uint64_t root;
    int root_rank;
    bool is_of_job, has_failed, has_successor;
    int64_t round_at, summed_at;
    /* Its slow wait: since when, or 0, and for which ranks of its own communicator. */
    int64_t waits_since;
    int awaited[SUMMARY_AWAITED];
    /* Time spent waiting: the total that it has read, what its owner has yet to take, and an
       owner's sum. */
    int64_t last_total, uncounted, waited;
};

/* The time from one summary to the next. It bounds what a node receives, however large the job. */
static inline int64_t summary_period(int ranks) {
    return (1 + ranks / 256) * (500 * MILLISECOND);
}

/* As creation starts, and once the rank knows its peers. The last is fine without them. */
void summary_open(tutti_comm *comm);
void summary_start(tutti_comm *comm);
void summary_close(tutti_comm *comm);
/* From the control thread, at the end of each round. */
void summary_round(tutti_comm *comm, const struct status_waits *report);
/* As monitor_hooks.name_global_ranks. */
struct phrase summary_name_global_ranks(tutti_comm *comm, struct blame blame);

/* summary_parts.c. These need the lock. */

/* Adds to `uncounted`, and notes the rank's slow wait. */
void summary_note_waits(struct summary_state *state, const struct status_waits *report);
/* Names the call that the rank waits in, or last made. */
void summary_name_call(const struct summary_state *state, struct summary *summary);
/* Writes the job's rows into the status page. */
void summary_list_job(const struct summary_state *job, int64_t now);

#endif
