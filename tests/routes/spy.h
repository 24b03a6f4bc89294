/* The example transport, wrapped so that a trial can watch it and make it fail. */
#ifndef ROUTES_SPY_H
#define ROUTES_SPY_H

#include <pthread.h>
#include <stdatomic.h>

#include <tutti/transport.h>

#include "support/trial.h"

struct spy {
    /* What the trial asks for. */
    tutti_status open_status, advance_status;
    _Atomic tutti_status poll_status;
    bool stalls, keeps_moves;
    bool stalls_long_moves; /* and fails once a receive is among them */

    /* What the library did. */
    pthread_t thread;
    _Atomic int opens, closes, releases, aborts, starts, finishes, cancels, strays;
    tutti_move *long_moves[64]; /* those that it has stalled */
    int long_move_count;
    tutti_move *envelopes[2]; /* the latest of each direction, which may be kept too */
};

/* A trial has it to itself, since each runs in new processes. */
extern struct spy spy;

/* Named "spy". Its `strays` are the moves that were touched off the thread that called this. */
tutti_transport spy_transport(void);

/* Collective: sets rank->comm to a communicator that is offered `attached`, which may be NULL. */
tutti_status spy_join(struct rank *rank, const tutti_transport *attached, const char *transports);

enum { SPY_FLAGS = NO_COMM | OWN_PROCESSES };

extern const struct trial registry_trials[], adapter_trials[], staging_trials[];

#endif
