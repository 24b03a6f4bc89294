/* The progress engine: moves messages over a transport of host memory, by polling it.

   A message travels as fragments: an envelope with its label and its first bytes, if it has a
   label, and then the rest in pieces. The receiver starts nothing behind an envelope until it has
   read the label, so the two ends cut the rest alike. Envelopes have one length, unless the
   transport has TUTTI_TRANSPORT_SHORT_SENDS.

   A transport that might not let go of a move after a failure never sees the caller's memory. Those
   pieces pass through staging memory, as GPU memory does, while the queue's others are on the wire.

   Each thread that moves messages has an engine of its own. No two use one queue at once. */
#ifndef CORE_NET_PROGRESS_H
#define CORE_NET_PROGRESS_H

#include <tutti/transport.h>

#include "base/yield.h"
#include "control/health/monitor.h"
#include "core/net/label.h"
#include "core/net/loopback.h"
#include "core/net/proxy.h"
#include "device/local.h"

/* What carries a queue's moves. */
struct path {
    const tutti_transport *transport;
    void *state;
};

/* What a communicator's progress engines share. */
struct port {
    /* The second is for sends and receives within the node, and may be the first. */
    struct path network, node;
    struct monitor *monitor;
    struct device *device;
    struct local *local; /* with staging, if the messages lie in GPU memory */
    struct proxy *proxy; /* if set, its kernels make the copies, and its thread runs all engines */
    struct yield_history yields;

    pthread_mutex_t lock; /* around the transport's functions, and over the rest */
    struct move_queue *spare_queues;
    struct fragment *spare_fragments;
    char *spare_buffers[16]; /* as long as an envelope may be */
    size_t spare_buffer_count;
    char *slots; /* set on first use */
    uint32_t busy_slots;
    struct loopback loopback;
    struct path self;
};

/* Counts of the fragments that have not finished. A collective alternates between the first two, so
   that it can wait for one batch while the next moves. */
enum { PENDING_TRANSFERS = 2, PENDING_COUNTS, QUEUE_BUCKETS = 64 };

/* It starts with only its port set, and holds nothing while it has no messages. */
struct progress {
    struct port *port;
    bool is_on_stream; /* so its caller may go on to make other calls */
    bool has_new_messages;
    bool awaits_network; /* after the last step */
    tutti_status failure;
    size_t pending[PENDING_COUNTS];
    struct move_queue *queues[QUEUE_BUCKETS];
    uint64_t busy_buckets;
};

/* Its memory must be ready, and stay so until *pending has fallen to 0. A labelled message without
   a `label` is a request's header, which its receiver compares for itself. */
tutti_status progress_post(struct progress *progress, const struct message *message,
                           const struct label *label, size_t *pending);

/* Does what can be done without waiting. True if work remains. */
bool progress_poll(struct progress *progress);

/* After a step that moved nothing: spins or yields and gives 0, or gives how long to sleep. */
int64_t progress_pause(struct progress *progress, int64_t idle_since, int64_t now);

/* These keep all messages moving while they wait. */
tutti_status progress_wait(struct progress *progress, int counter);
tutti_status progress_wait_stream(struct progress *progress, tutti_stream stream);

/* Drops all messages, after a failure. */
void progress_cancel(struct progress *progress);
/* Drops one peer's, and leaves the pending counts as they are. */
void progress_cancel_peer(struct progress *progress, int peer);

/* Once no engine has a message. */
void port_close(struct port *port);

#endif
