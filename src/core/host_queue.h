/* A host communicator's calls that wait on host streams. */
#ifndef CORE_HOST_QUEUE_H
#define CORE_HOST_QUEUE_H

#include "core/comm.h"

/* Whether these calls go on a host stream, so that submitting them does not block. */
bool host_queue_takes(const tutti_comm *comm, const struct call *calls, size_t count);

/* Before a host communicator's calls are ordered. Calls that must run on the calling thread wait
   for their streams here, and lose them. `queues` becomes what the calls must follow. */
tutti_status host_queue_prepare(tutti_comm *comm, struct call *calls, size_t count,
                                struct queue_set *queues);

/* Copies the calls with their tables, for the stream's thread or a waiting one to submit. */
tutti_status host_queue_add(tutti_comm *comm, const struct call *calls, size_t count,
                            tutti_stream stream);

/* Until all have finished, or the communicator has failed and none touches memory any more. */
void host_queue_wait(tutti_comm *comm);

#endif
