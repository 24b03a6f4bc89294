/* How the nodes agree during a shrink. Their links may be broken, so they connect anew.

   Each node's leader listens on ports that follow from the id, and keeps calling those of the nodes
   before its own. So all come to follow the first node that is there, the coordinator, which
   decides who goes on. The connections stay until the successor is created, so that a loss on any
   node ends the attempt on all. */
#ifndef CONTROL_SHRINK_AGREE_H
#define CONTROL_SHRINK_AGREE_H

#include "control/health/monitor.h"
#include "control/shrink/quorum.h"

/* All that is ever sent, but the decision. */
struct agree_message {
    struct node_vote vote;
    uint8_t is_ready; /* from the coordinator: all nodes are */
    uint8_t refuses;  /* it has come only to make `error` the decision */
    struct error error;
};

struct agree {
    struct quorum quorum; /* without its votes */
    const struct job_id *id;
    struct monitor *parent;
    int64_t timeout_ms;
    struct interrupt interrupt;
    struct agree_message own;

    /* These start zeroed. */
    bool is_refused; /* by a decision, so that another attempt would not help */
    bool has_decision;
    int unready;              /* nodes whose word is awaited after the decision */
    struct conn *conns;       /* by node: to the followers, or to the coordinator */
    struct conn *coordinator; /* that one, or NULL */
    struct error refusal;     /* of any node that has come */
};

/* For one message. */
#define AGREE_MESSAGE_TIMEOUT (2 * SECOND)

/* How long a node is waited for. It may first have had to wait for one of its own ranks. */
static inline int64_t agree_timeout(int64_t timeout_ms) {
    return timeout_ms * MILLISECOND + 2 * SECOND;
}

/* Of agree_run: time to outlast one coordinator that stops, and then to wait for the others. */
static inline int64_t agree_longest(int64_t timeout_ms) {
    return 3 * agree_timeout(timeout_ms) + 2 * AGREE_MESSAGE_TIMEOUT;
}

/* probe.c. Excluding ranks from a healthy communicator needs no quorum. But a cut takes up to a
   minute to show, and each side might exclude the other meanwhile. So this fails the parent unless
   the excluded neighbours' machines answer, and the nodes that are kept or that answer would be a
   quorum. The shrink is then a recovery. The result is only the interrupt's. */
tutti_status agree_probe(struct agree *agree);
/* probe.c. After a shrink, each rank tells its links to the nodes without survivors. */
void evict_nodes(struct peers *parent, const struct rank_set *survivors, bool is_last);

/* Gives the decision, and each node's survivors. agree_close follows in any case. */
tutti_status agree_run(struct agree *agree, struct decision *decision, struct rank_set *survivors);
/* After the decision: fails if another node has given up. It never waits. */
tutti_status agree_check(struct agree *agree);
/* Says that this node has built its part of the successor, and waits until all have. */
tutti_status agree_commit(struct agree *agree);
/* Passes a failure on, with this thread's last error. A zeroed agreement is fine. */
void agree_close(struct agree *agree, tutti_status status);

/* The rest is shared with coordinator.c. */

static inline struct deadline agree_soon(void) {
    return (struct deadline){.at = clock_now() + AGREE_MESSAGE_TIMEOUT};
}

/* True if this node has learnt more of its neighbours. */
bool agree_update_vote(struct agree *agree);
/* Acts as the coordinator until it has decided, or has found an earlier node to follow. */
tutti_status agree_coordinate(struct agree *agree, struct decision *decision,
                              struct rank_set *survivors);

#endif
