/* The public functions on events. An event is a place for the sync point that was last recorded. */
#include <stdlib.h>

#include "api/device.h"
#include "base/fork.h"
#include "base/handle.h"

struct event {
    tutti_device *device;
    pthread_mutex_t lock;
    struct sync_point *point;
};

static tutti_status check_found(const tutti_event *handle, const struct event *event) {
    if (event)
        return TUTTI_OK;
    if (handle_is_inherited(handle, HANDLE_EVENT))
        return FAIL(TUTTI_ERR_USAGE, "the event " INHERITED);
    return FAIL(TUTTI_ERR_ARGUMENT, "the event is %s",
                handle ? "destroyed, or is not from tutti_event_create" : "NULL");
}

/* Gives a hold on the event's sync point, if it has one. */
static tutti_status point_of(const tutti_event *handle, struct sync_point **point) {
    tutti_status status;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    TRY(check_found(handle, event));
    pthread_mutex_lock(&event->lock);
    *point = event->point ? sync_point_retain(event->point) : NULL;
    pthread_mutex_unlock(&event->lock);
done:
    return status;
}

tutti_status tutti_event_create(tutti_device *device, tutti_event **created) {
    tutti_status status;
    struct event *event = NULL;
    void *handle;
    TRY(api_require(created, "the place for the event"));
    *created = NULL;
    TRY(api_check_device(device));
    if (!(event = malloc(sizeof *event)))
        return NAMED(error_from_errno("allocate an event"));
    *event = (struct event){device, PTHREAD_MUTEX_INITIALIZER, NULL};
    TRY(handle_make(HANDLE_EVENT, event, &handle));
    device_retain(device);
    *created = handle;
done:
    if (status != TUTTI_OK)
        free(event);
    return NAMED(status);
}

tutti_status tutti_event_destroy(tutti_event *handle) {
    tutti_status status;
    if (!handle)
        return TUTTI_OK;
    struct event *event = handle_retire(handle, HANDLE_EVENT);
    TRY(check_found(handle, event));
    sync_point_release(event->point);
    device_release(event->device);
    free(event);
done:
    return NAMED(status);
}

tutti_status tutti_event_record(tutti_event *handle, tutti_stream stream) {
    tutti_status status;
    struct stream_ref ref;
    struct sync_point *point;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    TRY(check_found(handle, event));
    TRY(stream_ref_on(event->device, stream, &ref));
    TRY(sync_point_record(&ref, &point));
    pthread_mutex_lock(&event->lock);
    struct sync_point *old = event->point;
    event->point = point;
    pthread_mutex_unlock(&event->lock);
    sync_point_release(old);
done:
    return NAMED(status);
}

static tutti_status finish(const tutti_event *event, bool wait) {
    struct sync_point *point = NULL;
    tutti_status status = point_of(event, &point);
    if (point)
        status = sync_point_finish(point, wait);
    sync_point_release(point);
    return status;
}

tutti_status tutti_event_synchronize(tutti_event *event) {
    return NAMED(finish(event, true));
}

tutti_status tutti_event_query(tutti_event *event) {
    return NAMED(finish(event, false));
}

tutti_status tutti_stream_wait_event(tutti_device *device, tutti_stream stream,
                                     tutti_event *event) {
    tutti_status status;
    struct stream_ref ref;
    struct sync_point *point = NULL;
    TRY(api_check_stream(device, stream, &ref));
    TRY(point_of(event, &point));
    /* The driver would refuse it too, but would spoil the capture. */
    if (point && ref.identity.capture && ref.identity.capture != point->ref.identity.capture)
        status = FAIL(TUTTI_ERR_USAGE, "a graph capture can wait only for its own events");
    else if (point)
        status = sync_point_await(point, &ref);
done:
    sync_point_release(point);
    return NAMED(status);
}
