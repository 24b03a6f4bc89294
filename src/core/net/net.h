/* The route between nodes: a public transport, which reaches every rank, and the calls composed on
   it. */
#ifndef CORE_NET_NET_H
#define CORE_NET_NET_H

#include "control/oob/oob.h"
#include "core/net/check.h"
#include "core/net/peer_calls.h"
#include "core/net/progress.h"
#include "core/route.h"

/* Scratch is this many areas. */
enum { AREAS = 4, PIECE_UNIT = 64 };

/* What a GPU transport has yet to be given. */
struct batch {
    tutti_call *calls;
    tutti_move *moves;
    const tutti_call **call_list;
    const tutti_move **move_list;
    size_t call_count, move_count, call_capacity, move_capacity;
    size_t bytes;
};

struct net {
    tutti_services services; /* first, so that the services find the rest */
    const tutti_transport *transport;
    void *state;
    const struct layout *layout;
    const struct settings *settings;
    struct device *device;
    struct monitor *monitor;
    struct routes *routes;
    bool is_queued; /* on streams, by a GPU transport or the proxy; or else the caller polls */
    bool is_hierarchical;     /* every node has a direct route */
    bool aborted;             /* the transport has been told of the failure */
    _Atomic size_t max_bytes; /* of any batch or collective so far */
    int64_t next_timeout_check[TUTTI_CHANNELS];
    struct local *local;
    size_t area_bytes;

    /* During `open`. Its interrupt tells of an abort before the monitor can. */
    struct oob *_Atomic oob;
    struct error failed_vote;

    struct port port;
    pthread_mutex_t poll_lock; /* over `poll` and `abort` */
    struct error polled;
    tutti_nccl_config nccl;
    pthread_mutex_t registrations_lock;
    struct net_registration *registrations;

    /* Only a queued route has these. */
    struct check check;
    int64_t failed_at; /* when the control thread first saw the failure */
    /* In a capture no kernel runs, but a first connection still waits for the peer. */
    _Atomic uint64_t captured_submits; /* odd during one */
    _Atomic uint64_t submitted_hash;
    _Atomic int submitted_peer; /* -1 for a collective */
    struct observation captured_submit;

    /* During a submission, unless it has only transfers of host memory. After a failure the steps
     * of compose.h do nothing. */
    uint64_t number; /* of the current collective */
    bool had_local_phase;
    tutti_stream stream;
    tutti_stream side; /* if set, the moves run there, beside the local work */
    tutti_status status;
    int parity; /* which of the first two pending counts a collective posts to */
    bool stream_is_busy;
    struct progress progress;
    struct batch batch;
    size_t lead; /* that a rank may have gained since the last call that all waited for */

    struct node_calls node_calls[]; /* the control thread's */
};

static inline bool net_moves_gpu_memory(const struct net *net) {
    return net->transport->flags & TUTTI_TRANSPORT_GPU;
}

struct net_setup {
    const tutti_transport *transport;
    const struct services *services;
    struct oob *oob;
    struct monitor *monitor;
    struct routes *routes;
    bool is_hierarchical;
};

/* Collective, all or none. */
tutti_status net_open(const struct net_setup *setup, struct net **opened);
/* Before the monitor closes. */
void net_stop(struct net *net);
void net_close(struct net *net);

/* Passes the transport's failure to the monitor. */
void net_poll(struct net *net);
/* Only gives that failure, and so never waits. */
tutti_status net_peek(struct net *net);
/* The control thread's poll. It also times the calls, and passes the monitor's failure to the
   transport. */
void net_tick(void *argument);

/* On the host, several threads may submit at once, for different queues. */
tutti_status net_submit(struct net *net, const struct call *calls, size_t count,
                        tutti_stream stream);

/* registration.c. Any thread may call these. The second refuses a handle that is not this route's,
   and `net` may be NULL for it. */
tutti_status net_register(struct net *net, void *data, size_t bytes, void **handle);
tutti_status net_deregister(struct net *net, void *handle);
/* Once the transport has closed. */
void net_forget_registrations(struct net *net);

size_t net_staging_bytes(const struct net *net);

const char *net_algorithm(const struct net *net, const struct call *call);

#endif
