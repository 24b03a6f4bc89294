/* The calling thread's open group. */
#ifndef CORE_GROUP_H
#define CORE_GROUP_H

#include "core/comm.h"

bool group_is_open(void);

/* Checks the call, and copies it with its table. */
tutti_status group_add_call(tutti_comm *comm, const struct call *call);

/* Puts off a new communicator's creation until the group ends. */
void group_add_creation(tutti_comm *comm);

/* Every public call that a group may hold returns through this, so that a refusal, with this
   thread's last error, fails an open group. Gives `status`. */
tutti_status group_note(tutti_status status);

/* Before a communicator is destroyed. If the group holds it, the group fails. */
void group_forget(tutti_comm *comm);

#endif
