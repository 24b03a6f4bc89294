/* How the nodes agree during a shrink. The tree may be broken, so they meet anew.

   One rank speaks for each node. It opens a door whose ports follow from the id, and keeps calling
   at those of the nodes before its own. So all come to follow the first node that is there, the
   chair, which rules who goes on. The connections stay until the successor is founded, so that a
   loss on any node ends the attempt on all. */
#ifndef CONTROL_SHRINK_SUMMIT_H
#define CONTROL_SHRINK_SUMMIT_H

#include "base/clock.h"
#include "control/shrink/quorum.h"

/* All that a follower ever sends. */
struct dispatch {
    struct delegation delegation;
    uint8_t is_ready;
    uint8_t refuses; /* it has come only to have the chair rule with `verdict` */
    struct verdict verdict;
};

struct summit {
    struct quorum quorum; /* without its delegations */
    const struct job_id *id;
    const struct tree *tree;
    int64_t timeout_ms;
    struct interrupt interrupt;
    struct dispatch own;

    /* These start zeroed. */
    bool is_refused; /* by a ruling, so that another attempt would not help */
    bool follows, has_ruling, has_go;
    int unready;            /* followers, after the ruling */
    struct pollfd *sockets; /* by node: to the followers, or to the chair */
    struct door door;
    struct verdict refusal; /* of any node that has come */
};

/* The longest that summit_meet takes. */
int64_t summit_longest(int64_t timeout_ms);

/* Gives the ruling, and in `members` each node's places in the successor. summit_close follows,
   whatever this returns. */
tutti_status summit_meet(struct summit *summit, struct ruling *ruling, uint64_t *members);

/* After the ruling: fails if another node has given up. It never waits. */
tutti_status summit_check(struct summit *summit);

/* Says that this node has built its part of the successor, and waits until all have. */
tutti_status summit_seal(struct summit *summit);

/* Passes a failure on, with this thread's last error. A zeroed summit is fine. */
void summit_close(struct summit *summit, tutti_status status);

/* What summit.c and chair.c share. */

/* For one message. */
#define SUMMIT_MESSAGE_PATIENCE (2 * SECOND)

/* How long a node is waited for. It may first have had to wait for one of its own ranks. */
static inline int64_t summit_patience(int64_t timeout_ms) {
    return timeout_ms * MILLISECOND + 2 * SECOND;
}

/* True if this node has learnt more of its neighbours. */
bool summit_update_fates(struct summit *summit);

/* chair.c. Acts as the chair until it has ruled, or has found an earlier node to follow. */
tutti_status summit_preside(struct summit *summit, struct ruling *ruling, uint64_t *members);

#endif
