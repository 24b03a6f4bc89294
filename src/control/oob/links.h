/* A link joins two ranks on different nodes, over the connections between their processes.

   Each rank has links to about two ranks of each neighbouring node in the tree, and tells them what
   its node knows. So no rank speaks for the others, and news passes one that has stopped. When its
   partners leave, a rank links to others of that node. When its parent node has left, it links to
   the nearest earlier node instead. */
#ifndef CONTROL_OOB_LINKS_H
#define CONTROL_OOB_LINKS_H

#include "control/oob/peers.h"

/* All nodes connect at about the same time, so this bounds a delay, and not a rank's lateness. */
#define CONNECT_TIMEOUT (30 * SECOND)

/* What a successor tells a node that it goes on without. Each says more than the one before. */
enum eviction { NOT_EVICTED, EVICTED, EVICTED_FOR_GOOD };

struct link {
    struct link *next;
    const struct handler *own;
    int rank, node;              /* of the other end */
    struct connection *out, *in; /* the second from its hello until that connection ends */
    int64_t started_at;
    int error;               /* the errno with which `in` was cut */
    bool was_greeted, is_up; /* this end has sent a hello; it has also had one */
    bool is_gone, has_voted; /* of the other end */
    bool has_released, was_released;
    bool has_failure, has_news; /* it was sent the failure, and the departures so far */
};

/* Links to the neighbouring nodes, and waits until those are up. */
tutti_status links_connect(struct peers *peers, struct deadline deadline);
/* At the end of set-up, when every rank is known to be there. */
void links_start_repairs(struct peers *peers);
/* For a rank that has left: stays until others can do without it and all is sent. A node that has
   stopped may hold that up, for `timeout` at most. */
void links_close(struct peers *peers, int64_t timeout);
/* While this is set, the rank's end proves nothing in a shrink. */
void links_set_voted(struct peers *peers, bool has_voted);

/* The rest need the context's lock. */

static inline bool link_is_open(const struct link *link) {
    return link->is_up && !link->is_gone;
}

struct link *links_find(const struct peers *peers, int rank);
void link_send(struct link *link, uint32_t kind, uint64_t subject, const void *body, size_t bytes);
/* On every open link. */
void links_send(const struct peers *peers, uint32_t kind, uint64_t subject, const void *body,
                size_t bytes);
void links_send_failure(const struct peers *peers);
/* Marks a range of splits as aborted, here and on all nodes. */
void links_abort_splits(const struct peers *peers, uint64_t range);

/* From the event loop: greets, and replaces the links that have gone. */
void links_update(struct peers *peers);
/* Handles the kinds up to FRAME_EVICTION. False for a malformed frame. */
bool links_receive(struct peers *peers, struct connection *from, const struct frame *frame,
                   const void *body);

#endif
