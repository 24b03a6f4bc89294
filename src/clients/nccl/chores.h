/* Work that blocks in Tutti, but that NCCL lets one thread start for several ranks, in a group or
   on non-blocking communicators. Each rank's chores form a shift, which gets a thread if needed. */
#ifndef DROP_IN_CHORES_H
#define DROP_IN_CHORES_H

#include "handle.h"

struct chore {
    /* It also runs for a group that was refused, to tidy up. */
    ncclResult_t (*run)(ncclComm_t comm, void *argument, bool is_cancelled);
    void *argument;
    bool always_blocks;
    struct chore *next;
};

struct shift;

/* The shift has a use of the handle, which the caller holds. */
ncclResult_t chores_add(struct shift **shifts, ncclComm_t comm, struct chore chore);

/* Runs and frees them. Gives the first failure, or ncclInProgress if some go on. */
ncclResult_t chores_run(struct shift *shifts, bool is_cancelled);

#endif
