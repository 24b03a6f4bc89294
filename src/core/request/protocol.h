/* How two ranks match their requests' transfers.

   Each direction between them is a connection that carries messages: a header, and then the payload
   unless it fits in the header. A rank reads a connection only while it expects something there. A
   send that arrives before its receive is kept, so that it holds up nothing behind it.

   A short send is eager: its data follows at once. A long one only announces itself, and its data
   follows the receiver's reply. So does a short one while the receiver has too many eager ones to
   keep, which it says in every header. Every reply is one that the sender asked for: a message that
   nobody reads could reach a later MPI communicator.

   One thread at a time is in these functions. */
#ifndef CORE_REQUEST_PROTOCOL_H
#define CORE_REQUEST_PROTOCOL_H

#include "base/work_queue.h"
#include "core/net/fragment.h"
#include "core/request/request.h"

/* No label starts with one of these, so a rank that uses tutti_recv finds a mismatch. */
enum message_kind {
    MESSAGE_EAGER = 0x100,
    MESSAGE_EAGER_ASKING, /* for a credit, once it has been received */
    MESSAGE_ANNOUNCE,
    MESSAGE_DATA,
    /* The replies. */
    MESSAGE_CREDIT,
    MESSAGE_ACCEPT,
    MESSAGE_DECLINE,
    MESSAGE_KIND_END
};

/* As long as an envelope, since a public transport's send and receive must be equally long. */
struct header {
    uint32_t kind;
    tutti_type type;
    uint64_t count, tag;
    uint64_t received; /* the cost of all eager sends that this header's sender has received */
    char payload[sizeof(struct envelope) - 4 * sizeof(uint64_t)];
};

/* This rank's end of a connection. */
struct io {
    enum { IO_IDLE, IO_IN_HEADER, IO_IN_PAYLOAD } phase;
    struct transfer *transfer; /* whose payload moves */
    bool has_moved;            /* since the last check for timeouts */
    int64_t idle_since;
    struct header header;
    /* The bytes that are moving. */
    struct call call;
    size_t fragments, fragments_seen;
};

TAILQ_HEAD(transfers, transfer);

enum queue {
    SENDS_READY,       /* for the connection */
    SENDS_ANNOUNCED,   /* and not yet accepted */
    RECEIVES_POSTED,   /* and not yet matched */
    RECEIVES_ACCEPTED, /* in the order in which their data will come */
    ARRIVALS,          /* the peer's sends that have met no receive */
    REPLIES,           /* arrivals that are owed one */
    PEER_QUEUES
};

struct peer {
    int rank;
    struct peer *next_active;
    bool is_active;
    bool is_drained;      /* its connection is read even if nothing is expected */
    bool is_dropped;      /* its connections are out of use */
    uint64_t messages[2]; /* that have moved whole: from it, then to it */
    struct transfers queues[PEER_QUEUES];
    struct io in, out;
    /* The cost of eager sends: to it, of those the ones that it has received, and from it. */
    uint64_t sent, credited, received;
    bool awaits_credit;
};

struct requests {
    struct work work; /* first, so that the work finds the rest */
    tutti_comm *comm;
    pid_t process;
    bool runs_on_caller;
    const struct route *direct; /* or else the progress engine moves the bytes */
    struct progress progress;

    tutti_request *_Atomic newest; /* those that the thread has not seen yet */
    _Atomic uint32_t is_asleep;
    _Atomic bool must_close;
    /* Over `thread`; or, if the requests run on their callers, over all of this. */
    pthread_mutex_t lock;
    struct work_queue *thread; /* NULL while no request is under way */

    TAILQ_HEAD(, tutti_request) under_way;
    struct transfers from_any; /* receives from any source that are not yet matched */
    uint64_t posted;
    int next_source; /* where the next of those looks first, so that no sender starves */
    int traced;
    int64_t checked_at, closing_since;
    struct peer *active;
    struct peer *peers[]; /* by rank, made on first use */
};

/* protocol.c. A failure here is the communicator's. */

/* Makes the peer active too. NULL after a failure. */
struct peer *peer_activate(struct requests *requests, int rank);
void peer_post(struct requests *requests, struct peer *peer, struct transfer *transfer);
/* Does what can be done without waiting. True if anything moved. */
bool peer_step(struct requests *requests, struct peer *peer);
bool peer_is_idle(const struct requests *requests, const struct peer *peer);
/* Whether a receive with that tag would be matched at once. */
bool peer_has_sent(const struct requests *requests, const struct peer *peer, uint64_t tag);
/* Ends its unmatched receives, and declines its announced sends. */
void peer_stop_receiving(struct requests *requests, struct peer *peer);
/* Ends all its transfers with `status` and this thread's last error. */
void peer_drop(struct requests *requests, struct peer *peer, tutti_status status);
void peer_free(struct peer *peer);

/* Gives TUTTI_ERR_PEER_LOST, and the words for a peer that has left. */
tutti_status peer_explain_loss(const struct requests *requests, const struct transfer *transfer);

/* The first with that tag, or NULL. */
struct transfer *transfers_find(const struct transfers *transfers, uint64_t tag);

/* any_source.c. While such a receive waits, every connection is read. */
void any_source_post(struct requests *requests, struct transfer *receive);
/* Takes the first one with that tag for `source`, unless `rival`, which may be NULL, is older. */
struct transfer *any_source_take(struct requests *requests, int source, uint64_t tag,
                                 const struct transfer *rival);
/* Ends them all with `status` and this thread's last error. */
void any_source_end(struct requests *requests, tutti_status status);

/* transfer.c. The end of a request's last transfer is the request's. */
void transfer_begin(struct requests *requests, struct transfer *transfer);
void transfer_end(struct requests *requests, struct transfer *transfer, tutti_status status);

/* io.c. One run of bytes at a time moves on each end of a connection. */
void io_start(struct requests *requests, struct io *end, bool sends, int peer, void *data,
              size_t bytes);
/* Whether they have all moved. */
bool io_advance(struct requests *requests, struct io *end, bool *moved);

/* timeouts.c. Looks for requests that have waited too long, and for peers that have left. */
void requests_check(struct requests *requests, int64_t now);

#endif
