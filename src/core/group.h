/* The calling thread's open group. */
#ifndef CORE_GROUP_H
#define CORE_GROUP_H

#include "core/comm.h"

/* Work of a layer above, just before a call is queued and just after. In a group that is at its
   end, and the group retains the hooks' arguments until then. */
enum hook_point { HOOK_RETAIN, HOOK_BEFORE_LAUNCH, HOOK_AFTER_LAUNCH, HOOK_RELEASE };
struct launch_hooks {
    tutti_status (*run)(const struct launch_hooks *, enum hook_point, tutti_comm *, tutti_stream);
    void *send, *recv, *send_counts, *recv_counts;
};

bool group_is_open(void);

/* In a group, checks the call and copies it with its table; otherwise runs it. `hooks` may be
   NULL. */
tutti_status group_run_call(tutti_comm *comm, struct call *call, const struct launch_hooks *hooks);

/* Puts off a new communicator's creation until the group ends. */
void group_add_creation(tutti_comm *comm);

/* Every public call that a group may hold returns through this, so that the group's end reports a
   failure, with this thread's last error. A refusal also stops the group from running. Gives
   `status`. */
tutti_status group_note(tutti_status status);

/* For a transport that is about to wait, while it queues a group's calls, for another rank of the
   communicator on the same device. Queues the group's calls of one such rank first, or else those
   that its stream must get before them. False if there is no such rank left. */
bool group_run_sibling(void);

/* Whether the open group has a call, a creation or a split of the communicator. */
bool group_holds(const tutti_comm *comm);

/* Before a communicator is destroyed. If the group holds it, the group fails. It also ends the
   threads that groups have left parked. */
void group_forget(tutti_comm *comm);

#endif
