/* Whether the nodes that have come to a shrink may go on, and with which ranks.

   Each node has one vote, for as long as any of its ranks lives. A successor needs more votes than
   there are absent nodes, or as many and the eldest node. A node that is gone for good counts for
   neither side. Two sets of nodes cannot both meet that. */
#ifndef CONTROL_SHRINK_QUORUM_H
#define CONTROL_SHRINK_QUORUM_H

#include "control/shrink/lifeline.h"

/* What a rank or a node is taken for before it comes. A node stands as well as its best rank. */
enum standing { STANDING_EXPECTED, STANDING_SUSPECT, STANDING_LISTED };

/* Nodes that were left out, but may live. A successor inherits them, since some of its own nodes
   may have missed its founding, and may try again with these. */
struct absentees {
    int32_t count, eldest;
};

/* What a node says for itself. */
struct delegation {
    uint64_t members; /* a bit for each place; 0 while the node has not come */
    uint64_t list;
    int32_t node;
    uint8_t is_healthy, knows_successor, has_heir;
    uint8_t fates[TREE_LINKS];
    struct endpoint door; /* for the successor's links */
};

struct quorum {
    const struct layout *layout;
    const struct station *stations; /* NULL on one node */
    const unsigned char *standings; /* by rank */
    struct absentees inherited;
    struct delegation *delegations; /* by node */
};

struct ruling {
    struct verdict verdict;
    uint64_t nonce;
    uint8_t is_last; /* a recovery, and not just a drop of listed ranks from a healthy parent */
    struct absentees absentees;
    struct endpoint parent; /* of this node, in the successor's tree */
};

/* Whether a delegation from the network names a node, and ranks that it has. */
bool delegation_is_sound(const struct delegation *delegation, const struct layout *layout);

enum standing quorum_standing(const struct quorum *quorum, int node);

/* By the word of its neighbours. */
enum fate quorum_fate(const struct quorum *quorum, int node);

/* A side's count of nodes and its eldest are all that matter. */
void quorum_add(struct absentees *side, struct absentees more);
bool quorum_prevails(struct absentees side, struct absentees other);

/* Sets is_last and the absentees. TUTTI_IN_PROGRESS if more nodes must come, with the last error
   that it will be if they do not. */
tutti_status quorum_rule(const struct quorum *quorum, struct ruling *ruling);

/* The layout of the ranks that `members` has, by node, for the one that is parent->rank. */
tutti_status quorum_lay_out(const struct layout *parent, const uint64_t *members,
                            struct layout *successor);

#endif
