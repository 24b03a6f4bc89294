/* The start and the end of an allocation or registration. In between, the node's ranks agree on it
   through the communicator's `oob`. `what` says in words what must be the same on all ranks. */
#ifndef CORE_MEMORY_VOTE_H
#define CORE_MEMORY_VOTE_H

#include "core/comm.h"

/* allocation_end follows a success. */
tutti_status allocation_begin(tutti_comm *comm, const char *what);
/* A vote between the nodes, on a `status` that each node's ranks already share. A rank that is lost
   or late fails the communicator, and so does a fatal outcome. */
tutti_status allocation_end(tutti_comm *comm, tutti_status status, const char *what);

/* Without links, that vote goes where the data goes, and so waits for the queued calls. */
void allocation_use_data_path(tutti_comm *comm);

#endif
