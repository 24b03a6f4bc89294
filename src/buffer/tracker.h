/* The pending reads and writes of one allocation. Any thread may use it. */
#ifndef BUFFER_TRACKER_H
#define BUFFER_TRACKER_H

#include "device/sync_point.h"

struct access {
    size_t start, end;
    bool writes;
};

struct tracker {
    pthread_mutex_t lock;
    struct use *uses; /* from old to new */
    size_t count, capacity;
    uint64_t added;
};

#define TRACKER_INIT                                                                               \
    { .lock = PTHREAD_MUTEX_INITIALIZER }

/* The stream's later work runs after the uses that `access` conflicts with. */
tutti_status tracker_await(struct tracker *tracker, struct access access,
                           const struct stream_ref *ref);

/* Notes a use that ends at `point`, and takes a hold of its own on that. */
tutti_status tracker_add(struct tracker *tracker, struct access access, struct sync_point *point);

/* Forgets every use, without waiting. */
void tracker_clear(struct tracker *tracker);

#endif
