/* How the holders of an id find each other.

   The first to come on a node is its leader. It listens on an abstract Unix socket, which leaves no
   file behind. Those who can reach that socket, and prove the secret, are the node. If ranks are
   still missing, the leaders connect to the one on the node where the id was made, its home. The
   connections then carry allgathers, until the ranks have links of their own. */
#ifndef CONTROL_BOOT_RENDEZVOUS_H
#define CONTROL_BOOT_RENDEZVOUS_H

#include "base/settings.h"
#include "control/boot/id.h"
#include "control/boot/layout.h"
#include "control/sock/dialer.h"
#include "control/sock/listener.h"

/* Each rank sends one, and a leader passes it on. Never change this struct: it is how different
   versions recognise each other. */
struct hello {
    char version[16];
    int32_t rank, size;
};

struct rendezvous {
    /* These are set first, and all else is zeroed. */
    struct hello own; /* but for its version */
    const struct job_id *id;
    const struct settings *settings;
    struct interrupt interrupt;

    int leader;         /* its rank, or NO_RANK */
    struct conn up;     /* to the leader, or from there to the home */
    struct error error; /* the first, which all are told */
    /* A leader's. */
    struct listener local, remote;
    struct conn *down; /* to the node's other ranks, and at home to the other leaders */
    int count, local_size;
    int *via;              /* by rank: 1 + its index in `down`, or 0 */
    int arrived, expected; /* ranks; those that do not fit the job count too */
    /* Until it listens at home, or has connected to it. */
    struct dialer dialer;
    struct error obstacle;
    bool is_away;
    int64_t retry_at;
};

/* Becomes the node's leader, or connects to it. rendezvous_close follows, whatever this returns. */
tutti_status rendezvous_open(struct rendezvous *self);
void rendezvous_close(struct rendezvous *self);

/* Waits for all ranks. If `only_local`, the node's have opened it, and others do not matter. */
tutti_status rendezvous_run(struct rendezvous *self, bool only_local);
/* Keeps the first failure, and tells the others. Gives that one. */
tutti_status rendezvous_fail(struct rendezvous *self, tutti_status status);

/* After it has run. The first is a tutti_bootstrap's allgather. The second gives the node's other
   ranks a copy of the leader's descriptor. */
tutti_status rendezvous_allgather(void *context, const void *mine, void *all, size_t bytes,
                                  int64_t timeout_ms);
tutti_status rendezvous_share_fd(struct rendezvous *self, int *descriptor);

/* home.c. A leader's next step towards the home, which never waits but for a name's look-up. */
void rendezvous_reach_home(struct rendezvous *self, int64_t waited);
/* These name the ranks that have not come here. */
tutti_status rendezvous_time_out(struct rendezvous *self);
void rendezvous_warn(struct rendezvous *self, int64_t waited);

#endif
