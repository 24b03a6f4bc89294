/* Finds the mismatches that no label shows. Ranks whose calls differ may have no message in common.
   Then one waits for a peer that has gone on, or that waits for another, or both only send. So the
   control thread compares what it hears of the peers' collectives with this rank's call log. */
#ifndef CORE_NET_PEER_CALLS_H
#define CORE_NET_PEER_CALLS_H

#include "core/net/label.h"

/* A rank's collective. With the number 0, it is none. */
struct peer_call {
    uint64_t number, hash;
    int rank;
};

/* From another node's snapshots, which are read only when they change. */
struct node_calls {
    uint64_t version;
    struct peer_call awaited, latest; /* the first of the earliest wait for a message */
};

/* `nodes` has an entry for each node, and starts as zeroes. */
void peer_calls_compare(struct monitor *monitor, struct node_calls *nodes);

/* For a wait in the label's collective, which needs every rank, whichever this one waits for. */
tutti_status peer_calls_check_departures(struct monitor *monitor, const struct label *label);

#endif
