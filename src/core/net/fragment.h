/* The insides of the progress engine, which its two files share. */
#ifndef CORE_NET_FRAGMENT_H
#define CORE_NET_FRAGMENT_H

#include "core/net/progress.h"

struct envelope {
    struct label label;
    char payload[192];
};

/* One move of the transport. */
struct fragment {
    tutti_move move;
    struct fragment *next;
    char *data; /* this fragment's part of the message */
    size_t bytes;
    size_t *pending;
    bool is_envelope;
    char *staging; /* host memory of the library's that stands in for `data` */
    struct label label;
    struct envelope envelope;
};

/* The unfinished fragments of one peer, direction and channel, oldest first. */
struct move_queue {
    struct move_queue *next;
    int key;
    struct fragment *first, *unstarted, *last;
    int started;
    bool awaits_envelope;
};

/* One round over all queues. True if a fragment finished. A failure goes to the monitor. */
bool progress_step(struct progress *progress);

#endif
