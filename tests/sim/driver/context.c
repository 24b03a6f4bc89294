/* Primary contexts, and each thread's stack of current ones. */
#include "context.h"

#include "call.h"
#include "later_versions.h"
#include "memory.h"
#include "report.h"
#include "stream.h"

enum { MAX_DEPTH = 64 };

static struct context contexts[MAX_GPUS];
static _Thread_local struct context *stack[MAX_DEPTH];
static _Thread_local int depth;

struct context *context_current(void) {
    return depth > 0 ? stack[depth - 1] : NULL;
}

static CUresult check_usable(const struct context *context) {
    REQUIRE(context, INVALID_CONTEXT);
    REQUIRE(context->references > 0, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

CUresult context_check_current(void) {
    return check_usable(context_current());
}

static struct context *find_context(CUcontext handle) {
    for (int device = 0; device < settings.device_count; device++)
        if (handle == (CUcontext)&contexts[device] || handle == (CUcontext)&contexts[device].green)
            return &contexts[device];
    return NULL;
}

int context_report_leaks(void) {
    int leaks = 0;
    for (int device = 0; device < settings.device_count; device++) {
        if (contexts[device].references > 0)
            report("leaked the context of device %d from cuDevicePrimaryCtxRetain", device);
        leaks += contexts[device].references;
    }
    return leaks;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    DRIVER_CALL(ALLOCATES);
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    contexts[device].device = device;
    contexts[device].references++;
    *handle = (CUcontext)&contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
    DRIVER_CALL(NEEDS_CONTEXT);
    struct context *host = find_context(handle);
    const CUdevice peer_device = context_current()->device;
    TRY(check_usable(host));
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(peer_device != host->device && device_reaches(peer_device, host->device),
            PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!(host->peers >> peer_device & 1), PEER_ACCESS_ALREADY_ENABLED);
    host->peers |= 1U << peer_device;
    region_admit_peers(host);
    return CUDA_SUCCESS;
}

static void end_peer_access(struct context *ended) {
    ended->peers = 0;
    for (struct context *host = contexts; host < contexts + settings.device_count; host++)
        if (host->peers >> ended->device & 1) {
            host->peers &= ~(1U << ended->device);
            region_admit_peers(host);
        }
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    DRIVER_CALL(RELEASES);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    struct context *context = &contexts[device];
    REQUIRE(context->references > 0, INVALID_CONTEXT);
    if (context->references == 1)
        engine_wait_for_context(context);
    if (--context->references == 0 && settings.check_leaks && object_report_leaks(context) > 0)
        fatal("the context of device %d was released while it still owned objects", device);
    if (context->references == 0)
        end_peer_access(context);
    return call.injected;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(flags && active, INVALID_VALUE);
    REQUIRE(device_exists(device), INVALID_DEVICE);
    *flags = 0;
    *active = contexts[device].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(handle, INVALID_VALUE);
    *handle = (CUcontext)context_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(!handle || find_context(handle), INVALID_CONTEXT);
    if (depth > 0)
        depth--;
    if (handle)
        stack[depth++] = find_context(handle);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext handle) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(find_context(handle), INVALID_CONTEXT);
    if (depth == MAX_DEPTH)
        fatal("%d contexts were pushed and not popped", depth);
    stack[depth++] = find_context(handle);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *handle) {
    DRIVER_CALL(RELEASES);
    REQUIRE(context_current(), INVALID_CONTEXT);
    if (handle)
        *handle = (CUcontext)context_current();
    depth--;
    return call.injected;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext handle) {
    DRIVER_CALL(NO_RULES);
    const struct context *context = handle ? find_context(handle) : context_current();
    TRY(check_usable(context));
    REQUIRE(device, INVALID_VALUE);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
    DRIVER_CALL(RELEASES | UNSAFE_IN_CAPTURE);
    const struct context *context = handle ? find_context(handle) : context_current();
    TRY(check_usable(context));
    TRY(capture_check_context_wait(context));
    engine_wait_for_context(context);
    return context_outcome(context, call.injected);
}

CUresult cuCtxSynchronize(void) {
    return cuCtxSynchronize_v2(NULL);
}
