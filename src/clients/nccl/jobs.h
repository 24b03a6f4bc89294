/* Async jobs: work that blocks in Tutti, but that NCCL lets one thread start for several ranks, in
   a group or on non-blocking communicators. Each rank's jobs form a list, which gets a thread while
   it runs if it needs one. */
#ifndef DROP_IN_JOBS_H
#define DROP_IN_JOBS_H

#include "handle.h"

struct async_job {
    /* It also runs for a group that was cancelled, to clean up. */
    ncclResult_t (*run)(ncclComm_t comm, void *argument, bool is_cancelled);
    void *argument;
    bool always_blocks;
    struct async_job *next;
};

struct job_list;

/* The caller has a reference to the handle, and the list takes a REF_USE of its own. */
ncclResult_t jobs_add(struct job_list **lists, ncclComm_t comm, struct async_job job);

/* Runs and frees them. Returns the first failure, or ncclInProgress if some continue in the
   background. */
ncclResult_t jobs_run(struct job_list *lists, bool is_cancelled);

#endif
