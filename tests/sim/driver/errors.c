/* Names and descriptions of the results that the simulation returns. */
#include <stddef.h>

#include <cuda.h>

#define ERROR(name, text)                                                                          \
    { CUDA_ERROR_##name, "CUDA_ERROR_" #name, text }

static const struct result {
    CUresult code;
    const char *name, *text;
} results[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(NO_DEVICE, "no CUDA device is visible"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(MAP_FAILED, "the memory could not be mapped"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "these devices have no peer access"),
    ERROR(TOO_MANY_PEERS, "peer mapping resources exhausted"),
    ERROR(NO_BINARY_FOR_GPU, "no kernel image is available for this device"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(OPERATING_SYSTEM, "a system call failed"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "not possible in the present state"),
    ERROR(NOT_FOUND, "not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(SYSTEM_NOT_READY, "system not yet initialized"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "this would merge two captures"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture cannot depend on work outside it"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static struct result describe(CUresult code) {
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        if (results[i].code == code)
            return results[i];
    return (struct result){0};
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    return name && (*name = describe(code).name) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    return text && (*text = describe(code).text) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
