/* Opens a device for its first user, and closes it after its last. */
#include "device/shared.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"
#include "device/sync_point.h"

struct made_stream {
    tutti_stream stream;
    struct made_stream *next;
};

static tutti_device *_Atomic devices;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
LOCK_ACROSS_FORK(adding)

/* A fork cannot wait for these, since their holder may wait for a stream. */
static void renew_locks(void) {
    for (tutti_device *device = devices; device; device = device->next) {
        pthread_mutex_init(&device->setting_up, NULL);
        pthread_mutex_init(&device->lists, NULL);
    }
}
ON_FORK(renew_locks)

static tutti_device *find_or_add(int ordinal) {
    pthread_mutex_lock(&adding);
    tutti_device *device = devices;
    while (device && device->ordinal != ordinal)
        device = device->next;
    if (!device && (device = malloc(sizeof *device))) {
        *device = (tutti_device){.ordinal = ordinal,
                                 .next = devices,
                                 .setting_up = PTHREAD_MUTEX_INITIALIZER,
                                 .lists = PTHREAD_MUTEX_INITIALIZER};
        devices = device;
    }
    pthread_mutex_unlock(&adding);
    return device;
}

tutti_device *device_next_alive(const tutti_device *device) {
    tutti_device *next = device ? device->next : devices;
    while (next && next->references == 0)
        next = next->next;
    return next;
}

bool device_is_alive(const tutti_device *device) {
    const tutti_device *alive = device_next_alive(NULL);
    while (alive && alive != device)
        alive = device_next_alive(alive);
    return alive;
}

static void end_own_stream(tutti_device *device, tutti_stream *stream) {
    if (*stream) {
        DEVICE_DO(device, stream_finish, *stream, true);
        DEVICE_DO(device, stream_destroy, *stream);
    }
    *stream = NULL;
}

static void tear_down(tutti_device *device) {
    /* Callers tidy up before they print the error that made them. */
    struct error earlier = error_save();
    if (device->cublas)
        DEVICE_DO(device, cublas_destroy, device->cublas);
    device->cublas = NULL;
    end_own_stream(device, &device->stream);
    end_own_stream(device, &device->upload_stream);
    sync_points_free_spare(device);
    device->base->ops->close(device->base);
    error_restore(&earlier);
}

static tutti_status set_up(tutti_device *device) {
    tutti_status status = device_open_own(device->ordinal, 0, &device->base);
    if (status != TUTTI_OK || device_is_host(device))
        return status;
    TRY(DEVICE_DO(device, stream_create, &device->stream));
    TRY(DEVICE_DO(device, stream_create, &device->upload_stream));
done:
    if (status != TUTTI_OK)
        tear_down(device);
    return status;
}

tutti_status device_open(int ordinal, tutti_device **opened) {
    tutti_device *device = find_or_add(ordinal);
    if (!device)
        return error_from_errno("allocate a device");
    pthread_mutex_lock(&device->setting_up);
    tutti_status status = device->references > 0 ? TUTTI_OK : set_up(device);
    if (status == TUTTI_OK) {
        device->opens++;
        device->references++;
        *opened = device;
    }
    pthread_mutex_unlock(&device->setting_up);
    return status;
}

void device_release(tutti_device *device) {
    for (size_t references = device->references; references > 1;)
        if (atomic_compare_exchange_weak(&device->references, &references, references - 1))
            return;
    pthread_mutex_lock(&device->setting_up);
    if (--device->references == 0)
        tear_down(device);
    pthread_mutex_unlock(&device->setting_up);
}

/* One close too many must not drop the reference that a stream or an allocation has. */
void device_close(tutti_device *device) {
    pthread_mutex_lock(&device->setting_up);
    bool was_open = device->opens > 0;
    device->opens -= was_open;
    pthread_mutex_unlock(&device->setting_up);
    if (was_open)
        device_release(device);
}

tutti_status device_cublas(tutti_device *device, void **handle) {
    if (!device->base->ops->work->cublas_create)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s has no cuBLAS", device->base->name);
    pthread_mutex_lock(&device->setting_up);
    tutti_status status = device->cublas
                              ? TUTTI_OK
                              : DEVICE_DO(device, cublas_create, device->stream, &device->cublas);
    *handle = device->cublas;
    pthread_mutex_unlock(&device->setting_up);
    return status;
}

static void list_stream(tutti_device *device, struct made_stream *made) {
    pthread_mutex_lock(&device->lists);
    made->next = device->made_streams;
    device->made_streams = made;
    pthread_mutex_unlock(&device->lists);
}

static struct made_stream *unlist_stream(tutti_device *device, tutti_stream stream) {
    pthread_mutex_lock(&device->lists);
    struct made_stream **link = &device->made_streams;
    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    struct made_stream *made = *link;
    if (made)
        *link = made->next;
    pthread_mutex_unlock(&device->lists);
    return made;
}

tutti_status device_stream_create(tutti_device *device, tutti_stream *stream) {
    struct made_stream *made = malloc(sizeof *made);
    if (!made)
        return error_from_errno("allocate a stream");
    tutti_status status = DEVICE_DO(device, stream_create, &made->stream);
    if (status != TUTTI_OK) {
        free(made);
        return status;
    }
    *stream = made->stream;
    device_retain(device);
    list_stream(device, made);
    return TUTTI_OK;
}

/* A stream whose device has failed still goes. */
tutti_status device_stream_destroy(tutti_device *device, tutti_stream stream) {
    struct made_stream *made = unlist_stream(device, stream);
    if (!made)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "the stream %p is destroyed, or is not from tutti_stream_create on %s", stream,
                    device->base->name);
    struct stream_ref ref;
    tutti_status status = stream_ref_on(device, stream, &ref);
    if (status == TUTTI_OK)
        status = stream_ref_finish(&ref, true);
    if (status != TUTTI_OK && !tutti_status_is_fatal(status)) {
        list_stream(device, made);
        return status;
    }
    tutti_status destroyed = DEVICE_DO(device, stream_destroy, stream);
    free(made);
    device_release(device);
    return status != TUTTI_OK ? status : destroyed;
}
