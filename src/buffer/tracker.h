/* The pending reads and writes of one allocation. Any thread may use it. */
#ifndef BUFFER_TRACKER_H
#define BUFFER_TRACKER_H

#include <sys/queue.h>

#include "device/sync_point.h"

struct access {
    size_t start, end;
    bool writes;
};

struct tracker {
    pthread_mutex_t lock;
    LIST_HEAD(, stream_uses) streams; /* the most recently used comes first */
    size_t count, count_to_poll_at;   /* of uses */
};

#define TRACKER_INIT                                                                               \
    { .lock = PTHREAD_MUTEX_INITIALIZER }

/* The stream's later work runs after the uses that `access` conflicts with. */
tutti_status tracker_await(struct tracker *tracker, struct access access,
                           const struct stream_ref *ref);

/* A use takes its number after its work is queued, and before its sync point is recorded. So the
   point comes after all of the stream's uses with lower numbers, whichever threads made them. */
uint64_t tracker_next_number(void);

/* Notes a use that ends at `point`, and retains that. */
tutti_status tracker_add(struct tracker *tracker, struct access access, uint64_t number,
                         struct sync_point *point);

/* Forgets every use, without waiting. */
void tracker_clear(struct tracker *tracker);

#endif
