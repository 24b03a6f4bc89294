/* The public functions on devices and streams. */
#include "api/device.h"

#include <string.h>

#include "base/numbers.h"

tutti_status api_check_device(const tutti_device *device) {
    if (device_is_alive(device))
        return TUTTI_OK;
    return FAIL(TUTTI_ERR_ARGUMENT, "the device is %s",
                device ? "closed, or is not from tutti_device_open" : "NULL");
}

tutti_status api_check_stream(tutti_device *device, tutti_stream stream, struct stream_ref *ref) {
    tutti_status status = api_check_device(device);
    return status == TUTTI_OK ? stream_ref_on(device, stream, ref) : status;
}

static tutti_status query(int ordinal, tutti_device_info *info) {
    *info = (tutti_device_info)TUTTI_DEVICE_INFO_INIT;
    if (ordinal < TUTTI_HOST)
        return FAIL(TUTTI_ERR_ARGUMENT, "device %d is neither TUTTI_HOST nor a CUDA ordinal",
                    ordinal);
    return ordinal == TUTTI_HOST ? host_device_query(info) : cuda_device_query(ordinal, info);
}

tutti_status tutti_device_count(int *count) {
    tutti_status status;
    TRY(api_require(count, "count"));
    *count = 0;
    TRY(cuda_device_count(count));
done:
    return NAMED(status);
}

tutti_status tutti_device_current(int *ordinal) {
    tutti_status status = api_require(ordinal, "ordinal");
    return NAMED(status == TUTTI_OK ? cuda_device_current(ordinal) : status);
}

bool tutti_device_is_available(int ordinal) {
    tutti_device_info info;
    return query(ordinal, &info) == TUTTI_OK;
}

tutti_status tutti_device_query(int ordinal, tutti_device_info *info) {
    tutti_status status;
    tutti_device_info found;
    TRY(api_require(info, "info"));
    if (info->size < SIZE_THROUGH(tutti_device_info, total_bytes))
        return NAMED(FAIL(TUTTI_ERR_ARGUMENT, "info.size is %zu; start from TUTTI_DEVICE_INFO_INIT",
                          info->size));
    TRY(query(ordinal, &found));
    found.size = info->size;
    memcpy(info, &found, min_size(info->size, sizeof found));
done:
    return NAMED(status);
}

tutti_status tutti_device_link(int ordinal, int peer, tutti_link *link) {
    tutti_status status;
    TRY(api_require(link, "link"));
    if (ordinal < 0 || peer < 0)
        TRY(FAIL(TUTTI_ERR_ARGUMENT, "device %d is not a CUDA ordinal",
                 ordinal < 0 ? ordinal : peer));
    TRY(cuda_device_link(ordinal, peer, link));
done:
    return NAMED(status);
}

const char *tutti_link_name(tutti_link link) {
    static const char *const names[] = {"the same GPU", "NVLink", "a PCIe switch", "a host bridge",
                                        "host memory"};
    return (unsigned)link < COUNT_OF(names) ? names[link] : "an unknown link";
}

tutti_status tutti_device_open(int ordinal, tutti_device **device) {
    tutti_status status;
    tutti_device_info info;
    TRY(api_require(device, "the place for the device"));
    *device = NULL;
    TRY(query(ordinal, &info));
    TRY(device_open(ordinal, device));
done:
    return NAMED(status);
}

void tutti_device_close(tutti_device *device) {
    if (device_is_alive(device))
        device_close(device);
}

int tutti_device_ordinal(const tutti_device *device) {
    return device_is_alive(device) ? device->ordinal : TUTTI_HOST;
}

tutti_status tutti_device_memory(tutti_device *device, size_t *free_bytes, size_t *total_bytes) {
    tutti_status status;
    size_t unwanted[2];
    TRY(api_check_device(device));
    TRY(DEVICE_DO(device, memory_info, free_bytes ? free_bytes : &unwanted[0],
                  total_bytes ? total_bytes : &unwanted[1]));
done:
    return NAMED(status);
}

tutti_status tutti_device_enable_peer_access(tutti_device *device, tutti_device *peer) {
    tutti_status status;
    TRY(api_check_device(device));
    TRY(api_check_device(peer));
    if (device_is_host(device) != device_is_host(peer))
        status = FAIL(TUTTI_ERR_UNSUPPORTED, "peer access is between two GPUs");
    else if (device != peer)
        status = cuda_enable_peer_access(device->base, peer->base);
done:
    return NAMED(status);
}

tutti_stream tutti_device_stream(const tutti_device *device) {
    return device_is_alive(device) ? device->stream : NULL;
}

tutti_stream tutti_device_upload_stream(const tutti_device *device) {
    return device_is_alive(device) ? device->upload_stream : NULL;
}

tutti_status tutti_device_synchronize(tutti_device *device) {
    tutti_status status;
    TRY(api_check_device(device));
    TRY(device->base->ops->work->synchronize(device->base));
done:
    return NAMED(status);
}

tutti_status tutti_device_cublas(tutti_device *device, void **handle) {
    tutti_status status;
    TRY(api_require(handle, "the place for the handle"));
    *handle = NULL;
    TRY(api_check_device(device));
    TRY(device_cublas(device, handle));
done:
    return NAMED(status);
}

tutti_status tutti_stream_create(tutti_device *device, tutti_stream *stream) {
    tutti_status status;
    TRY(api_require(stream, "the place for the stream"));
    *stream = NULL;
    TRY(api_check_device(device));
    TRY(device_stream_create(device, stream));
done:
    return NAMED(status);
}

tutti_status tutti_stream_destroy(tutti_device *device, tutti_stream stream) {
    tutti_status status;
    if (!stream)
        return TUTTI_OK;
    TRY(api_check_device(device));
    TRY(device_stream_destroy(device, stream));
done:
    return NAMED(status);
}

static tutti_status finish(tutti_device *device, tutti_stream stream, bool wait) {
    struct stream_ref ref;
    tutti_status status = api_check_stream(device, stream, &ref);
    return status == TUTTI_OK ? stream_ref_finish(&ref, wait) : status;
}

tutti_status tutti_stream_synchronize(tutti_device *device, tutti_stream stream) {
    return NAMED(finish(device, stream, true));
}

tutti_status tutti_stream_query(tutti_device *device, tutti_stream stream) {
    return NAMED(finish(device, stream, false));
}

tutti_status tutti_stream_call(tutti_device *device, tutti_stream stream,
                               void (*function)(void *argument), void *argument) {
    tutti_status status;
    struct stream_ref ref;
    if (!function)
        return NAMED(FAIL(TUTTI_ERR_ARGUMENT, "the function is NULL"));
    TRY(api_check_stream(device, stream, &ref));
    TRY(DEVICE_DO(device, stream_call, stream, function, argument));
done:
    return NAMED(status);
}
