/* Groups: calls that start together. */
#ifndef TUTTI_GROUP_H
#define TUTTI_GROUP_H

#include <tutti/status.h>

/* Until the matching end, this thread's calls are checked and recorded, but not run. Groups nest,
   and may span communicators, also several ranks of one. */
TUTTI_API tutti_status tutti_group_begin(void);

/* The outermost end runs the calls, or queues them. A communicator's calls make progress together,
   so its sends and receives cannot deadlock. Its collectives keep their order. Peers need not group
   their calls alike. Its calls start after the earlier work of all their streams, and the
   later work of all those streams waits for all of them. Where NCCL carries the calls, as between
   nodes, peers must group their sends and receives as they would for NCCL.

   On a GPU, a communicator's calls become one launch. Beyond some 250 collectives or 1,300 sends
   and receives, their descriptions take memory from the GPU's current pool: in a graph, a memory
   node.

   If any call was refused, nothing of the group runs, and this returns that call's status. It also
   waits for the group's creations and splits, other than non-blocking ones. If one of those fails
   after calls have run, it returns a fatal status, and the new handle's own status gives the cause.
 */
TUTTI_API tutti_status tutti_group_end(void);

/* Ends a group as tutti_group_end does, but nothing of it runs: its calls are dropped, and its
   creations and splits fail. It gives TUTTI_OK, or TUTTI_ERR_USAGE if no group is open. If it is
   nested, nothing of the groups around it runs either, and their ends give TUTTI_ERR_USAGE, or the
   status of a call that was refused before. */
TUTTI_API tutti_status tutti_group_cancel(void);

#endif
