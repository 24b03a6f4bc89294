/* One end of a link between nodes, which never waits: frames queue on their way out, and gather on
   their way in. */
#ifndef CONTROL_NET_LINK_H
#define CONTROL_NET_LINK_H

#include <stdbool.h>

#include "control/net/address.h"
#include "control/net/frame.h"

struct backlog {
    unsigned char *data;
    size_t start, end, capacity;
};

struct link {
    int socket;
    int ending; /* 0 while it is open; then an errno, which is EPIPE for an orderly end */
    struct backlog in, out;
    char address[INET6_ADDRSTRLEN]; /* of the other end */
    /* The relay's. The node is -1 at first. The last two are of FRAME_RELEASE, in and out. */
    int node;
    bool has_spoken, has_released, was_released;
};

/* The socket stays the caller's. With -1, the link has ended from the start. */
void link_init(struct link *link, int socket);
void link_free(struct link *link);

/* For all holders of the socket, and for the other node. */
void link_end(struct link *link, int reason);

/* Sends what it can at once. A link that cannot take the frame ends. */
void link_send(struct link *link, struct frame frame, const void *body);

/* Moves what the socket allows, in both directions. */
void link_pump(struct link *link);

/* The next frame that has come whole, whose body lasts until the next link_pump. */
bool link_take(struct link *link, int nodes, struct frame *frame, const unsigned char **body);

static inline size_t backlog_bytes(const struct backlog *backlog) {
    return backlog->end - backlog->start;
}

#endif
