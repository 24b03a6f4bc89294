/* How the ranks of one node agree during a shrink, whichever of them die or stop meanwhile.

   A shrink takes rounds. Any rank may close a round, which fixes its members, and any member may
   end it. Each is one compare-and-swap in the parent's shared memory, so the first to do it decides
   for all, and nobody waits for a lock. The first member is the node's leader for that round. */
#ifndef CONTROL_SHRINK_NODE_AGREE_H
#define CONTROL_SHRINK_NODE_AGREE_H

#include "control/health/node_health.h"
#include "control/shrink/quorum.h"

/* How long a rank that is already thought lost may take to prove otherwise. */
#define SUSPECT_TIMEOUT SECOND

enum outcome {
    OUTCOME_RETRY,
    OUTCOME_FAILED,
    OUTCOME_CREATED,
    OUTCOME_CREATED_LAST, /* and the parent can have no other successor */
    OUTCOME_NONE
};

/* Only its rank writes it. A round is given as 1 + its number, and 0 for none. */
struct agree_slot {
    _Atomic uint32_t arrived, decided, ready, closed; /* the round in which it got that far */
    _Atomic uint64_t list;           /* a hash of the ranks that it was told to exclude */
    struct atomic_rank_set excluded; /* those of this node */
    struct atomic_rank_set proposal; /* the members, if it closes the round or fails it */
    struct error error;              /* why, if it ends the round in failure */
    struct decision decision;        /* a leader's, with each node's survivors: */
    struct rank_set survivors[];
};

/* It follows the node's health in shared memory, and the ranks' slots follow it. */
struct agree_state {
    _Atomic uint64_t round_state;
    struct atomic_rank_set in_successor; /* the ranks that have had one */
    _Atomic uint32_t decided;            /* the last round in which the nodes reached a decision */
};

struct node_agree {
    struct peers *peers; /* the parent's */
    const struct layout *layout;
    uint64_t list; /* which all members must share */
    struct rank_set excluded, suspects;
    int64_t timeout;       /* for a rank that is expected */
    int64_t longest_round; /* of other ranks, which this one came too late for */
    uint32_t round;
    struct rank_set members;
    bool has_warned;
};

/* Of all that the layers above keep in the peers' shared memory. */
size_t control_bytes(const struct layout *layout);

static inline struct agree_state *node_agree_state(const struct node_agree *agree) {
    return (struct agree_state *)((char *)agree->peers->extra + health_bytes(agree->layout));
}

struct agree_slot *node_agree_slot(const struct node_agree *agree, int local_rank);

/* Returns once this rank is a member of a closed round. node_agree_end must follow TUTTI_OK. */
tutti_status node_agree_join(struct node_agree *agree, struct interrupt interrupt);
/* Joins a round only to end it with `status` and this thread's last error. */
tutti_status node_agree_refuse(struct node_agree *agree, struct interrupt interrupt,
                               tutti_status status);

/* Fails unless all members were given the same list, and none refuses. */
tutti_status node_agree_compare_lists(const struct node_agree *agree);
/* Fails if the round has ended without a successor, or a member has gone. */
tutti_status node_agree_check(const struct node_agree *agree);
/* Whether all members have built their part of the successor. */
bool node_agree_is_ready(const struct node_agree *agree);

enum outcome node_agree_outcome(const struct node_agree *agree);
/* Ends the round so, unless it has ended, and gives how it did. A failure is *status with this
   thread's last error; both become those of whichever rank ended the round. */
enum outcome node_agree_end(const struct node_agree *agree, enum outcome wanted,
                            tutti_status *status);

/* What a rank gets that the others have gone on without. */
tutti_status refuse_evicted_rank(const struct layout *layout);

#endif
