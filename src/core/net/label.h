/* A label is a header that goes ahead of a message and describes its call. The receiver compares it
   with its own, and reports a mismatch if they differ. */
#ifndef CORE_NET_LABEL_H
#define CORE_NET_LABEL_H

#include "control/health/monitor.h"
#include "core/call.h"

/* It has no padding, so labels are compared as bytes. */
struct label {
    struct signature signature;
    uint64_t bytes;
    int32_t sender, receiver;
    uint64_t number; /* a collective's, from 1; 0 for a send or receive */
};

/* A rank's end of some bytes that go between two ranks. */
struct message {
    const struct call *call;
    int peer;
    bool sends;
    char *data;
    size_t bytes;
    /* Whether the two ends compare labels first. Once they have, the call implies the lengths of
       all its later messages between them. */
    bool labelled;
};

static inline int message_channel(const struct message *message) {
    return call_is_pairwise(message->call);
}

/* A send or receive of the library's own. No call of the program's has its tag. */
struct call call_of_bytes(bool sends, int peer, void *data, size_t bytes);

/* Of a send or receive. */
struct message message_of_transfer(const struct call *call);

/* `number` is that of the rank's current collective. */
struct label label_of(const struct message *message, int rank, uint64_t number);

/* Says how the receiver's label differs from the sender's. With `may_wait` it also fails the
   communicator, which first asks the other ranks for their calls. */
tutti_status label_mismatch(struct monitor *monitor, const struct label *received,
                            const struct label *expected, bool may_wait);

/* These fail the communicator for a wait in the label's call: the peer has left without doing its
   part, or is late. */
tutti_status label_departure(struct monitor *monitor, const struct label *label, int peer);
tutti_status label_timeout(struct monitor *monitor, const struct label *label, int peer);

/* For a send or receive with oneself that nothing can match. */
tutti_status label_unpaired(int rank, bool sends);

#endif
