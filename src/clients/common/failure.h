/* How the drop-in and the PyTorch backend treat failures. C and C++ read this. */
#ifndef CLIENTS_COMMON_FAILURE_H
#define CLIENTS_COMMON_FAILURE_H

#include <stdbool.h>

#include <tutti/tutti.h>

/* Programs written for NCCL use a call's result without asking whether it has failed. So a failed
   call blocks its stream, for up to this long. */
enum { CLIENT_HOLD_MS = 25000 };

/* Whether the communicator's `status` only says that a peer left while no call needed it. A rank
   that is leaving too need not report that. */
static inline bool failure_is_harmless(tutti_comm *comm, tutti_status status) {
    return (status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_ABORTED) &&
           tutti_comm_is_idle(comm) && !tutti_comm_has_failed_call(comm);
}

#endif
