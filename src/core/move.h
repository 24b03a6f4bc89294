/* The verb "move". It is read by C and by the kernels. */
#ifndef CORE_MOVE_H
#define CORE_MOVE_H

#include <stddef.h>

struct rank_range {
    int first, count;
};

#define RANGE_HOLDS(range, rank) ((unsigned)((rank) - (range).first) < (unsigned)(range).count)

/* Each sender's `bytes` at `send` reach each receiver at recv + sender * recv_stride. */
struct move {
    const char *send;
    char *recv;
    size_t bytes;
    size_t recv_stride;
    struct rank_range senders, receivers;
};

#ifndef __cplusplus
struct call;
struct move move_of(const struct call *call, int ranks);
#endif

#endif
