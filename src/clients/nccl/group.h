/* The calling thread's group. Tutti's own group records the calls and creations; this one adds
   async jobs. */
#ifndef DROP_IN_GROUP_H
#define DROP_IN_GROUP_H

#include "jobs.h"

void group_begin(void);

/* `result` is the caller's so far. A failure there stops the whole group from running. */
ncclResult_t group_end(ncclResult_t result);

/* For a call that was refused before it reached Tutti: fails the open group, if there is one. */
ncclResult_t group_refuse(ncclResult_t result);

/* The open group, if any, takes a REF_USE of the handle. The caller has a reference. */
void group_adopt(ncclComm_t comm);

bool group_holds(ncclComm_t comm);

/* Makes the open group's end return ncclInProgress. */
void group_mark_in_progress(void);

/* Adds a job to the open group. */
ncclResult_t group_add_job(ncclComm_t comm, struct async_job job);

/* In a forked child: the open group forgets what the parent put in it, and fails. */
void group_disown(void);

#endif
