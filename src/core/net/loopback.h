/* Carries a rank's moves to itself, whose two ends may be on different threads. */
#ifndef CORE_NET_LOOPBACK_H
#define CORE_NET_LOOPBACK_H

#include <tutti/transport.h>

/* Copies of the sends that have not been received. It starts as zeroes. */
struct loopback {
    struct sent_move *oldest, *newest;
    size_t bytes;
};

/* As a transport's `advance`. */
tutti_status loopback_advance(struct loopback *loopback, tutti_move *move);
void loopback_clear(struct loopback *loopback);

#endif
