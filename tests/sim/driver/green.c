/* Green contexts, as far as a stream needs them. Each holds the GPU's first multiprocessors. */
#include <stdlib.h>

#include "call.h"
#include "report.h"
#include "stream.h"

#if CUDA_VERSION >= 12050

/* A descriptor and a context are both just their number of multiprocessors. */
static void *handle_of(unsigned sms) {
    return (void *)(uintptr_t)sms;
}

static CUdevResource resource_of(uintptr_t sms) {
    return (CUdevResource){.type = CU_DEV_RESOURCE_TYPE_SM, .sm.smCount = (unsigned)sms};
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    REQUIRE(resource && type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
    *resource = resource_of(settings.sms);
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *parts, unsigned *count,
                                     const CUdevResource *whole, CUdevResource *rest,
                                     unsigned flags, unsigned least) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(parts && *count == 1 && !rest && flags == 0, NOT_SUPPORTED);
    REQUIRE(least > 0 && least <= whole->sm.smCount, INVALID_VALUE);
    *parts = resource_of(least);
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *descriptor, CUdevResource *resources,
                                   unsigned count) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(count == 1, NOT_SUPPORTED);
    *descriptor = handle_of(resources->sm.smCount);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *context, CUdevResourceDesc descriptor, CUdevice device,
                          unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    REQUIRE(device == context_current()->device, NOT_SUPPORTED);
    REQUIRE(descriptor && flags == CU_GREEN_CTX_DEFAULT_STREAM, INVALID_VALUE);
    *context = (CUgreenCtx)descriptor;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx context) {
    DRIVER_CALL(RELEASES);
    REQUIRE(context, INVALID_VALUE);
    return call.injected;
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx context, CUdevResource *resource,
                                  CUdevResourceType type) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(context && resource && type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
    *resource = resource_of((uintptr_t)context);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *handle, CUgreenCtx context, unsigned flags,
                                int priority) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    REQUIRE(handle && context && flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    struct stream *stream = stream_create(LEGACY_INDEPENDENT);
    stream->green_sms = (unsigned)(uintptr_t)context;
    *handle = stream->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream handle, CUgreenCtx *context) {
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(context, INVALID_VALUE);
    *context = handle_of(stream->green_sms);
    return CUDA_SUCCESS;
}

#endif
