/* The calling thread's group. Tutti's own records the calls and creations; this one adds chores. */
#ifndef DROP_IN_GROUP_H
#define DROP_IN_GROUP_H

#include "chores.h"

void group_begin(void);

/* `result` is the caller's so far. A failure there stops the whole group from running. */
ncclResult_t group_end(ncclResult_t result);

/* For a call that was refused before it reached Tutti: the same, if a group is open. */
ncclResult_t group_refuse(ncclResult_t result);

/* If a group is open, it takes a use of this handle, which the caller holds. */
void group_adopt(ncclComm_t comm);

bool group_holds(ncclComm_t comm);

/* The open group's end gives ncclInProgress. */
void group_note_background(void);

/* Adds a chore to the open group. */
ncclResult_t group_add_chore(ncclComm_t comm, struct chore chore);

/* In a forked child: the open group forgets what the parent put in it, and fails. */
void group_disown(void);

#endif
