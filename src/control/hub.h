/* The ranks of one node during set-up, each connected to rank 0 by a Unix socket.

   All of these are collective and have a deadline. Once one fails for want of a peer, every later
   one fails at once with the same reason. */
#ifndef CONTROL_HUB_H
#define CONTROL_HUB_H

#include "base/error.h"
#include "control/id.h"
#include "control/packet.h"

struct hub {
    int rank, size;
    int64_t timeout_ms;
    struct interrupt interrupt;
    int sockets[TUTTI_MAX_NODE_RANKS]; /* to each rank, or -1 */
    tutti_status failure;
    char reason[ERROR_TEXT_SIZE];
};

/* Finds the other holders of the id. hub_close follows, whatever this returns. */
tutti_status hub_join(struct hub *hub, const struct job_id *id, int rank, int size,
                      int64_t timeout_ms, struct interrupt interrupt);
void hub_close(struct hub *hub);

tutti_status hub_allgather(struct hub *hub, const void *mine, void *all, size_t bytes);

/* TUTTI_OK if every rank's `mine` is. Otherwise all get the lowest failing rank's status, with its
   last error. */
tutti_status hub_vote(struct hub *hub, tutti_status mine);

/* The owner passes *descriptor, and keeps it; every other rank gets a copy there to close. */
tutti_status hub_share(struct hub *hub, int owner, int *descriptor);

/* For rendezvous.c: passes a failure on to the connected ranks, and makes it stick. */
tutti_status hub_break(struct hub *hub, tutti_status status);

/* Rank 0 sees who is missing, so the others wait a little longer, to hear it from rank 0. */
struct deadline hub_deadline(const struct hub *hub);

#endif
