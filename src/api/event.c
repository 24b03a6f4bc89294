/* The public functions on events. An event is a place for the marker that was last recorded. */
#include <stdlib.h>

#include "api/device.h"
#include "base/fork.h"
#include "base/handle.h"

struct event {
    tutti_device *device;
    pthread_mutex_t lock;
    struct marker *marker;
};

static tutti_status check_found(const tutti_event *handle, const struct event *event) {
    if (event)
        return TUTTI_OK;
    if (handle_is_inherited(handle, HANDLE_EVENT))
        return FAIL(TUTTI_ERR_USAGE, "the event " INHERITED);
    return FAIL(TUTTI_ERR_ARGUMENT, "the event is %s",
                handle ? "destroyed, or is not from tutti_event_create" : "NULL");
}

/* Gives a hold on the event's marker, if it has one. */
static tutti_status marker_of(const tutti_event *handle, struct marker **marker) {
    tutti_status status;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    TRY(check_found(handle, event));
    pthread_mutex_lock(&event->lock);
    *marker = event->marker ? marker_hold(event->marker) : NULL;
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
    device_hold(device);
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
    marker_let_go(event->marker);
    device_let_go(event->device);
    free(event);
done:
    return NAMED(status);
}

tutti_status tutti_event_record(tutti_event *handle, tutti_stream stream) {
    tutti_status status;
    struct site site;
    struct marker *marker;
    struct event *event = handle_find(handle, HANDLE_EVENT);
    TRY(check_found(handle, event));
    TRY(site_on(event->device, stream, &site));
    TRY(marker_record(&site, &marker));
    pthread_mutex_lock(&event->lock);
    struct marker *old = event->marker;
    event->marker = marker;
    pthread_mutex_unlock(&event->lock);
    marker_let_go(old);
done:
    return NAMED(status);
}

static tutti_status finish(const tutti_event *event, bool wait) {
    struct marker *marker = NULL;
    tutti_status status = marker_of(event, &marker);
    if (marker)
        status = marker_finish(marker, wait);
    marker_let_go(marker);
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
    struct site site;
    struct marker *marker = NULL;
    TRY(api_check_stream(device, stream, &site));
    TRY(marker_of(event, &marker));
    /* The driver would refuse it too, but would spoil the capture. */
    if (marker && site.identity.capture && site.identity.capture != marker->site.identity.capture)
        status = FAIL(TUTTI_ERR_USAGE, "a graph capture can wait only for its own events");
    else if (marker)
        status = marker_await(marker, &site);
done:
    marker_let_go(marker);
    return NAMED(status);
}
