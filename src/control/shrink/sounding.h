/* Whether the nodes that a shrink lists can still be reached.

   A list on a healthy communicator needs no quorum. But a cut takes up to a minute to show, and
   each side of one might list the other meanwhile. So the speakers look first. */
#ifndef CONTROL_SHRINK_SOUNDING_H
#define CONTROL_SHRINK_SOUNDING_H

#include "control/health/monitor.h"
#include "control/shrink/quorum.h"

/* Fails the parent unless this node's listed neighbours acknowledge a byte, and the nodes that are
   kept or that answer would be a quorum. That makes the shrink a recovery. The result is only the
   interrupt's. */
tutti_status sounding_take(struct monitor *parent, const struct quorum *quorum, int64_t timeout_ms,
                           struct interrupt interrupt);

#endif
