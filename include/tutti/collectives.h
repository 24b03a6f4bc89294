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
   graph. The call is queued without waiting for peers, except for up to 5 seconds for ranks of this
   process on the same GPU. On a host communicator: with NULL the call finishes before it returns,
   and a stream from tutti_stream_create queues it. */
typedef void *tutti_stream;

/* Every rank receives the reduction of all ranks' `count` elements. In place: send == recv. */
TUTTI_API tutti_status tutti_allreduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                                       tutti_type type, tutti_op op, tutti_stream stream);

/* As tutti_allreduce, but only the root's `recv` is written. */
TUTTI_API tutti_status tutti_reduce(tutti_comm *comm, const void *send, void *recv, size_t count,
                                    tutti_type type, tutti_op op, int root, tutti_stream stream);

/* Every rank receives the root's `count` elements. Only the root's `send` is read.
   In place: send == recv. */
TUTTI_API tutti_status tutti_broadcast(tutti_comm *comm, const void *send, void *recv, size_t count,
                                       tutti_type type, int root, tutti_stream stream);

/* In the next five, one buffer or both hold a share of `count` elements for each rank, in rank
   order. In place, the other buffer is this rank's share of it. */

/* The root receives each rank's `send`. Only the root's `recv` is written. */
TUTTI_API tutti_status tutti_gather(tutti_comm *comm, const void *send, void *recv, size_t count,
                                    tutti_type type, int root, tutti_stream stream);

/* Every rank receives each rank's `send`. */
TUTTI_API tutti_status tutti_allgather(tutti_comm *comm, const void *send, void *recv, size_t count,
                                       tutti_type type, tutti_stream stream);

/* Rank r receives share r of the root's `send`, which alone is read. */
TUTTI_API tutti_status tutti_scatter(tutti_comm *comm, const void *send, void *recv, size_t count,
                                     tutti_type type, int root, tutti_stream stream);

/* Rank r receives the reduction of all ranks' share r. */
TUTTI_API tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *send, void *recv,
                                            size_t count, tutti_type type, tutti_op op,
                                            tutti_stream stream);

/* Share r of rank s's `send` becomes share s of rank r's `recv`. In place: send == recv. */
TUTTI_API tutti_status tutti_alltoall(tutti_comm *comm, const void *send, void *recv, size_t count,
                                      tutti_type type, tutti_stream stream);

/* The same with a length for each share, which may be zero. Every rank passes the same `counts`.
   Share r starts `offsets[r]` elements into its buffer; the offsets are each rank's own, and NULL
   means packed. Shares that are written must not overlap. The call copies the arrays. */

TUTTI_API tutti_status tutti_gatherv(tutti_comm *comm, const void *send, void *recv,
                                     const size_t *counts, const size_t *offsets, tutti_type type,
                                     int root, tutti_stream stream);

TUTTI_API tutti_status tutti_allgatherv(tutti_comm *comm, const void *send, void *recv,
                                        const size_t *counts, const size_t *offsets,
                                        tutti_type type, tutti_stream stream);

TUTTI_API tutti_status tutti_scatterv(tutti_comm *comm, const void *send, void *recv,
                                      const size_t *counts, const size_t *offsets, tutti_type type,
                                      int root, tutti_stream stream);

TUTTI_API tutti_status tutti_reduce_scatterv(tutti_comm *comm, const void *send, void *recv,
                                             const size_t *counts, const size_t *offsets,
                                             tutti_type type, tutti_op op, tutti_stream stream);

/* Rank s's send_counts[r] must equal rank r's recv_counts[s]. It has no in-place form. */
TUTTI_API tutti_status tutti_alltoallv(tutti_comm *comm, const void *send,
                                       const size_t *send_counts, const size_t *send_offsets,
                                       void *recv, const size_t *recv_counts,
                                       const size_t *recv_offsets, tutti_type type,
                                       tutti_stream stream);

/* Finishes on no rank before every rank has reached it. */
TUTTI_API tutti_status tutti_barrier(tutti_comm *comm, tutti_stream stream);

/* A rank's sends to a peer match that peer's receives from it in order, and must agree with them
   in count and type. The peer may be the rank itself, and other ranks take no part. These calls
   are not ordered against other pairs, the other direction or collectives, except by their
   streams. A send may wait for its receive, so put an exchange in a group. */
TUTTI_API tutti_status tutti_send(tutti_comm *comm, const void *send, size_t count, tutti_type type,
                                  int peer, tutti_stream stream);
TUTTI_API tutti_status tutti_recv(tutti_comm *comm, void *recv, size_t count, tutti_type type,
                                  int peer, tutti_stream stream);

/* The same, with a tag in which the two must agree as well. Those above have tag 0. They still
   match in order; to match by tag in host memory, see <tutti/request.h>. */
TUTTI_API tutti_status tutti_send_tagged(tutti_comm *comm, const void *send, size_t count,
                                         tutti_type type, int peer, int tag, tutti_stream stream);
TUTTI_API tutti_status tutti_recv_tagged(tutti_comm *comm, void *recv, size_t count,
                                         tutti_type type, int peer, int tag, tutti_stream stream);

/* Takes a place in the order of this rank's collectives, as one that does nothing and needs no
   peer would: the stream's later work follows the earlier collectives, and the later collectives
   follow its earlier work. Two fences so make a call's packing and unpacking part of the call. It
   is refused while this thread's open group holds calls of the communicator. */
TUTTI_API tutti_status tutti_comm_fence(tutti_comm *comm, tutti_stream stream);

#endif
