/* How the leaders of several nodes find each other by an id. The leader on the node where the id
   was made, its home, is the server. The others call now and then, send a report, get an answer and
   hang up, so the server needs no descriptor for each node. */
#ifndef CONTROL_BOOT_RENDEZVOUS_H
#define CONTROL_BOOT_RENDEZVOUS_H

#include "base/settings.h"
#include "control/boot/local_rendezvous.h"

/* All nodes connect at about the same time, so this bounds a delay, and not a rank's lateness. */
#define CONNECT_TIMEOUT (30 * SECOND)

/* Where a process listens for links. */
struct contact {
    uint64_t process; /* drawn at random; 0 while the contact is not known */
    uint16_t port;
};

struct node_info {
    struct addresses addresses;
    int32_t leader;        /* the local rank that exchanges data with other nodes */
    int32_t original_node; /* its number before any shrink */
};

struct leader_info {
    struct contact contact;
    struct addresses addresses;
    int32_t rank;
};

struct rendezvous {
    struct local_rendezvous *local;
    const struct job_id *id;
    const struct settings *settings;
    struct leader_info own;
    struct error obstacle; /* why no other node can take part, if that is so */
    /* The results. The layout stays zeroed if all ranks are on this node. */
    struct layout *layout;
    struct leader_info neighbours[TREE_EDGES];

    int64_t start, deadline;
    struct endpoint home;
    struct key key;
};

/* The leader first waits a little for all ranks to come to its own node, so that a job on one node
   seldom opens a port. False if it must go on with rendezvous_run. */
bool rendezvous_wait_locally(struct rendezvous *rendezvous);
/* It needs `own`, or an obstacle. The result is also the local rendezvous's. */
tutti_status rendezvous_run(struct rendezvous *rendezvous);

/* The rest is shared by the server and the client. */

/* For one report and its answer. */
#define REPORT_TIMEOUT (2 * SECOND)
/* After a rank that does not fit the job, how long a leader stays to tell those still to come. */
#define MISFIT_LINGER (2 * SECOND)
/* A leader that cannot find the home says so after this long. */
#define HOME_WARNING_TIME (30 * SECOND)

struct node_report {
    struct hello hello; /* it comes first, in every version */
    struct leader_info leader;
    int32_t count, ranks[TUTTI_MAX_NODE_RANKS];
    struct error error;
};

/* After TUTTI_OK, each rank's label for layout_make follows. */
struct node_answer {
    struct error error; /* TUTTI_IN_PROGRESS while ranks are missing, with the text of a timeout */
    struct leader_info neighbours[TREE_EDGES];
};

struct node_report rendezvous_report(const struct rendezvous *rendezvous);
tutti_status rendezvous_serve(struct rendezvous *rendezvous);
tutti_status rendezvous_call_home(struct rendezvous *rendezvous);

static inline bool status_is_misfit(tutti_status status) {
    return status == TUTTI_ERR_MISMATCH || status == TUTTI_ERR_UNSUPPORTED;
}

#endif
