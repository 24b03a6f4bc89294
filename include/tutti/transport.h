/* Transports of your own. docs/plugins.md walks through one.

   A transport that can move bytes between any two ranks is complete: the library composes every
   call from moves. It never asks a rank to move bytes to itself, and never for no bytes.

   It is opened only where shm, cuda_ipc or cuda_host is not enough, or where TUTTI_TRANSPORTS names
   it alone, and is then preferred to nccl and mpi. One that was built for another version, or that
   sets a field which this release lacks, is refused with TUTTI_ERR_UNSUPPORTED. */
#ifndef TUTTI_TRANSPORT_H
#define TUTTI_TRANSPORT_H

#include <tutti/bootstrap.h>
#include <tutti/collectives.h>
#include <tutti/op.h>

/* It changes only if old transports would misbehave. Structs grow at their ends without that. */
#define TUTTI_TRANSPORT_VERSION 1

/* Collectives use channel 0, and tutti_send and tutti_recv use channel 1. */
enum { TUTTI_CHANNELS = 2 };

/* The moves of one channel, from one rank to another, form a queue. The nth send of a queue meets
   its nth receive. No queue may hold up another. */
typedef struct tutti_move {
    size_t size; /* of this struct, as the library was compiled */
    void *data;  /* of any alignment; a send only reads it */
    size_t bytes;
    int peer;
    int channel;
    bool sends; /* or else it receives */
    union {
        size_t count;
        void *pointer;
        unsigned char bytes[32];
    } own; /* the transport's, until the move ends; it starts as zeroes */
    /* On a GPU: a few bytes, in pinned host memory, that describe the queue's next move. The
       library compares them. Both ends mark the same moves so, which may thus form a queue of their
       own. */
    bool is_label;
} tutti_move;

/* More may be added, so decline those that you do not know. */
typedef enum tutti_call_kind {
    TUTTI_CALL_ALLREDUCE = 0,
    TUTTI_CALL_REDUCE,
    TUTTI_CALL_REDUCE_SCATTER,
    TUTTI_CALL_BROADCAST,
    TUTTI_CALL_GATHER,
    TUTTI_CALL_SCATTER,
    TUTTI_CALL_ALLGATHER,
    TUTTI_CALL_ALLTOALL,
    TUTTI_CALL_BARRIER /* never offered: a check alone serves as one */
} tutti_call_kind;

/* A whole collective, with the checked arguments of its function in <tutti/collectives.h>. Fields
   that the function lacks are 0, and no other call has a count of 0. A pointer is NULL where this
   rank reads or writes nothing. Any rank may use the in-place form, whatever the others do. */
typedef struct tutti_call {
    size_t size; /* of this struct, as the library was compiled */
    tutti_call_kind kind;
    tutti_type type;
    tutti_op op; /* TUTTI_SUM to TUTTI_BXOR; a scaled sum is TUTTI_SUM with `scaled` */
    int root;
    size_t count;
    bool scaled;
    /* These differ between ranks. */
    tutti_scalar_place scalar_place;
    const void *scalar; /* in host memory, it lasts only until `submit` returns */
    const void *send;
    void *recv;
    /* It shares no memory with the batch's next call, and every rank makes both in one batch. So
       the two may run side by side. The library's check of a call comes before it in this way, and
       with TUTTI_FUSE_GROUPS so do a group's earlier calls. */
    bool fuses_with_next;
} tutti_call;

/* Unused. */
typedef struct tutti_mark {
    uint64_t words[2];
} tutti_mark;

/* Work that starts together. The calls keep their order, since one may read what another wrote, and
   so does each queue of moves. Peers need not batch their work alike. Either count may be 0. */
typedef struct tutti_batch {
    size_t size; /* of this struct, as the library was compiled */
    const tutti_call *const *calls;
    size_t call_count;
    const tutti_move *const *moves;
    size_t move_count;
    tutti_stream stream;
    tutti_mark marks[TUTTI_CHANNELS]; /* zeroes */
} tutti_batch;

/* What the library gives a transport. It lasts until `close` returns. */
typedef struct tutti_services tutti_services;
struct tutti_services {
    size_t size; /* of this struct, as the library was compiled */
    int rank, ranks;
    int nodes;
    const int *node_of; /* for each rank, from 0 */
    int device;         /* TUTTI_HOST, or the CUDA ordinal */
    int max_blocks;     /* the most thread blocks that a call may take; 0 for no limit */
    int64_t timeout_ms;

    /* Describes a failure, as printf would, and gives `status` back for the transport to return. */
    tutti_status (*error)(tutti_status status, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

    /* TUTTI_OK until the communicator fails or is aborted. Any wait of the transport's own must ask
       this, and end with its answer. It never waits. */
    tutti_status (*status)(const tutti_services *services);

    /* These two are collective, and serve only during `open`. They fail on every rank if `open` has
       returned a failure on one. Between nodes the bytes are not encrypted. */
    tutti_status (*allgather)(const tutti_services *services, const void *mine, void *all,
                              size_t bytes);
    /* TUTTI_OK if every rank's `mine` is, or else the lowest failing rank's status and error. */
    tutti_status (*vote)(const tutti_services *services, tutti_status mine);

    uint64_t flags;
    const tutti_nccl_config *nccl; /* the config's, or the defaults */
};

enum {
    /* Always set: the library compares the calls before it accepts their data. */
    TUTTI_SERVICES_STRICT = 1 << 0
};

enum {
    /* It moves GPU memory with `submit`. Without this it moves host memory with `advance`, and
       serves GPUs only as a last resort, through the library's staging. */
    TUTTI_TRANSPORT_GPU = 1 << 0,
    /* `start`, `advance` and `cancel` must run on the caller's thread, during its call into the
       library. The other functions may still run on any thread. Calls on GPU memory then block, and
       cannot be captured. */
    TUTTI_TRANSPORT_CALLING_THREAD = 1 << 1,
    /* A send of host memory may be shorter than its receive, which ends once those bytes have
       arrived, as in MPI. A call's label and its data then share a move of up to 60 KiB. */
    TUTTI_TRANSPORT_SHORT_SENDS = 1 << 2
};

/* Start from TUTTI_TRANSPORT_INIT. Functions marked "optional" may be NULL. One thread at a time is
   in the functions of one state, except that `poll` and `abort` may run beside those
   that move data. A failure of any but `open` fails the communicator. */
typedef struct tutti_transport {
    size_t size;      /* of this struct, as the transport was compiled */
    uint32_t version; /* TUTTI_TRANSPORT_VERSION, likewise */
    uint32_t flags;
    const char *name; /* for TUTTI_TRANSPORTS: up to 31 letters, digits, '_' and '-' */

    void *context;
    /* Optional. The library has finished with `context`. */
    void (*release)(void *context);

    /* Collective, for each communicator that needs the transport, a split too. A GPU's primary
       context is current. If it fails on one rank, it fails on all; TUTTI_ERR_UNSUPPORTED then
       leaves the communicator to other transports. `close` follows if *state was set. */
    tutti_status (*open)(void *context, const tutti_services *services, void **state);
    /* Local: it must not need a peer. What has been sent must still arrive. */
    void (*close)(void *state);

    /* Host memory. None of these may wait. A send and its receive are shorter than 2 GiB, and
       equally long but for TUTTI_TRANSPORT_SHORT_SENDS: the library compares the calls first.

       With neither `start` nor `cancel`, a transport touches `data` only during `advance`. With
       either, `data` is never the caller's memory but the library's, which costs a copy. */

    /* Optional. Announces each move in its queue's order, up to 8 ahead. The move keeps its address
       until it ends. */
    tutti_status (*start)(void *state, tutti_move *move);
    /* Works on the oldest move of a queue: TUTTI_IN_PROGRESS, or TUTTI_OK once the bytes have
       arrived or, for a send, may be overwritten. A send may wait for its receive. If the peer has
       gone, it may stay in progress for ever: the library finds that. */
    tutti_status (*advance)(void *state, tutti_move *move);
    /* Optional. Ends a move that was started and has not finished: after a failure, when its peer
       has left, or before `close`. Its queue is not used again. False if `data` may still be
       touched, which `start` without `cancel` implies: it is then never freed. */
    bool (*cancel)(void *state, tutti_move *move);

    /* GPU memory. */

    /* Queues the batch on its stream, which may be capturing a graph. The primary context is
       current, or else the caller's green one. A send and its receive are equally long unless the
       ranks' calls differ. If they do, the work may hang or deliver anything, but must write only
       within each rank's own buffer. All moves of a batch must make progress together. Each
       collective comes with a check, which is an allreduce of a few U64. */
    tutti_status (*submit)(void *state, const tutti_batch *batch);
    /* Optional. Whether `submit` takes this call whole. All ranks must answer alike, so the fields
       that differ between them are 0. Float sums, products and averages may have an order and
       rounding of their own, if all ranks get the same bits; all else must be exactly as in
       docs/arithmetic.md. No float reduction is offered while `deterministic` is on. MINIMUM and
       MAXIMUM of integers come as MIN and MAX, and those of floats are never offered. */
    bool (*takes)(void *state, const tutti_call *call);

    /* Either kind. Both are optional, and any thread may call them, with no CUDA context. */

    /* TUTTI_OK, or a failure that queued work has met. It never waits. */
    tutti_status (*poll)(void *state);
    /* The communicator has failed: make all queued work end. Until then, work that cannot finish
       must keep its stream waiting. At most once; `close` follows. */
    void (*abort)(void *state);

    /* Never called: the library times queued work itself. */
    int64_t (*running)(void *state, int channel, tutti_mark *mark);

    /* Optional, and the same on all ranks. Long messages in host memory are cut into moves of this
       length, or of the library's if that is less. */
    size_t piece_bytes;

    /* Optional, both or neither: tutti_network_register and tutti_network_deregister. Any thread
       may call them, beside the other functions, with the primary context current. A failure goes
       to that caller alone. `close` ends the registrations that are left. */
    tutti_status (*register_memory)(void *state, void *data, size_t bytes, void **handle);
    tutti_status (*deregister_memory)(void *state, void *handle);
} tutti_transport;

#define TUTTI_TRANSPORT_INIT .size = sizeof(tutti_transport), .version = TUTTI_TRANSPORT_VERSION

/* Offers a transport to the communicators that this process creates from now on. Every rank must
   register it. The struct and its name are copied; its code and context must last as long as the
   process. Any thread may call this. */
TUTTI_API tutti_status tutti_transport_register(const tutti_transport *transport);

/* As tutti_comm_create_bootstrap, and offers `transport`, which may be NULL, to this communicator
   and its splits alone. The struct and its name are copied. Its `release` runs once: when creation
   has failed, or when the last of them is destroyed. It does not run if the call is refused
   for a NULL, or for a wrong `size` or `version`. */
TUTTI_API tutti_status tutti_comm_create_with_transport(const tutti_bootstrap *bootstrap,
                                                        const tutti_transport *transport,
                                                        int device, const tutti_config *config,
                                                        tutti_comm **comm);

/* The same for the two sides of a grow: as tutti_comm_grow, and as a new rank's tutti_comm_create.
 */
TUTTI_API tutti_status tutti_comm_grow_with_transport(tutti_comm *parent, const tutti_id *id,
                                                      int size, const tutti_transport *transport,
                                                      const tutti_config *config,
                                                      tutti_comm **comm);
TUTTI_API tutti_status tutti_comm_join_with_transport(const tutti_id *id, int rank, int size,
                                                      const tutti_transport *transport, int device,
                                                      const tutti_config *config,
                                                      tutti_comm **comm);

/* A shared library that is listed in TUTTI_PLUGINS defines this; libtutti does not. Its result is
   registered. */
TUTTI_API const tutti_transport *tutti_plugin(void);

#endif
