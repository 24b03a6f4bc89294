/* How a communicator's ranks agree after creation, without waiting for its queued calls
   unless its nodes have no links.

   All of these are collective. A rank that is lost or late fails the communicator. `what` says in
   words what must be the same on all ranks. */
#ifndef CORE_MEMORY_COUNCIL_H
#define CORE_MEMORY_COUNCIL_H

#include "core/comm.h"

/* Over the ranks of this node: `bytes` from each, at most BALLOT_NOTE_BYTES. It is a vote too: all
   get the lowest failing rank's verdict and last error, or TUTTI_ERR_LENGTH if a `what` differs. */
tutti_status council_node_allgather(tutti_comm *comm, tutti_status verdict, const char *what,
                                    const void *mine, void *all, size_t bytes);

/* Over the ranks of this node: all get place 0's verdict, and its last error. */
tutti_status council_follow_first(tutti_comm *comm, tutti_status verdict, const char *what);

/* ratify.c. A vote between the nodes, on a `verdict` that each node's ranks already share. A fatal
   outcome fails the communicator. */
tutti_status council_ratify(tutti_comm *comm, tutti_status verdict, const char *what);

/* A hub of this node's ranks, to pass descriptors. hub_close follows, whatever this returns. */
tutti_status council_open_hub(tutti_comm *comm, struct hub *hub);

#endif
