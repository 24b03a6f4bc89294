/* Opens the CUDA driver and one GPU for a rank process. */
#include "support/gpu_driver.h"

#include <dlfcn.h>

#include "support/check.h"
#include "support/options.h"

#define TEXT(symbol) #symbol

_Thread_local struct gpu_driver gpu;

void gpu_check(const char *file, int line, const char *call, CUresult result) {
    const char *name = NULL;
    if (result == CUDA_SUCCESS)
        return;
    gpu.cuGetErrorName(result, &name);
    check_fail(file, line, "%s gave %s (%d)", call, name ? name : "an unknown error", (int)result);
}

static void *find(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    CHECK_THAT(function, "the driver lacks %s", symbol);
    return function;
}

const char *gpu_open(int index, int *ordinal) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return "there is no CUDA driver";
#define FIND(name) gpu.name = (__typeof__(gpu.name))find(library, TEXT(name));
    GPU_FUNCTIONS(FIND)

    const CUresult started = gpu.cuInit(0);
    if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY)
        return "the CUDA driver finds no GPU";
    gpu_check(__FILE__, __LINE__, "cuInit(0)", started);

    int count = 0;
    GPU(cuDeviceGetCount(&count));
    CHECK(count > 0);
    *ordinal = index % count;
    GPU(cuDeviceGet(&gpu.device, *ordinal));
    GPU(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device));
    GPU(cuCtxSetCurrent(gpu.context));
    gpu.copies = gpu_stream_create();
    return NULL;
}

void gpu_close(void) {
    gpu_stream_destroy(gpu.copies);
    GPU(cuCtxSetCurrent(NULL));
    GPU(cuDevicePrimaryCtxRelease(gpu.device));
}

bool gpu_is_under_mps(void) {
    /* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which toolkits before 12.3 lack. If the driver does too,
       assume the answer that makes a test careful. */
    const CUdevice_attribute mps_enabled = (CUdevice_attribute)133;
    int enabled = 0;
    return options.platform == PLATFORM_CUDA &&
           (gpu.cuDeviceGetAttribute(&enabled, mps_enabled, gpu.device) != CUDA_SUCCESS || enabled);
}

size_t gpu_free_bytes(void) {
    size_t free_bytes = 0, total = 0;
    GPU(cuMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

tutti_stream gpu_stream_create(void) {
    CUstream stream = NULL;
    GPU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

void gpu_stream_synchronize(tutti_stream stream) {
    GPU(cuStreamSynchronize(stream));
}

void gpu_stream_destroy(tutti_stream stream) {
    GPU(cuStreamDestroy(stream));
}

void gpu_copy(void *to, const void *from, size_t bytes) {
    GPU(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, gpu.copies));
    GPU(cuStreamSynchronize(gpu.copies));
}
