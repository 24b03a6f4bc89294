/* The progress engine: moves messages over a transport of host memory, by polling it.

   A message travels as fragments: an envelope with its label, if it has one, and then its bytes in
   pieces. A short message fits in the envelope. The receiver starts nothing behind an envelope
   until it has read the label, so the transport only ever sees sends and receives of equal length.

   A transport that might not let go of a move after a failure never sees the caller's memory. Those
   pieces pass through staging slots, as GPU memory does, while the queue's others are on the
   wire. */
#ifndef CORE_NET_PROGRESS_H
#define CORE_NET_PROGRESS_H

#include <tutti/transport.h>

#include "control/health/monitor.h"
#include "core/net/label.h"
#include "device/local.h"

/* Counts of the fragments that have not finished. A collective alternates between the first two, so
   that it can wait for one batch while the next moves. */
enum { PENDING_TRANSFERS = 2, PENDING_COUNTS, QUEUE_BUCKETS = 64 };

struct progress {
    const tutti_transport *transport;
    void *state;
    struct monitor *monitor;
    struct device *device;
    struct local *local; /* with staging, if the messages lie in GPU memory */
    pthread_mutex_t
        *lock; /* around the transport's functions, which two progress engines may share */

    tutti_status failure;
    size_t pending[PENDING_COUNTS];
    struct move_queue *queues[QUEUE_BUCKETS];
    uint64_t busy_buckets;
    struct move_queue *spare_queues;
    struct fragment *spare_fragments;
    char *slots; /* set on first use */
    uint32_t busy_slots;
    int64_t crowded_until;
};

/* A second progress engine on the same transport, for queues that the first leaves alone. */
static inline struct progress progress_beside(const struct progress *first) {
    return (struct progress){first->transport, first->state, first->monitor,
                             first->device,    first->local, .lock = first->lock};
}

/* Its memory must be ready, and stay so until *pending has fallen to 0. */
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

size_t progress_staging_bytes(const struct progress *progress);

void progress_close(struct progress *progress);

#endif
