/* How the holders of an id find each other on one node. The first to come is the node's leader. It
   listens on an abstract Unix socket, which leaves no file behind. Those who can reach that socket,
   and prove the secret, are the node. */
#ifndef CONTROL_BOOT_LOCAL_RENDEZVOUS_H
#define CONTROL_BOOT_LOCAL_RENDEZVOUS_H

#include "control/boot/id.h"
#include "control/boot/layout.h"
#include "control/sock/listener.h"

/* Never change this struct: it is how different versions recognise each other. */
struct hello {
    char version[16];
    int32_t rank, size;
};

struct local_rendezvous {
    struct hello own;
    struct key key;
    int64_t timeout_ms;
    struct interrupt interrupt;
    int leader; /* its rank, or NO_RANK */
    /* The leader's, in the order of arrival and itself first. Others have one, to the leader. */
    int count;
    int32_t ranks[TUTTI_MAX_NODE_RANKS];
    struct conn conns[TUTTI_MAX_NODE_RANKS];
    struct listener listener;
    int arrived, expected; /* ranks that did not fit the job count too */
    struct error error;    /* which all who come are told */
};

/* Becomes the leader, or connects to it. local_rendezvous_close follows, whatever this returns. */
tutti_status local_rendezvous_open(struct local_rendezvous *local, const struct job_id *id,
                                   int rank, int size, int64_t timeout_ms,
                                   struct interrupt interrupt);
void local_rendezvous_close(struct local_rendezvous *local);

static inline bool local_rendezvous_leads(const struct local_rendezvous *local) {
    return local->leader == local->own.rank;
}

/* The end of a wait that starts now. The leader sees who is missing, so the others wait longer. */
struct deadline local_rendezvous_deadline(const struct local_rendezvous *local);

/* Any other rank's: proves the secret, and waits until it is admitted. */
tutti_status local_rendezvous_join(struct local_rendezvous *local);
/* The leader's: admits ranks for `span`, and then those in the midst of a handshake if it
   `finishes`. True once all of the job's ranks have come. A failure is left in `error`. */
bool local_rendezvous_admit(struct local_rendezvous *local, int64_t span, bool finishes);
/* Keeps the first failure, and tells the others. Gives that one. */
tutti_status local_rendezvous_fail(struct local_rendezvous *local, tutti_status status);

/* The leader sends its layout and a descriptor, which the others receive. */
tutti_status local_rendezvous_share(struct local_rendezvous *local, struct layout *layout,
                                    int *descriptor);
/* After that, the others send their `status`, and the leader gives the first failure. */
tutti_status local_rendezvous_finish(struct local_rendezvous *local, tutti_status status);

/* Fails unless the two belong in one job. */
tutti_status hello_compare(const struct hello *other, const struct hello *own);
tutti_status refuse_duplicate_rank(int rank);

#endif
