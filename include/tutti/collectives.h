/* Collectives on the caller's pointers.

   Every rank makes the same calls in the same order, and they run in that order even on different
   streams. Pointers need only element alignment, which may differ between ranks, and may be NULL
   wherever nothing is read or written. A call never writes to `send` or outside `recv`, and never
   reads outside either. Any overlap but the in-place form is refused. */
#ifndef TUTTI_COLLECTIVES_H
#define TUTTI_COLLECTIVES_H

#include <tutti/comm.h>
#include <tutti/types.h>

/* On a GPU communicator: any CUDA stream (NULL: the default stream), which may be capturing a
   graph. The call is queued without waiting for peers. On a host communicator: NULL, and the call
   finishes before it returns. */
typedef void *tutti_stream;

/* Every rank receives the reduction of all ranks' `count` elements. In place: send == recv. */
TUTTI_API tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                                       tutti_type type, tutti_op op, tutti_stream stream);

/* Every rank receives the root's `count` elements. Only the root's `send` is read.
   In place: send == recv. */
TUTTI_API tutti_status tutti_broadcast(tutti_comm *comm, const void *send, void *recv, size_t count,
                                       tutti_type type, int root, tutti_stream stream);

/* The root receives each rank's `count` elements, in rank order. Only the root's `recv` is
   written. In place: send == recv + root * count elements. */
TUTTI_API tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                                    tutti_type type, int root, tutti_stream stream);

#endif
