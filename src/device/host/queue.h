/* The host as a communicator's device: what keeps its queues in order across streams. */
#ifndef DEVICE_HOST_QUEUE_H
#define DEVICE_HOST_QUEUE_H

#include <pthread.h>

#include "device/device.h"
#include "device/host/stream.h"

struct host_device {
    struct device base;
    /* The rank's thread alone writes these, under the lock, since any thread may poll. */
    pthread_mutex_t lock;
    struct queue_set used;
    struct work_point (*ends)[TUTTI_MAX_NODE_RANKS]; /* by kind; NULL until a stream is used */
};

/* Parts of its device_ops. The NULL stream is the calling thread, which then waits. */
tutti_status host_stream_join(struct device *, tutti_stream waiter, tutti_stream awaited);
tutti_status host_queue_begin(struct device *, tutti_stream, const struct queue_set *);
tutti_status host_queue_end(struct device *, tutti_stream, const struct queue_set *);
tutti_status host_queue_poll(struct device *);

#endif
