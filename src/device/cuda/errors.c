/* Turns the driver's errors into a status, and a sentence that says what to do. */
#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/driver.h"

#define NEEDS_CODE "; build Tutti with this GPU's architecture in -Dgpu_archs"
#define OWN_STREAM "; a stream must belong to the primary context of the communicator's GPU"
#define MPS_IS_DOWN "; check that the MPS daemon runs as this user, and CUDA_MPS_PIPE_DIRECTORY"
#define MPS_IS_FULL "; run fewer ranks on this GPU, or lower CUDA_DEVICE_MAX_CONNECTIONS"
#define WRONG_LIBRARY "; libcuda.so.1 must be the one that came with the kernel's NVIDIA module"

/* The caller's mistakes leave the driver as it was, so their statuses are not fatal. */
static const struct error_info {
    CUresult result;
    tutti_status status;
    const char *advice;
    bool may_be_old_driver; /* a driver older than the toolkit also returns it */
} error_infos[] = {
    {CUDA_ERROR_OUT_OF_MEMORY, TUTTI_ERR_NO_MEMORY, .advice = ""},
    {CUDA_ERROR_NOT_SUPPORTED, TUTTI_ERR_UNSUPPORTED, .advice = ""},
    {CUDA_ERROR_NO_BINARY_FOR_GPU, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE,
     .may_be_old_driver = true},
    {CUDA_ERROR_INVALID_IMAGE, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE,
     .may_be_old_driver = true},
    {CUDA_ERROR_INVALID_PTX, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE,
     .may_be_old_driver = true},
    {CUDA_ERROR_UNSUPPORTED_PTX_VERSION, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE,
     .may_be_old_driver = true},
    {CUDA_ERROR_JIT_COMPILER_NOT_FOUND, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE},
    {CUDA_ERROR_JIT_COMPILATION_DISABLED, TUTTI_ERR_UNSUPPORTED, .advice = NEEDS_CODE},
    {CUDA_ERROR_INVALID_HANDLE, TUTTI_ERR_ARGUMENT, .advice = OWN_STREAM},
    {CUDA_ERROR_INVALID_CONTEXT, TUTTI_ERR_ARGUMENT, .advice = OWN_STREAM},
    {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, TUTTI_ERR_USAGE, .advice = ""},
    {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, TUTTI_ERR_USAGE, .advice = ""},
    {CUDA_ERROR_STREAM_CAPTURE_MERGE, TUTTI_ERR_USAGE, .advice = ""},
    {CUDA_ERROR_STREAM_CAPTURE_ISOLATION, TUTTI_ERR_USAGE, .advice = ""},
    {CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, TUTTI_ERR_USAGE, .advice = ""},
    {CUDA_ERROR_DEVICE_UNAVAILABLE, TUTTI_ERR_NO_DEVICE,
     .advice = "; in the compute mode EXCLUSIVE_PROCESS, processes share a GPU only under MPS"},
    {CUDA_ERROR_NOT_INITIALIZED, TUTTI_ERR_BACKEND,
     .advice = "; a process cannot use CUDA if its parent did so before the fork"},
    {CUDA_ERROR_CONTEXT_IS_DESTROYED, TUTTI_ERR_BACKEND,
     .advice = "; destroy communicators and devices before cudaDeviceReset"},
    {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, TUTTI_ERR_BACKEND, .advice = WRONG_LIBRARY},
    {CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, TUTTI_ERR_BACKEND, .advice = WRONG_LIBRARY},
    {CUDA_ERROR_MPS_CONNECTION_FAILED, TUTTI_ERR_BACKEND, .advice = MPS_IS_DOWN},
    {CUDA_ERROR_MPS_MAX_CLIENTS_REACHED, TUTTI_ERR_BACKEND, .advice = MPS_IS_FULL},
    {CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED, TUTTI_ERR_BACKEND, .advice = MPS_IS_FULL},
};

static struct error_info info_of(CUresult result) {
    for (size_t i = 0; i < COUNT_OF(error_infos); i++)
        if (error_infos[i].result == result)
            return error_infos[i];
    return (struct error_info){result, TUTTI_ERR_BACKEND, .advice = ""};
}

#define VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10

/* An older driver often runs the machine code of a newer toolkit, so its age is blamed only
   once it has failed to. */
static tutti_status add_advice(struct error_info info) {
    int version = 0;
    if (!info.may_be_old_driver || cu.DriverGetVersion(&version) != CUDA_SUCCESS ||
        version >= CUDA_VERSION)
        return FAIL(info.status, "%s%s", tutti_last_error(), info.advice);
    return FAIL(info.status,
                "%s; Tutti was built with CUDA %d.%d but the driver is for CUDA %d.%d, so update "
                "the driver or build with that toolkit",
                tutti_last_error(), VERSION_PARTS(CUDA_VERSION), VERSION_PARTS(version));
}

tutti_status driver_error(CUresult result, const char *function) {
    const char *name = NULL, *meaning = NULL;
    if (cu.GetErrorName(result, &name) != CUDA_SUCCESS ||
        cu.GetErrorString(result, &meaning) != CUDA_SUCCESS)
        tutti_private_error("%s failed with CUDA error %d", function, (int)result);
    else
        tutti_private_error("%s failed with %s (%s)", function, name, meaning);
    return add_advice(info_of(result));
}
