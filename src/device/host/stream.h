/* Host streams: queues of functions, each run by a thread of its own. */
#ifndef DEVICE_HOST_STREAM_H
#define DEVICE_HOST_STREAM_H

#include <tutti/collectives.h>

/* The end of a stream's first `tasks` tasks. It is a plain value, which stays valid after the
   stream has gone. A zeroed one has been reached. */
struct host_point {
    struct host_stream *stream;
    uint64_t tasks;
};

tutti_status host_stream_create(tutti_stream *handle);
/* After the stream's work. */
tutti_status host_stream_destroy(tutti_stream handle);

/* These refuse a handle that is not a live host stream's. NULL is the calling thread. */
tutti_status host_stream_check(tutti_stream handle);
tutti_status host_stream_end(tutti_stream handle, struct host_point *end);
tutti_status host_stream_call(tutti_stream handle, void (*function)(void *), void *argument);
/* The calling thread gives up with TUTTI_ERR_ABORTED once *aborted is set. That may be NULL. */
tutti_status host_stream_await(tutti_stream handle, struct host_point point,
                               const uint64_t *aborted);

bool host_point_is_reached(struct host_point point);

/* Waits for the work that is now on all of them. */
tutti_status host_streams_finish(void);

#endif
