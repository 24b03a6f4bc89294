/* The three ways in which a communicator's ranks come together. Each is collective, and gives the
   layout, the node's hub and, between several nodes, the tree. */
#ifndef CONTROL_MEET_MUSTER_H
#define CONTROL_MEET_MUSTER_H

#include <tutti/bootstrap.h>

#include "base/settings.h"
#include "control/meet/tree.h"

/* All nodes link at about the same time, so these bound a delay, and not a rank's lateness. The
   second is for a job that can do without links. */
#define LINK_PATIENCE (30 * SECOND)
#define OPTIONAL_LINK_PATIENCE (10 * SECOND)

struct muster {
    int rank, size;
    struct job_id *id;
    const struct settings *settings;
    /* These start zeroed, but for the hub's timeout and interrupt. The caller frees them, and
       closes the approach's door, whatever the outcome. */
    struct approach *approach;
    struct layout *layout;
    struct hub *hub;
    struct tree *tree;
};

/* roll_call.c. The node on which the id was made learns where the ranks are, and tells the others.
 */
tutti_status muster_by_id(struct muster *muster);

/* bootstrap.c. Sets *id too. If the nodes cannot be linked, it warns and leaves the tree empty. */
tutti_status muster_by_bootstrap(struct muster *muster, const tutti_bootstrap *bootstrap);

/* For ranks that have their layout already, and at each node's place 0 the approach. */
tutti_status muster_as_laid_out(struct muster *muster);

/* bootstrap.c. As world_allgather and world_vote, through the caller's allgather. */
tutti_status bootstrap_allgather(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                                 const void *mine, void *all, size_t bytes);
tutti_status bootstrap_vote(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                            tutti_status mine);

#endif
