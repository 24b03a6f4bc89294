/* The example transport, wrapped so that a test can watch it and make it fail. */
#ifndef ROUTES_SPY_H
#define ROUTES_SPY_H

#include <pthread.h>
#include <stdatomic.h>

#include <tutti/transport.h>

#include "support/test.h"

struct spy {
    /* What the test asks for. */
    tutti_status open_status, advance_status;
    _Atomic tutti_status poll_status;
    bool stalls, keeps_moves;
    bool stalls_long_moves; /* and fails once a receive is among them */

    /* What the library did. */
    pthread_t thread;
    _Atomic int opens, closes, releases, aborts, starts, finishes, cancels, on_other_threads;
    tutti_move *long_moves[64]; /* those that it has stalled */
    int long_move_count;
    tutti_move *envelopes[2]; /* the latest of each direction, which may be kept too */
    tutti_move *kept[64];     /* those that it refused to cancel, which the library must not free */
};

/* A test has it to itself, since each runs in new processes. */
extern struct spy spy;

/* Named "spy". Its `on_other_threads` are the moves that were touched off the thread that called
 * this. */
tutti_transport spy_transport(void);

/* Collective: sets rank->comm to a communicator that is offered `attached`, which may be NULL. */
tutti_status spy_join(struct rank *rank, const tutti_transport *attached, const char *transports);

enum { SPY_FLAGS = NO_COMM | OWN_PROCESSES };

extern const struct test registry_tests[], adapter_tests[], staging_tests[];

#endif
