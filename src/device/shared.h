/* The process's one handle of each device, with its own streams and those made from it. */
#ifndef DEVICE_SHARED_H
#define DEVICE_SHARED_H

#include <pthread.h>
#include <stdatomic.h>

#include "device/device.h"

/* Never freed, so that a closed one is recognised. */
struct tutti_device {
    int ordinal;
    tutti_device *next;
    /* One for each open, and for each stream, event, sync point and allocation. The rest of the
       struct is valid while this is not 0. */
    _Atomic size_t references;
    struct device *base;
    tutti_stream stream, upload_stream;

    pthread_mutex_t setting_up; /* guards the next two, and the first and last reference */
    size_t opens;
    void *cublas;

    pthread_mutex_t lists; /* never held across a call of the driver */
    struct made_stream *made_streams;
    struct sync_point *spare_points;
};

#define DEVICE_DO(device, op, ...) ((device)->base->ops->work->op((device)->base, __VA_ARGS__))

static inline bool device_is_host(const tutti_device *device) {
    return device->ordinal == TUTTI_HOST;
}

tutti_status device_open(int ordinal, tutti_device **opened);
void device_close(tutti_device *device);
/* Of any pointer. */
bool device_is_alive(const tutti_device *device);
/* The first device for NULL, and NULL after the last. */
tutti_device *device_next_alive(const tutti_device *device);

static inline void device_retain(tutti_device *device) {
    atomic_fetch_add_explicit(&device->references, 1, memory_order_relaxed);
}

void device_release(tutti_device *device);

tutti_status device_cublas(tutti_device *device, void **handle);
tutti_status device_stream_create(tutti_device *device, tutti_stream *stream);
tutti_status device_stream_destroy(tutti_device *device, tutti_stream stream);

#endif
