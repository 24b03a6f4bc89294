/* Whether the nodes that have come to a shrink may go on.

   Each node has one vote, for as long as any of its ranks lives. A successor needs more votes than
   there are absent nodes, or as many and the job's first node among those. A node that is proven to
   have gone without voting counts for neither side. Two sets of nodes cannot both meet that. */
#ifndef CONTROL_SHRINK_QUORUM_H
#define CONTROL_SHRINK_QUORUM_H

#include "control/oob/peers.h"

/* What a rank is taken for before it comes. A node has the first of its ranks' states. */
enum member_state { MEMBER_EXPECTED, MEMBER_SUSPECT, MEMBER_EXCLUDED };

/* What a neighbour knows of a node. The proof that it never voted is the orderly end of its ranks'
   connections, which no fault of a network forges. */
enum node_end { NODE_MAY_LIVE, NODE_GONE, NODE_GONE_UNVOTED };

/* Of a set of nodes, only their count and the lowest of their original numbers matter. */
struct node_set {
    int32_t count, first_node;
};

struct node_vote {
    struct rank_set members; /* none while the node has not come */
    uint64_t list;           /* a hash of the ranks to exclude */
    int32_t node;
    uint8_t is_healthy, knows_successor, is_in_successor;
    uint8_t ends[TREE_EDGES]; /* of its neighbours */
};

struct quorum {
    const struct layout *layout;
    const struct node_info *nodes;      /* NULL on one node */
    const unsigned char *member_states; /* by rank */
    struct node_set inherited;          /* the parent's absentees */
    struct node_vote *votes;            /* by node */
};

struct decision {
    struct error error;
    uint64_t nonce;
    uint8_t is_last; /* a recovery, and not just an exclusion of ranks from a healthy parent */
    /* Nodes that were left out, but may live. A successor inherits them, since some of its own
       nodes may have missed its creation, and may try again with these. */
    struct node_set absentees;
};

static inline bool quorum_has_vote(const struct quorum *quorum, int node) {
    return !rank_set_is_empty(quorum->votes[node].members);
}

enum node_end node_end_of(const struct peers *peers, int node);

/* Whether a vote from the network names a node, and ranks that it has. */
bool node_vote_is_sound(const struct node_vote *vote, const struct layout *layout);
enum member_state quorum_node_state(const struct quorum *quorum, int node);
/* By the word of its neighbours. */
enum node_end quorum_node_end(const struct quorum *quorum, int node);

tutti_status refuse_different_lists(const struct layout *layout, int node, int local_rank);
void node_set_add(struct node_set *side, struct node_set more);
bool node_set_prevails(struct node_set side, struct node_set other);

/* Sets is_last and the absentees. TUTTI_IN_PROGRESS if more nodes must come, with the last error
   that it will be if they do not. */
tutti_status quorum_decide(const struct quorum *quorum, struct decision *decision);

#endif
