/* A communicator's failure, for programs. docs/failures.md describes each kind. */
#ifndef TUTTI_FAILURE_H
#define TUTTI_FAILURE_H

#include <tutti/comm.h>

/* Start from TUTTI_FAILURE_INIT. The pointers last until tutti_comm_destroy. */
typedef struct tutti_failure {
    size_t size;         /* of this struct, as the caller was compiled */
    tutti_status status; /* as from tutti_comm_status */
    /* The ranks at fault, ascending: those that died, left, were late or aborted, or whose call
       differed from the most common one. Of equally common calls, the lowest rank's counts as
       right. A send and a receive that differ are both at fault. There are none if that is not
       known, as after an error of CUDA, NCCL, MPI or a plug-in. */
    int rank_count;
    const int *ranks;
    /* The number of the first collective that failed, from 1. After a death or an abort it is the
       one that this rank was waiting in. It is 0 if there is none, as for a send or receive. */
    uint64_t call;
    const char *reason; /* as from tutti_last_error; "" without a failure */
} tutti_failure;

#define TUTTI_FAILURE_INIT                                                                         \
    { sizeof(tutti_failure), TUTTI_OK, 0, NULL, 0, NULL }

/* Fills in `failure`, and gives TUTTI_OK whether or not the communicator has failed. Any thread may
   call it. A creation that failed has a status and a reason only. */
TUTTI_API tutti_status tutti_comm_failure(tutti_comm *comm, tutti_failure *failure);

/* Whether a call has failed on a CUDA stream, and so left garbage in its `recv`. If a communicator
   has failed, is idle and has had no such call, all its results are good. False for NULL. Any
   thread may call it. */
TUTTI_API bool tutti_comm_has_failed_call(const tutti_comm *comm);

/* The address of a word that is 0 until the communicator fails on this rank, and 1 from then on. It
   is set before any failed call releases its stream. The host and this rank's GPU may read it,
   until tutti_comm_destroy. It lies in host memory, so let one thread of a block read it. A peer
   whose part of the call was good may already have gone on. */
TUTTI_API tutti_status tutti_comm_failure_word(tutti_comm *comm, const volatile uint32_t **word);

#endif
