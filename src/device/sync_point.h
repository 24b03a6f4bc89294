/* Sync points: reference-counted events on any device's streams, which any other stream can wait
   for. */
#ifndef DEVICE_SYNC_POINT_H
#define DEVICE_SYNC_POINT_H

#include "device/shared.h"

/* A stream that has been validated, with its device. A zeroed one, like the host's NULL stream,
   means the calling thread. */
struct stream_ref {
    tutti_device *device;
    tutti_stream stream;
    struct stream_identity identity;
};

/* Refuses a stream that is not `device`'s. */
tutti_status stream_ref_on(tutti_device *device, tutti_stream stream, struct stream_ref *ref);
/* Also takes a host stream and, if `likely` is a GPU, a stream of another open GPU. */
tutti_status stream_ref_find(tutti_device *likely, tutti_stream stream, struct stream_ref *ref);
/* As stream_finish, but it refuses a capture and leaves that intact. */
tutti_status stream_ref_finish(const struct stream_ref *ref, bool wait);

static inline bool stream_ref_is_caller(const struct stream_ref *ref) {
    return !ref->device || (device_is_host(ref->device) && !ref->stream);
}

static inline bool stream_ref_is_same(const struct stream_ref *a, const struct stream_ref *b) {
    return a->device == b->device && a->identity.id == b->identity.id &&
           a->identity.capture == b->identity.capture;
}

/* An event that is recorded once and then shared. It is recycled after its last release. */
struct sync_point {
    struct stream_ref ref; /* whose stream may be gone */
    void *event;
    _Atomic size_t references;
    struct sync_point *next_spare;
};

/* The caller gets one reference. */
tutti_status sync_point_record(const struct stream_ref *ref, struct sync_point **recorded);

static inline struct sync_point *sync_point_retain(struct sync_point *point) {
    atomic_fetch_add_explicit(&point->references, 1, memory_order_relaxed);
    return point;
}

/* NULL is fine. */
void sync_point_release(struct sync_point *point);

/* As event_finish. A sync point in a capture is refused. */
tutti_status sync_point_finish(struct sync_point *point, bool wait);

/* Whether sync_point_await would make the calling thread wait. */
bool sync_point_blocks_caller(const struct sync_point *point, const struct stream_ref *waiter);
/* The waiter's later work runs after the sync point. */
tutti_status sync_point_await(struct sync_point *point, const struct stream_ref *waiter);

void sync_points_free_spare(tutti_device *device);

#endif
