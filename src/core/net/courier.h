/* Carries messages over a transport that moves host memory.

   A message travels as parcels: an envelope with its label, if it has one, and then its bytes in
   pieces. A short message fits in the envelope. The receiver starts nothing behind an envelope
   until it has read the label, so the transport only ever sees sends and receives of equal length.

   A transport that might not let go of a move after a failure never sees the caller's memory. Those
   pieces pass through staging slots, as GPU memory does, while the line's others are on the wire.
 */
#ifndef CORE_NET_COURIER_H
#define CORE_NET_COURIER_H

#include <tutti/transport.h>

#include "control/health/monitor.h"
#include "core/net/label.h"
#include "device/local.h"

/* Each message is counted in a tally until it has finished. A collective alternates between the
   first two. */
enum { TALLY_TRANSFERS = 2, TALLIES, LINE_BUCKETS = 64 };

struct courier {
    const tutti_transport *transport;
    void *state;
    struct monitor *monitor;
    struct device *device;
    struct local *local;   /* with staging, if the messages lie in GPU memory */
    pthread_mutex_t *lock; /* around the transport's functions, which two couriers may share */

    tutti_status failure;
    size_t tallies[TALLIES];
    struct line *lines[LINE_BUCKETS];
    uint64_t busy_buckets;
    struct line *spare_lines;
    struct parcel *spare_parcels;
    char *slots; /* set on first use */
    uint32_t busy_slots;
    int64_t crowded_until;
};

/* A second courier on the same transport, for lines that the first leaves alone. */
static inline struct courier courier_beside(const struct courier *first) {
    return (struct courier){first->transport, first->state, first->monitor,
                            first->device,    first->local, .lock = first->lock};
}

/* Its memory must be ready, and stay so until its tally is empty. */
tutti_status courier_post(struct courier *courier, const struct message *message,
                          const struct label *label, size_t *tally);

/* Does what can be done without waiting. True if work remains. */
bool courier_pump(struct courier *courier);

/* After a step that moved nothing: spins or yields and gives 0, or gives how long to sleep. */
int64_t courier_pause(struct courier *courier, int64_t idle_since, int64_t now);

/* These keep all messages moving while they wait. */
tutti_status courier_await(struct courier *courier, int tally);
tutti_status courier_await_stream(struct courier *courier, tutti_stream stream);

/* Drops all messages, after a failure. */
void courier_cancel(struct courier *courier);
/* Drops one peer's, and leaves their tallies as they are. */
void courier_cancel_peer(struct courier *courier, int peer);

size_t courier_staging_bytes(const struct courier *courier);

void courier_close(struct courier *courier);

#endif
