/* A thread that makes one new connection between two nodes, while the relay goes on serving. The
   later node calls, at ports that follow from the id. */
#ifndef CONTROL_HEALTH_MENDER_H
#define CONTROL_HEALTH_MENDER_H

#include <stdatomic.h>

#include "base/daemon.h"
#include "control/meet/id.h"

struct mender {
    /* Set before mender_start. */
    const struct job_id *id;
    const struct addresses *addresses; /* of the earlier node */
    int own, other;
    int bell; /* an eventfd, which it rings when it ends */

    bool is_running;
    struct daemon daemon;
    _Atomic bool is_called_off, has_ended;
    int socket;
};

/* It tries until it has the connection, or is called off. False if it could not start. */
bool mender_start(struct mender *mender);

/* Calls it off, and waits. Gives the connection, or -1. */
int mender_finish(struct mender *mender);

#endif
