/* How the ranks of one node agree during a shrink, whichever of them die or stop meanwhile.

   A shrink takes rounds. Any rank may close a round, which fixes its members, and any member may
   end it. Each is one compare-and-swap on the parent's board, so the first to do it decides for
   all, and nobody waits for a lock. */
#ifndef CONTROL_SHRINK_CAUCUS_H
#define CONTROL_SHRINK_CAUCUS_H

#include "control/health/board.h"

/* How long a rank that is already thought lost may take to prove otherwise. */
#define SUSPECTS_GRACE SECOND

enum outcome {
    OUTCOME_RETRY,
    OUTCOME_FAILED,
    OUTCOME_FOUNDED,
    OUTCOME_FOUNDED_LAST, /* and the parent can have no other successor */
    OUTCOME_NONE
};

/* Sets of ranks have a bit for each place. */
struct caucus {
    struct board *board;
    const struct layout *layout;
    uint64_t list; /* a hash of the ranks to drop, which all members must share */
    uint64_t listed, suspects;
    int64_t patience;      /* for a rank that is expected */
    int64_t longest_round; /* of other ranks, which this one came too late for */

    uint32_t round;
    uint64_t members;
    bool has_warned;
};

/* Returns once this rank is a member of a closed round. caucus_end must follow TUTTI_OK. */
tutti_status caucus_convene(struct caucus *caucus, struct interrupt interrupt);

/* Comes to a round only to end it with `status` and this thread's last error. */
tutti_status caucus_refuse(struct caucus *caucus, struct interrupt interrupt, tutti_status status);

/* Fails unless all members were given the same list, and none refuses. */
tutti_status caucus_compare_lists(const struct caucus *caucus);

/* Fails if the round has ended without a successor, or a member has gone. */
tutti_status caucus_check(const struct caucus *caucus);

/* From then on, the other nodes hear how the round ends. */
void caucus_note_ruling(const struct caucus *caucus);
bool caucus_has_ruling(const struct caucus *caucus);

/* Says that this rank has built its part of the successor. */
void caucus_set_ready(const struct caucus *caucus);
bool caucus_is_ready(const struct caucus *caucus);

enum outcome caucus_outcome(const struct caucus *caucus);

/* Ends the round so, unless it has ended, and gives how it did. A failure is *status with this
   thread's last error; both become those of whichever rank ended the round. */
enum outcome caucus_end(const struct caucus *caucus, enum outcome wanted, tutti_status *status);

/* What a rank gets that the others have gone on without. */
tutti_status caucus_left_out(const struct layout *layout);

#endif
