/* Finds a stream's device, records sync points, and makes one device wait for another. */
#include "device/sync_point.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/handle.h"

tutti_status stream_ref_on(tutti_device *device, tutti_stream stream, struct stream_ref *ref) {
    *ref = (struct stream_ref){.device = device, .stream = stream};
    return DEVICE_DO(device, stream_identify, stream, &ref->identity);
}

tutti_status stream_ref_find(tutti_device *likely, tutti_stream stream, struct stream_ref *ref) {
    bool on_host = device_is_host(likely) || handle_is(stream, HANDLE_HOST_STREAM);
    if (on_host == device_is_host(likely)) {
        tutti_status status = stream_ref_on(likely, stream, ref);
        if (status != TUTTI_ERR_ARGUMENT || on_host)
            return status;
    }
    for (tutti_device *other = device_next_alive(NULL); other; other = device_next_alive(other))
        if (other != likely && device_is_host(other) == on_host &&
            stream_ref_on(other, stream, ref) == TUTTI_OK)
            return TUTTI_OK;
    return FAIL(TUTTI_ERR_ARGUMENT, "the stream %p is destroyed, or belongs to no open device",
                stream);
}

tutti_status stream_ref_finish(const struct stream_ref *ref, bool wait) {
    if (ref->identity.capture)
        return FAIL(TUTTI_ERR_USAGE, "the stream is capturing a graph");
    return DEVICE_DO(ref->device, stream_finish, ref->stream, wait);
}

static tutti_status take_point(tutti_device *device, struct sync_point **taken) {
    pthread_mutex_lock(&device->lists);
    struct sync_point *point = device->spare_points;
    if (point)
        device->spare_points = point->next_spare;
    pthread_mutex_unlock(&device->lists);
    if (!point) {
        if (!(point = malloc(sizeof *point)))
            return error_from_errno("allocate an event");
        tutti_status status = DEVICE_DO(device, event_create, false, &point->event);
        if (status != TUTTI_OK) {
            free(point);
            return status;
        }
    }
    *taken = point;
    return TUTTI_OK;
}

tutti_status sync_point_record(const struct stream_ref *ref, struct sync_point **recorded) {
    struct sync_point *point;
    tutti_status status = take_point(ref->device, &point);
    if (status != TUTTI_OK)
        return status;
    point->ref = *ref;
    atomic_init(&point->references, 1);
    device_retain(ref->device);
    status = DEVICE_DO(ref->device, event_record, point->event, ref->stream);
    if (status == TUTTI_OK)
        *recorded = point;
    else
        sync_point_release(point);
    return status;
}

void sync_point_release(struct sync_point *point) {
    if (!point || --point->references > 0)
        return;
    tutti_device *device = point->ref.device;
    pthread_mutex_lock(&device->lists);
    point->next_spare = device->spare_points;
    device->spare_points = point;
    pthread_mutex_unlock(&device->lists);
    device_release(device);
}

void sync_points_free_spare(tutti_device *device) {
    while (device->spare_points) {
        struct sync_point *point = device->spare_points;
        device->spare_points = point->next_spare;
        DEVICE_DO(device, event_destroy, point->event);
        free(point);
    }
}

static tutti_status refuse_capture(void) {
    return FAIL(TUTTI_ERR_USAGE, "the event was recorded in a graph capture");
}

tutti_status sync_point_finish(struct sync_point *point, bool wait) {
    if (point->ref.identity.capture)
        return refuse_capture();
    return DEVICE_DO(point->ref.device, event_finish, point->event, wait);
}

/* A GPU's stream could wait for the host only inside a host function, and that would stop the
   driver's one thread for all such functions. */
bool sync_point_blocks_caller(const struct sync_point *point, const struct stream_ref *waiter) {
    return stream_ref_is_caller(waiter) ||
           (device_is_host(point->ref.device) && !device_is_host(waiter->device));
}

static void finish_and_release(void *point) {
    sync_point_finish(point, true);
    sync_point_release(point);
}

tutti_status sync_point_await(struct sync_point *point, const struct stream_ref *waiter) {
    if (sync_point_blocks_caller(point, waiter))
        return sync_point_finish(point, true);
    if (device_is_host(waiter->device) == device_is_host(point->ref.device))
        return DEVICE_DO(waiter->device, stream_await, waiter->stream, point->event);
    if (point->ref.identity.capture)
        return refuse_capture();
    tutti_status status = DEVICE_DO(waiter->device, stream_call, waiter->stream, finish_and_release,
                                    sync_point_retain(point));
    if (status != TUTTI_OK)
        sync_point_release(point);
    return status;
}
