/* A porter's search for the ranks that hold its id and are not on its node. */
#ifndef CONTROL_MEET_ROLL_CALL_H
#define CONTROL_MEET_ROLL_CALL_H

#include "control/meet/muster.h"
#include "control/meet/registry.h"

/* After a bad arrival, how long a porter stays to tell the ranks that are still on their way. */
#define LINGER (2 * SECOND)
/* For one report and its answer. */
#define CALL_PATIENCE (2 * SECOND)
/* A porter that cannot find the home says so after this long. */
#define WARNING_TIME (30 * SECOND)

struct roll_call {
    struct muster *muster;
    struct reception reception;
    int64_t start;
    struct deadline deadline;
    struct endpoint home;
    struct job_id key;
    uint64_t token;
    char obstacle[ERROR_TEXT_SIZE]; /* why no other node can take part, if that is so */
};

void roll_call_report(const struct roll_call *roll, struct node_report *report);

/* Admits this node's guests for a while. TUTTI_OK if all ranks have come here, and else
   TUTTI_IN_PROGRESS. Any failure, such as an interrupt, is left on the hub. */
tutti_status roll_call_admit(struct roll_call *roll, int64_t span);

/* roll_home.c and roll_away.c. They return once the ranks are found: either all are on this node,
   or the muster has its layout and approach. */
tutti_status roll_call_at_home(struct roll_call *roll);
tutti_status roll_call_away(struct roll_call *roll);

#endif
