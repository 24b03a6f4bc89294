/* Requests: sends and receives of host memory that match by tag, in the background.

   They need no stream, and neither wait for nor hold up the communicator's collectives. A host
   communicator carries either requests or tutti_send and tutti_recv, whichever it is given first.
   Any thread may call these functions at any time before tutti_comm_destroy, and no group holds
   them back. A communicator's first request starts a thread, which lasts as long as it does. */
#ifndef TUTTI_REQUEST_H
#define TUTTI_REQUEST_H

#include <tutti/comm.h>
#include <tutti/types.h>

/* As a receive's peer: it takes a send with its tag from any rank, unless a receive that was posted
   earlier does. It ends with TUTTI_ERR_PEER_LOST once all other ranks have left. */
enum { TUTTI_ANY_SOURCE = -2 };

/* A rank's sends to a peer with one tag match that peer's receives from it with that tag, in order,
   and must agree with them in count and type. The peer may be the rank itself. A send may wait for
   its receive, but holds up no other transfer. One of up to 256 KiB may end before its receive is
   posted, until the receiver holds 1 MiB of such sends from that rank. */
typedef struct tutti_transfer {
    void *data; /* a send only reads it */
    size_t count;
    tutti_type type;
    int peer;
    int tag;
    bool sends; /* or else it receives */
} tutti_transfer;

typedef struct tutti_request tutti_request;

/* Starts all of the transfers, or refuses all. The array is copied. The request ends when they all
   have, well or not. Then `done(argument)` runs, unless it is NULL, on a thread of the library's:
   it must not wait for a request that has not ended, or destroy the communicator.

   Where the transport must run on the caller's thread, as MPI below MPI_THREAD_MULTIPLE must, the
   request ends before this returns, under the communicator's timeout. */
TUTTI_API tutti_status tutti_request_start(tutti_comm *comm, const tutti_transfer *transfers,
                                           size_t count, void (*done)(void *argument),
                                           void *argument, tutti_request **request);

/* A request has no timeout at first, so a receive may stay posted for as long as the job runs. If
   its peer leaves, it ends with TUTTI_ERR_PEER_LOST and the communicator goes on.

   From this call on, it fails the communicator if its peer leaves, or if it makes no progress for
   `timeout_ms`. Zero means the communicator's timeout. Only the first call counts. */
TUTTI_API tutti_status tutti_request_set_timeout(tutti_request *request, int64_t timeout_ms);

/* Sets the communicator's timeout, waits for the request's end, and gives its status.

   tutti_comm_destroy ends the receives that have met no send with TUTTI_ERR_ABORTED, and waits for
   the rest. A request outlasts its communicator. */
TUTTI_API tutti_status tutti_request_wait(tutti_request *request);

/* The peer of transfer `index`, once the request has ended. It is TUTTI_ANY_SOURCE for such a
   receive that met no send, and -1 before the end, for NULL and for an index that is too high. */
TUTTI_API int tutti_request_peer(const tutti_request *request, size_t index);

/* Frees the handle. A request that has not ended goes on. NULL is fine. */
TUTTI_API void tutti_request_destroy(tutti_request *request);

#endif
