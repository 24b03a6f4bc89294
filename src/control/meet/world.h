/* All of a communicator's ranks, on all nodes, while they set up or split.

   All of these are collective over every rank, name ranks and not places, and have a deadline. Once
   one fails for want of a peer, every later one fails at once with the same reason. */
#ifndef CONTROL_MEET_WORLD_H
#define CONTROL_MEET_WORLD_H

#include <tutti/bootstrap.h>

#include "control/health/relay.h"

/* The subjects of exchanges. A split's is its number, from 1. */
#define SUBJECT_SET_UP UINT64_C(0)
#define SUBJECT_COUNCIL UINT64_MAX

/* A step goes through the hub to place 0, from there through the tree, and back. */
struct world {
    const struct layout *layout;
    struct hub hub; /* of this node */
    struct relay *relay;
    uint64_t subject;
    const tutti_bootstrap *bootstrap; /* which does it all instead, where nodes have no links */
};

/* `all` takes `bytes` from each rank. */
tutti_status world_allgather(struct world *world, const void *mine, void *all, size_t bytes);

tutti_status world_broadcast(struct world *world, int root, void *data, size_t bytes);

/* TUTTI_OK if every rank's `mine` is. Otherwise all get the lowest failing rank's status, with its
   last error. */
tutti_status world_vote(struct world *world, tutti_status mine);

/* Not collective: ends the other ranks' steps with `status` and this thread's last error. */
tutti_status world_break(struct world *world, tutti_status status);

#endif
