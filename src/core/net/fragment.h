/* The insides of the progress engine, which its files share. */
#ifndef CORE_NET_FRAGMENT_H
#define CORE_NET_FRAGMENT_H

#include "core/net/progress.h"

/* One that is sent short may have a longer payload. */
struct envelope {
    struct label label;
    char payload[192];
};

enum fragment_kind {
    FRAGMENT_PIECE,
    FRAGMENT_ENVELOPE,
    FRAGMENT_HEADER /* of a request, whose receive may meet an envelope */
};

/* One move of the transport. */
struct fragment {
    tutti_move move;
    struct fragment *next;
    const struct path *path;
    char *data; /* this fragment's part of the message */
    size_t bytes;
    size_t *pending;
    enum fragment_kind kind;
    char *staging; /* host memory of the library's that stands in for `data` */
    struct label label;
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
