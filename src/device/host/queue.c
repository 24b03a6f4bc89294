/* Keeps each of a host communicator's queues in order across streams. */
#include "device/host/queue.h"

#include <stdlib.h>

#include "base/error.h"

static struct host_device *host_of(struct device *device) {
    return (struct host_device *)device;
}

tutti_status host_stream_join(struct device *device, tutti_stream waiter, tutti_stream awaited) {
    struct work_point end;
    tutti_status status = host_stream_end(awaited, &end);
    return status == TUTTI_OK ? host_stream_await(waiter, end, device->aborted) : status;
}

tutti_status host_queue_begin(struct device *device, tutti_stream stream,
                              const struct queue_set *queues) {
    struct host_device *host = host_of(device);
    tutti_status status;
    if (!stream && !host->ends)
        return TUTTI_OK;
    TRY(host_stream_check(stream));
    if (!host->ends && !(host->ends = calloc(QUEUE_KINDS, sizeof *host->ends)))
        return error_from_errno("queue a call on a host stream");
    FOR_EACH_QUEUE(kind, peer, queues) {
        TRY(host_stream_await(stream, host->ends[kind][peer], device->aborted));
    }
    /* A call that failed has finished too, but nothing may follow it. */
    if (__atomic_load_n(device->aborted, __ATOMIC_ACQUIRE))
        return TUTTI_ERR_ABORTED;
done:
    return status;
}

tutti_status host_queue_end(struct device *device, tutti_stream stream,
                            const struct queue_set *queues) {
    struct work_point end;
    if (!stream)
        return TUTTI_OK;
    /* The work is already queued, so an error is fatal. */
    if (host_stream_end(stream, &end) != TUTTI_OK)
        return TUTTI_ERR_SYSTEM;
    pthread_mutex_lock(&host_of(device)->lock);
    FOR_EACH_QUEUE(kind, peer, queues) {
        rank_set_add(&host_of(device)->used.peers[kind], peer);
        host_of(device)->ends[kind][peer] = end;
    }
    pthread_mutex_unlock(&host_of(device)->lock);
    return TUTTI_OK;
}

tutti_status host_queue_poll(struct device *device) {
    struct host_device *host = host_of(device);
    bool finished = true;
    pthread_mutex_lock(&host->lock);
    FOR_EACH_QUEUE(kind, peer, &host->used) {
        finished = finished && work_point_is_reached(host->ends[kind][peer]);
    }
    pthread_mutex_unlock(&host->lock);
    return finished ? TUTTI_OK : TUTTI_IN_PROGRESS;
}
