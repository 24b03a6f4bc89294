/* Host streams: queues of functions, each run by a thread of its own. */
#ifndef DEVICE_HOST_STREAM_H
#define DEVICE_HOST_STREAM_H

#include <tutti/collectives.h>

#include "base/work_queue.h"

tutti_status host_stream_create(tutti_stream *handle);
/* After the stream's work. */
tutti_status host_stream_destroy(tutti_stream handle);

/* The stream must not be NULL. */
tutti_status host_stream_add(tutti_stream handle, struct work *work);

/* These refuse a handle that is not a live host stream's. NULL is the calling thread. */
tutti_status host_stream_check(tutti_stream handle);
tutti_status host_stream_end(tutti_stream handle, struct work_point *end);
tutti_status host_stream_call(tutti_stream handle, void (*function)(void *), void *argument);
/* The calling thread gives up with TUTTI_ERR_ABORTED once *aborted is set. That may be NULL. */
tutti_status host_stream_await(tutti_stream handle, struct work_point point,
                               const uint64_t *aborted);

/* Waits for the work that is now on all of them. */
tutti_status host_streams_finish(void);

#endif
