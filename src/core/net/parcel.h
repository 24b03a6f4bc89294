/* The insides of the courier, which its two files share. */
#ifndef CORE_NET_PARCEL_H
#define CORE_NET_PARCEL_H

#include "core/net/courier.h"

struct envelope {
    struct label label;
    char payload[192];
};

/* One move of the transport. */
struct parcel {
    tutti_move move;
    struct parcel *next;
    char *data; /* this parcel's part of the message */
    size_t bytes;
    size_t *tally;
    bool is_envelope;
    char *stage; /* host memory of the library's that stands in for `data` */
    struct label label;
    struct envelope envelope;
};

/* The unfinished parcels of one peer, direction and channel, oldest first. */
struct line {
    struct line *next;
    int key;
    struct parcel *first, *unstarted, *last;
    int started;
    bool awaits_envelope;
};

/* One round over all lines. True if a parcel finished. A failure goes to the monitor. */
bool courier_step(struct courier *courier);

#endif
