/* The library's own memory for moves: buffers for envelopes and headers, and slots for
   pieces. Whoever takes or gives back any holds the port's lock. */
#ifndef CORE_NET_STAGING_H
#define CORE_NET_STAGING_H

#include "base/numbers.h"
#include "core/net/fragment.h"

#define LONGEST_ENVELOPE (60 * KIB)

static inline bool port_is_on_gpu(const struct port *port) {
    return port->local->staging != NULL;
}

static inline bool path_sends_short(const struct path *path) {
    return path->transport->flags & TUTTI_TRANSPORT_SHORT_SENDS;
}

/* Such a transport may use a move's memory between its functions, and so after a failure too. */
static inline bool path_keeps_pointers(const struct path *path) {
    return path->transport->start || path->transport->cancel;
}

/* Whether the transport gets only the library's own memory. */
static inline bool path_is_staged(const struct port *port, const struct path *path) {
    return port_is_on_gpu(port) || path_keeps_pointers(path);
}

/* Of the longest. */
static inline size_t path_envelope_bytes(const struct path *path) {
    return path_sends_short(path) ? LONGEST_ENVELOPE : sizeof(struct envelope);
}

/* Of all the slots. */
size_t staging_bytes(const struct port *port);

bool staging_is_slot(const struct port *port, const void *address);
bool staging_is_needed(const struct port *port, const struct fragment *fragment);
/* Whether the fragment would take a slot, and there is none. */
bool staging_is_short(const struct port *port, const struct fragment *fragment);
/* Sets the fragment's `staging`. */
tutti_status staging_take(struct port *port, struct fragment *fragment);
void staging_give_back(struct port *port, struct fragment *fragment);
/* For a move that the transport may still touch, whose memory must never be freed. */
void staging_abandon(struct port *port, const struct fragment *fragment);
void staging_close(struct port *port);

#endif
