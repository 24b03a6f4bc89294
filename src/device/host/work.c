/* The caller's streams, events and memory on the host. An event is a work_point. */
#include "device/work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/host/stream.h"

enum { ALIGNMENT = 256 }; /* as on a GPU */

static size_t bytes_of_pages(int name) {
    return (size_t)sysconf(name) * (size_t)sysconf(_SC_PAGESIZE);
}

/* Unlike the count of free pages, this includes the caches that the kernel would give up. */
static size_t available_bytes(void) {
    static const char key[] = "MemAvailable:";
    size_t bytes = bytes_of_pages(_SC_AVPHYS_PAGES);
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return bytes;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
    fclose(file);
    return bytes;
}

tutti_status host_device_query(tutti_device_info *info) {
    snprintf(info->name, sizeof info->name, "host memory");
    info->total_bytes = bytes_of_pages(_SC_PHYS_PAGES);
    return TUTTI_OK;
}

static tutti_status memory_info(struct device *device, size_t *free_bytes, size_t *total_bytes) {
    *total_bytes = bytes_of_pages(_SC_PHYS_PAGES);
    *free_bytes = min_size(available_bytes(), *total_bytes);
    return TUTTI_OK;
}

static tutti_status synchronize(struct device *device) {
    return host_streams_finish();
}

static tutti_status stream_identify(struct device *device, tutti_stream stream,
                                    struct stream_identity *identity) {
    *identity = (struct stream_identity){.id = (uintptr_t)stream};
    return host_stream_check(stream);
}

static tutti_status stream_create(struct device *device, tutti_stream *stream) {
    return host_stream_create(stream);
}

static tutti_status stream_destroy(struct device *device, tutti_stream stream) {
    return host_stream_destroy(stream);
}

static tutti_status stream_call(struct device *device, tutti_stream stream,
                                void (*function)(void *), void *argument) {
    return host_stream_call(stream, function, argument);
}

static tutti_status stream_await(struct device *device, tutti_stream stream, void *event) {
    return host_stream_await(stream, *(struct work_point *)event, NULL);
}

static tutti_status event_create(struct device *device, bool timed, void **event) {
    *event = calloc(1, sizeof(struct work_point));
    return *event ? TUTTI_OK : error_from_errno("allocate an event");
}

static tutti_status event_destroy(struct device *device, void *event) {
    free(event);
    return TUTTI_OK;
}

static tutti_status event_record(struct device *device, void *event, tutti_stream stream) {
    return host_stream_end(stream, event);
}

static tutti_status event_finish(struct device *device, void *event, bool wait) {
    if (wait)
        return stream_await(device, NULL, event);
    return work_point_is_reached(*(struct work_point *)event) ? TUTTI_OK : TUTTI_IN_PROGRESS;
}

static tutti_status stream_finish(struct device *device, tutti_stream stream, bool wait) {
    struct work_point end;
    tutti_status status = host_stream_end(stream, &end);
    return status == TUTTI_OK ? event_finish(device, &end, wait) : status;
}

/* The C library's heap is the pool. */
static tutti_status allocate(struct device *device, enum memory_kind kind, size_t bytes,
                             tutti_stream stream, void **address) {
    if (posix_memalign(address, ALIGNMENT, bytes) != 0)
        return FAIL(TUTTI_ERR_NO_MEMORY, "there is not enough host memory for %zu bytes", bytes);
    return TUTTI_OK;
}

static tutti_status free_now(struct device *device, enum memory_kind kind, void *address) {
    free(address);
    return TUTTI_OK;
}

static tutti_status free_async(struct device *device, void *address, tutti_stream stream) {
    return host_stream_call(stream, free, address);
}

static tutti_status copy_now(struct device *device, const struct copy_request *request) {
    memcpy(request->to, request->from, request->bytes);
    return TUTTI_OK;
}

static void run_copy(void *request) {
    copy_now(NULL, request);
    free(request);
}

static tutti_status copy(struct device *device, const struct copy_request *request,
                         tutti_stream stream) {
    if (!stream)
        return copy_now(device, request);
    struct copy_request *queued = malloc(sizeof *queued);
    if (!queued)
        return error_from_errno("queue a copy");
    *queued = *request;
    tutti_status status = host_stream_call(stream, run_copy, queued);
    if (status != TUTTI_OK)
        free(queued);
    return status;
}

const struct work_ops host_work_ops = {
    .memory_info = memory_info,
    .synchronize = synchronize,
    .stream_identify = stream_identify,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_finish = stream_finish,
    .stream_call = stream_call,
    .stream_await = stream_await,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_finish = event_finish,
    .allocate = allocate,
    .free = free_now,
    .free_async = free_async,
    .copy = copy,
    .copy_now = copy_now,
};
