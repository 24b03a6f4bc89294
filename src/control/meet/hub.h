/* The ranks of one node during set-up, each connected to the first by a Unix socket. Here
   `rank`, `size` and `owner` count places on the node, while errors name the communicator's ranks.

   All of these are collective and have a deadline. Once one fails for want of a peer, every later
   one fails at once with the same reason. */
#ifndef CONTROL_MEET_HUB_H
#define CONTROL_MEET_HUB_H

#include "base/clock.h"
#include "base/error.h"
#include "control/meet/id.h"
#include "control/meet/layout.h"
#include "control/meet/verdict.h"
#include "control/net/packet.h"

struct hub {
    int rank, size;
    int64_t timeout_ms;
    struct interrupt interrupt;
    int error_rank; /* in errors of its own; in a split or shrink, its rank in the parent */
    int ranks[TUTTI_MAX_NODE_RANKS];   /* at each place */
    int sockets[TUTTI_MAX_NODE_RANKS]; /* to each place, or -1 */
    tutti_status failure;
    char reason[ERROR_TEXT_SIZE];
};

/* Finds the node's other holders of the id. hub_close follows, whatever this returns. */
tutti_status hub_join(struct hub *hub, const struct job_id *id, const struct layout *layout,
                      int64_t timeout_ms, struct interrupt interrupt);
/* The same, for a hub that has its timeout, interrupt and error_rank. */
tutti_status hub_connect(struct hub *hub, const struct job_id *id, const struct layout *layout);
void hub_close(struct hub *hub);

tutti_status hub_allgather(struct hub *hub, const void *mine, void *all, size_t bytes);

/* TUTTI_OK if every rank's `mine` is. Otherwise all get the lowest failing rank's status, with its
   last error. */
tutti_status hub_vote(struct hub *hub, tutti_status mine);

/* The same, but a failing rank only shows in *verdict. */
tutti_status hub_poll(struct hub *hub, tutti_status mine, struct verdict *verdict);

tutti_status hub_broadcast(struct hub *hub, int owner, void *data, size_t bytes);

/* The owner passes *descriptor, and keeps it; every other rank gets a copy there to close. */
tutti_status hub_share(struct hub *hub, int owner, int *descriptor);

/* Not collective: passes a failure on to the connected ranks, and makes it stick. */
tutti_status hub_break(struct hub *hub, tutti_status status);

/* After this long, a wait logs whom it is for. */
static inline int64_t warning_time(int64_t timeout_ms) {
    enum { LONGEST_MS = 60000 };
    return (timeout_ms / 2 < LONGEST_MS ? timeout_ms / 2 : LONGEST_MS) * MILLISECOND;
}

/* Place 0 sees who is missing, so the others wait a little longer, to hear it from there. */
struct deadline hub_deadline(const struct hub *hub);

#endif
