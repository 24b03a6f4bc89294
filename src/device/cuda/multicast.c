/* Multicast objects: support, creation, sharing and release. */
#include "device/cuda/multicast.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include <tutti/comm.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/settings.h"

static tutti_status count_gpus(int *count) {
    if (driver_load() != TUTTI_OK)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "multicast needs GPUs, but %s", tutti_last_error());
    if (!cu.has_multicast)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "the CUDA driver has no multicast functions; update it");
    return CU(DeviceGetCount, count);
}

tutti_status tutti_multicast_query(int device) {
    tutti_status status;
    CUdevice handle;
    int count, supported;
    if (device == TUTTI_HOST)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "multicast is for GPUs, and not for host memory");
    TRY(count_gpus(&count));
    if (device < 0 || device >= count)
        return FAIL(TUTTI_ERR_NO_DEVICE, "device %d does not exist: CUDA sees %d GPU(s)", device,
                    count);
    TRY(CU(DeviceGet, &handle, device));
    TRY(CU(DeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, handle));
    if (!supported)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "GPU %d does not support multicast, which needs Hopper or later GPUs behind "
                    "NVSwitch",
                    device);
done:
    return status;
}

static tutti_status check_any_gpu(void) {
    int count;
    tutti_status status = count_gpus(&count);
    if (status != TUTTI_OK)
        return status;
    if (count == 0)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "multicast needs GPUs, but none is visible");
    do
        status = tutti_multicast_query(--count);
    while (count > 0 && status == TUTTI_ERR_UNSUPPORTED);
    return status;
}

tutti_status multicast_check_object(const tutti_multicast *object, const char *function) {
    if (object)
        return TUTTI_OK;
    tutti_status status = check_any_gpu();
    return status != TUTTI_OK ? status : FAIL(TUTTI_ERR_ARGUMENT, "%s: object is NULL", function);
}

tutti_status multicast_check_result(CUresult result, const char *function, const char *rule) {
    tutti_status status = driver_check(result, function);
    switch (result) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_DEVICE:
        return FAIL(TUTTI_ERR_ARGUMENT, "%s; %s", tutti_last_error(), rule);
    case CUDA_ERROR_OUT_OF_MEMORY:
        return FAIL(status, "%s; the switch's multicast slots may be used up", tutti_last_error());
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_ILLEGAL_STATE:
    case CUDA_ERROR_NOT_PERMITTED:
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s; check that the fabric manager is running",
                    tutti_last_error());
    default: return status;
    }
}

static const char TEAM_RULE[] = "an object cannot have more devices than the switch connects";

static CUmulticastObjectProp properties_of(int devices, size_t bytes) {
    return (CUmulticastObjectProp){.numDevices = (unsigned)devices,
                                   .size = bytes,
                                   .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
}

tutti_status tutti_multicast_granularity(int devices, size_t bytes, size_t *minimum,
                                         size_t *recommended) {
    tutti_status status;
    CUmulticastObjectProp properties = properties_of(devices, bytes > 0 ? bytes : 2 * MIB);
    TRY(check_any_gpu());
    if (devices < 1)
        return FAIL(TUTTI_ERR_ARGUMENT, "a multicast object cannot have %d devices", devices);
    if (minimum)
        TRY(MULTICAST_CU(TEAM_RULE, MulticastGetGranularity, minimum, &properties,
                         CU_MULTICAST_GRANULARITY_MINIMUM));
    if (recommended)
        TRY(MULTICAST_CU(TEAM_RULE, MulticastGetGranularity, recommended, &properties,
                         CU_MULTICAST_GRANULARITY_RECOMMENDED));
done:
    return status;
}

static struct multicast_limit default_limit(void) {
    struct settings settings;
    settings_load(NULL, &settings);
    return (struct multicast_limit){.timeout_ms = settings.timeout_ms};
}

/* All of an object but the driver's handle. */
static tutti_status new_object(int devices, size_t bytes, const struct multicast_limit *limit,
                               tutti_multicast **object) {
    size_t minimum, recommended;
    if (object)
        *object = NULL;
    tutti_status status = tutti_multicast_granularity(devices, bytes, &minimum, &recommended);
    if (status != TUTTI_OK)
        return status;
    if (!object)
        return FAIL(TUTTI_ERR_ARGUMENT, "the pointer for the multicast object is NULL");
    if (bytes == 0 || bytes % minimum != 0)
        return FAIL(TUTTI_ERR_LENGTH,
                    "a multicast object cannot have %zu bytes: it takes a positive multiple of %zu",
                    bytes, minimum);
    *object = malloc(sizeof **object);
    if (!*object)
        return error_from_errno("allocate a multicast object");
    **object = (tutti_multicast){.bytes = bytes,
                                 .minimum = minimum,
                                 .recommended = recommended,
                                 .devices = devices,
                                 .descriptor = -1,
                                 .limit = limit ? *limit : default_limit(),
                                 .references = 1,
                                 .mapping_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .bindings_lock = PTHREAD_MUTEX_INITIALIZER};
    return TUTTI_OK;
}

static tutti_status keep_if_ok(tutti_multicast **object, tutti_status status) {
    if (status != TUTTI_OK) {
        tutti_multicast_release(*object);
        *object = NULL;
    }
    return status;
}

static tutti_status create_handle(tutti_multicast *object,
                                  const struct multicast_request *request) {
    CUmulticastObjectProp properties = properties_of(object->devices, object->bytes);
    CUmemGenericAllocationHandle handle;
    tutti_status status = MULTICAST_CU(TEAM_RULE, MulticastCreate, &handle, &properties);
    if (status == TUTTI_OK)
        object->handle = handle;
    return status;
}

tutti_status multicast_create(int devices, size_t bytes, const struct multicast_limit *limit,
                              tutti_multicast **object) {
    const struct multicast_request request = {create_handle, .what = "create a multicast object"};
    tutti_status status = new_object(devices, bytes, limit, object);
    return status == TUTTI_OK ? keep_if_ok(object, multicast_run(*object, request)) : status;
}

tutti_status tutti_multicast_create(int devices, size_t bytes, tutti_multicast **object) {
    return multicast_create(devices, bytes, NULL, object);
}

static tutti_status import_handle(tutti_multicast *object,
                                  const struct multicast_request *request) {
    CUmemGenericAllocationHandle handle;
    tutti_status status = MULTICAST_CU(
        "the descriptor must come from tutti_multicast_export", MemImportFromShareableHandle,
        &handle, (void *)(intptr_t)object->descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (status == TUTTI_OK)
        object->handle = handle;
    close(object->descriptor);
    object->descriptor = -1;
    return status;
}

tutti_status multicast_import(int descriptor, int devices, size_t bytes,
                              const struct multicast_limit *limit, tutti_multicast **object) {
    const struct multicast_request request = {import_handle, .what = "import a multicast object"};
    tutti_status status = new_object(devices, bytes, limit, object);
    if (status != TUTTI_OK)
        return status;
    if (((*object)->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) >= 0)
        return keep_if_ok(object, multicast_run(*object, request));
    return keep_if_ok(
        object, errno == EBADF ? FAIL(TUTTI_ERR_ARGUMENT, "descriptor %d is not open", descriptor)
                               : error_from_errno("copy a descriptor"));
}

tutti_status tutti_multicast_import(int descriptor, int devices, size_t bytes,
                                    tutti_multicast **object) {
    return multicast_import(descriptor, devices, bytes, NULL, object);
}

tutti_status tutti_multicast_export(tutti_multicast *object, int *descriptor) {
    tutti_status status;
    if (descriptor)
        *descriptor = -1;
    TRY(multicast_check_object(object, __func__));
    if (!descriptor)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: descriptor is NULL", __func__);
    TRY(CU(MemExportToShareableHandle, descriptor, object->handle,
           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
done:
    return status;
}

static tutti_status add_device(tutti_multicast *object, const struct multicast_request *request) {
    CUdevice handle;
    tutti_status status = CU(DeviceGet, &handle, request->device);
    if (status != TUTTI_OK)
        return status;
    return MULTICAST_CU("a GPU joins only once, and only while the object lacks a device",
                        MulticastAddDevice, object->handle, handle);
}

tutti_status tutti_multicast_add_device(tutti_multicast *object, int device) {
    tutti_status status;
    TRY(multicast_check_object(object, __func__));
    TRY(tutti_multicast_query(device));
    TRY(multicast_run(object,
                      (struct multicast_request){add_device, "add a GPU to a multicast object",
                                                 .device = device}));
done:
    return status;
}

tutti_multicast *tutti_multicast_retain(tutti_multicast *object) {
    if (object)
        atomic_fetch_add(&object->references, 1);
    return object;
}

static tutti_status free_object(tutti_multicast *object, const struct multicast_request *request) {
    while (object->bindings) {
        struct multicast_binding *binding = object->bindings;
        object->bindings = binding->next;
        cu.MulticastUnbind(object->handle, binding->handle, binding->offset, binding->bytes);
        free(binding);
    }
    if (object->address) {
        cu.MemUnmap(object->address, object->bytes);
        cu.MemAddressFree(object->address, object->bytes);
    }
    if (object->handle)
        cu.MemRelease(object->handle);
    if (object->descriptor >= 0)
        close(object->descriptor);
    free(object);
    return TUTTI_OK;
}

void tutti_multicast_release(tutti_multicast *object) {
    if (object && atomic_fetch_sub(&object->references, 1) == 1)
        multicast_run_last(
            object, (struct multicast_request){free_object, .what = "release a multicast object"});
}
