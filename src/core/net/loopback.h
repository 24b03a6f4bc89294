/* Carries a rank's moves to itself, whose two ends may be on different threads. */
#ifndef CORE_NET_LOOPBACK_H
#define CORE_NET_LOOPBACK_H

#include <tutti/transport.h>

/* Copies of the sends that have not been received. It starts as zeroes. */
struct loopback {
    struct sent_move *oldest, *newest;
    size_t bytes;
};

/* Its state is a struct loopback. */
extern const tutti_transport loopback_transport;

void loopback_clear(struct loopback *loopback);

#endif
