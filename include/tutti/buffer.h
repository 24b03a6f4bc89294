/* Typed buffers that a communicator owns, and the collectives on them.

   These calls read the same on a handle of one rank and on one that drives all. A buffer has a part
   on each rank, and its handle reaches the parts of its communicator handle's ranks. A `rank` is
   always a rank of the communicator. An array "for each rank of the handle" has
   tutti_comm_member_count entries, in rank order.

   The parts are tracked memory (<tutti/memory.h>), so collectives, copies and destruction wait for
   each other on any streams. Pointer calls on them copy nothing either, but are not tracked. In a
   group, a call takes its place in that order at the group's end.

   Every rank knows every part's length, so all refuse a call alike, except for alltoallv:
     TUTTI_ERR_FOREIGN_BUFFER   a buffer of another communicator, even of one that is gone
     TUTTI_ERR_LENGTH           lengths that do not fit; an array for the wrong number of ranks
     TUTTI_ERR_RANK             a rank that the handle does not drive; data for a rooted buffer's
                                other ranks
     TUTTI_ERR_DEVICE_MISMATCH  an import of memory that is not on its rank's device
     TUTTI_ERR_NO_MEMORY        any rank ran out; nothing stays allocated on the others
     TUTTI_ERR_ARGUMENT         NULL, the wrong kind of buffer, different types, or an overlap */
#ifndef TUTTI_BUFFER_H
#define TUTTI_BUFFER_H

#include <tutti/memory.h>

typedef struct tutti_buffer tutti_buffer;

/* The next four are collective, and run at once even inside a group. They wait for the peers, but
   for no queued call unless the nodes have no TCP link. All ranks succeed, or all get the first
   failing rank's status and reason, and a NULL *buffer. Ranks that ask for different buffers get
   TUTTI_ERR_LENGTH. New memory is aligned to 256 bytes, and not zeroed.

   Buffers of up to 1 MiB share larger allocations, in which each rank sets aside the length of the
   longest part. On the host, as with malloc, the kernel may promise more memory than it has. */

/* Distributed: `count` elements on every rank. */
TUTTI_API tutti_status tutti_buffer_create(tutti_comm *comm, size_t count, tutti_type type,
                                           tutti_buffer **buffer);

/* Rooted: `count` elements on `root`, and none elsewhere. */
TUTTI_API tutti_status tutti_buffer_create_rooted(tutti_comm *comm, int root, size_t count,
                                                  tutti_type type, tutti_buffer **buffer);

/* Variable: counts[r] elements on rank r, which may be none. `ranks` is the communicator's size. */
TUTTI_API tutti_status tutti_buffer_create_variable(tutti_comm *comm, const size_t *counts,
                                                    int ranks, tutti_type type,
                                                    tutti_buffer **buffer);

/* A distributed buffer over memory that stays the caller's, and must outlive the buffer. The arrays
   have `local_ranks` entries, one for each rank of the handle. All ranks' counts are equal, and
   each pointer is on its rank's device. It is registered (<tutti/registration.h>), or else staged.
 */
TUTTI_API tutti_status tutti_buffer_import(tutti_comm *comm, void *const *pointers,
                                           const size_t *counts, int local_ranks, tutti_type type,
                                           tutti_buffer **buffer);

/* From here to tutti_buffer_destroy, calls are local, and work after the communicator is gone. */

/* The same range of each part, in elements. It shares the buffer's tracking, and keeps its memory
   alive. A view of a variable buffer must fit on every rank, and is distributed. */
TUTTI_API tutti_status tutti_buffer_view(tutti_buffer *buffer, size_t offset, size_t count,
                                         tutti_buffer **view);

/* Copy the whole part of one of the handle's ranks from or to any host memory, after its pending
   work and before returning. They cannot tell whether that work failed: tutti_comm_status can. */
TUTTI_API tutti_status tutti_buffer_upload(tutti_buffer *buffer, int rank, const void *values,
                                           size_t count);
TUTTI_API tutti_status tutti_buffer_download(tutti_buffer *buffer, int rank, void *values,
                                             size_t count);

/* The elements on any rank of the communicator; 0 for NULL, or for a rank outside it. */
TUTTI_API size_t tutti_buffer_count(const tutti_buffer *buffer, int rank);

/* TUTTI_U8 for NULL. */
TUTTI_API tutti_type tutti_buffer_type(const tutti_buffer *buffer);

/* -1 unless the buffer is rooted. */
TUTTI_API int tutti_buffer_root(const tutti_buffer *buffer);

/* The next three give NULL for a rank that the handle does not reach. What they give stays the
   buffer's: do not free or close it. */

/* NULL for an empty part too. */
TUTTI_API void *tutti_buffer_pointer(const tutti_buffer *buffer, int rank);
TUTTI_API tutti_device *tutti_buffer_device(const tutti_buffer *buffer, int rank);

/* For asynchronous copies, and for acquiring the part around the caller's own kernels. */
TUTTI_API tutti_memory *tutti_buffer_memory(const tutti_buffer *buffer, int rank);

/* The pointer for each rank of the handle, as libraries that span GPUs take them. The table lasts
   as long as the buffer. NULL for NULL. */
TUTTI_API void *const *tutti_buffer_pointers(const tutti_buffer *buffer);

/* Frees the handle, and the memory with its last view or grouped call, after waiting for its
   tracked work. Ranks destroy their buffers at any time and in any order. Graphs that hold its
   calls must have finished, and must not be launched again. NULL is fine. */
TUTTI_API void tutti_buffer_destroy(tutti_buffer *buffer);

/* The collectives, as in <tutti/collectives.h>. Every rank names the same buffers. They are
   distributed unless stated, and of one type. They must not overlap, except that allreduce and
   alltoall work in place. A buffer of an all-ranks handle also serves each of its members.

   `streams` has an entry for each rank of the handle. NULL means each device's own stream
   (tutti_device_stream), so on the host the call finishes before it returns. Each rank needs its
   own stream, except that ranks of one GPU may share one on cuda_ipc. */

TUTTI_API tutti_status tutti_buffer_allreduce(tutti_comm *comm, tutti_buffer *send,
                                              tutti_buffer *recv, tutti_op op,
                                              const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_reduce(tutti_comm *comm, tutti_buffer *send,
                                           tutti_buffer *rooted, tutti_op op,
                                           const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_broadcast(tutti_comm *comm, tutti_buffer *rooted,
                                              tutti_buffer *recv, const tutti_stream *streams);

/* In the next four, `shares` is distributed or variable, and each part of the other buffer is as
   long as all its parts together. */

TUTTI_API tutti_status tutti_buffer_gather(tutti_comm *comm, tutti_buffer *shares,
                                           tutti_buffer *rooted, const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_allgather(tutti_comm *comm, tutti_buffer *shares,
                                              tutti_buffer *recv, const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_scatter(tutti_comm *comm, tutti_buffer *rooted,
                                            tutti_buffer *shares, const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_reduce_scatter(tutti_comm *comm, tutti_buffer *send,
                                                   tutti_buffer *shares, tutti_op op,
                                                   const tutti_stream *streams);

/* The buffers' length is a multiple of the communicator's size. */
TUTTI_API tutti_status tutti_buffer_alltoall(tutti_comm *comm, tutti_buffer *send,
                                             tutti_buffer *recv, const tutti_stream *streams);

/* Both arrays have a row for each rank of the handle, and in it a count for each rank of the
   communicator. Shares are packed from the start of each part, which may be longer than they are.
   The buffers are distributed or variable. */
TUTTI_API tutti_status tutti_buffer_alltoallv(tutti_comm *comm, tutti_buffer *send,
                                              const size_t *send_counts, tutti_buffer *recv,
                                              const size_t *recv_counts,
                                              const tutti_stream *streams);

/* A send with its receive: rank `from`'s part of `send` goes to rank `to`'s part of `recv`, which
   is as long. The buffers are of any kind. A handle that drives neither rank does nothing. */
TUTTI_API tutti_status tutti_buffer_transfer(tutti_comm *comm, tutti_buffer *send, int from,
                                             tutti_buffer *recv, int to,
                                             const tutti_stream *streams);

TUTTI_API tutti_status tutti_buffer_barrier(tutti_comm *comm, const tutti_stream *streams);

#endif
