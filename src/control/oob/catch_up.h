/* A host rank that only sends runs ahead, so its next wait may cover many calls of a slow peer.
   Each of those is progress. That wait may be on any communicator, so this is the process's. */
#ifndef CONTROL_OOB_CATCH_UP_H
#define CONTROL_OOB_CATCH_UP_H

#include <stdbool.h>
#include <stdint.h>

/* For a wait that has itself seen no progress for `idle`: how long there has been none at all. */
int64_t catch_up_idle_time(int64_t idle);

/* For the control thread. The first is whether any wait has asked lately. The second says that a
   peer has advanced in calls that this process had made by `made_at`. */
bool catch_up_is_awaited(void);
void catch_up_note(int64_t made_at);

#endif
