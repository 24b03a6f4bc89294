/* What a node can prove about its neighbours in the tree, for a shrink.

   Beside each link runs a connection that nobody reads, so it needs no rank to serve it. It ends
   when the last rank of a node has died or destroyed its handle. That end is orderly (FIN) unless
   the node has voted for a successor, and no fault of a network forges an orderly end. */
#ifndef CONTROL_SHRINK_LIFELINE_H
#define CONTROL_SHRINK_LIFELINE_H

#include "control/meet/tree.h"

/* Each says more than the one before. */
enum fate {
    FATE_UNKNOWN,
    FATE_GONE,         /* it will not come, but may be part of a successor */
    FATE_GONE_FOR_GOOD /* it never voted, and never will */
};

/* A successor that goes on without a node tells it so. */
enum tidings { TIDINGS_NONE, TIDINGS_OF_SUCCESSOR, TIDINGS_OF_LAST_SUCCESSOR };

enum fate lifeline_fate(const struct tree *tree, int link);

/* While this is set, the node's end proves nothing to its neighbours. */
void lifelines_set_voted(const struct tree *tree, bool has_voted);

/* TIDINGS_NONE only asks for an acknowledgement. */
void lifeline_tell(const struct tree *tree, int link, enum tidings tidings);

/* Whether the other machine has taken all that was told. */
bool lifeline_is_acknowledged(const struct tree *tree, int link);

/* The gravest that any neighbour has told. They stay, for all of the node's ranks to read. */
enum tidings lifelines_heard(const struct tree *tree);

#endif
