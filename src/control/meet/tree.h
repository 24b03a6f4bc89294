/* The TCP links between a communicator's nodes. They form a tree under node 0, so a node has few of
   them however large the job is. Every rank of a node holds the same sockets: a link lasts until
   the last of them has gone. */
#ifndef CONTROL_MEET_TREE_H
#define CONTROL_MEET_TREE_H

#include "control/meet/hub.h"
#include "control/net/door.h"

/* Link 0 leads to the parent, and the others to the children. */
enum { TREE_FAN_OUT = 8, TREE_LINKS = 1 + TREE_FAN_OUT };

struct tree {
    int links;                 /* how many of the sockets are set; 0 if the nodes are not linked */
    int sockets[TREE_LINKS];   /* -1 for the root's parent */
    int lifelines[TREE_LINKS]; /* one beside each: see lifeline.h */
    int locker;                /* of the node's detours, or -1 if it needs none: see locker.h */
    int64_t silence_ms;        /* after which a link counts as cut */
};

/* What every rank keeps of each node, to find it again when the links are broken. */
struct station {
    struct addresses addresses;
    int32_t seniority; /* 1 + its number before any shrink */
};

/* With fewer nodes, none is between two others. */
static inline bool tree_may_need_detours(const struct layout *layout) {
    return layout->nodes > 2;
}

static inline int tree_parent(int node) {
    return node == 0 ? -1 : (node - 1) / TREE_FAN_OUT;
}

/* The node at the other end, or -1. */
static inline int tree_neighbour(const struct layout *layout, int link) {
    int node = link == 0 ? tree_parent(layout->node) : layout->node * TREE_FAN_OUT + link;
    return node < layout->nodes ? node : -1;
}

/* What the one rank that links a node must have ready. */
struct approach {
    struct door door;
    struct endpoint own, parent;
};

/* Opens the door, and fills in `own`. */
tutti_status approach_open(struct approach *approach, const char *interfaces);

/* Calls the parent, and waits for the children. All nodes do so at about the same time, so it waits
   only for a short `patience`. tree_close follows, whatever this returns. */
tutti_status tree_link(struct tree *tree, const struct layout *layout, const struct job_id *id,
                       struct approach *approach, int64_t patience, const struct hub *hub);

/* Collective over the node: gives every rank the links that the one at `owner` has made. */
tutti_status tree_share(struct tree *tree, const struct layout *layout, struct hub *hub, int owner);

/* Tells the neighbours of `status` and this thread's last error, while no relay has the links. */
void tree_refuse(const struct tree *tree, tutti_status status);

/* A zeroed or closed tree is fine. */
void tree_close(struct tree *tree);

#endif
