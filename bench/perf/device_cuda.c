/* GPU memory, through a driver that is opened at run time: one binary serves any machine. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "clients/common/fail.h"
#include "device.h"

/* X(name without "cu", the version whose parameters we pass) */
#define DRIVER_CALLS(X)                                                                            \
    X(Init, 2000)                                                                                  \
    X(GetErrorName, 6000)                                                                          \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetPCIBusId, 4010)                                                                     \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(CtxEnablePeerAccess, 4000)                                                                   \
    X(CtxPushCurrent, 4000)                                                                        \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxSetCurrent, 4000)                                                                         \
    X(ModuleLoadData, 2000)                                                                        \
    X(ModuleUnload, 2000)                                                                          \
    X(ModuleGetFunction, 2000)                                                                     \
    X(LaunchKernel, 4000)                                                                          \
    X(MemAlloc, 3020)                                                                              \
    X(MemGetInfo, 3020)                                                                            \
    X(MemFree, 3020)                                                                               \
    X(MemHostAlloc, 2020)                                                                          \
    X(MemFreeHost, 2000)                                                                           \
    X(MemcpyAsync, 4000)                                                                           \
    X(StreamCreate, 2000)                                                                          \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamSynchronize, 2000)                                                                     \
    X(StreamBeginCapture, 10010)                                                                   \
    X(StreamEndCapture, 10000)                                                                     \
    X(GraphInstantiateWithFlags, 11040)                                                            \
    X(GraphLaunch, 10000)                                                                          \
    X(GraphExecDestroy, 10000)                                                                     \
    X(GraphDestroy, 10000)

static _Thread_local struct {
#define DECLARE(name, version) PFN_cu##name##_v##version name;
    DRIVER_CALLS(DECLARE)
} driver;

static _Thread_local int gpus;
static _Thread_local CUdevice gpu;
static _Thread_local void *staging; /* DEVICE_TRANSFER_BYTES of pinned memory */
static _Thread_local CUmodule module;

/* A real kernel, since a memset may go to a copy engine and leave the GPU in another process. */
static const char kernel_source[] = ".version 7.0\n"
                                    ".target sm_75\n"
                                    ".address_size 64\n"
                                    ".visible .entry touch(.param .u64 word) {\n"
                                    "    .reg .u64 address;\n"
                                    "    ld.param.u64 address, [word];\n"
                                    "    st.global.u64 [address], address;\n"
                                    "    ret;\n"
                                    "}\n";

static const char *error_name(CUresult result) {
    const char *name = NULL;
    return driver.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown CUDA error";
}

static void require(CUresult result, const char *function) {
    if (result != CUDA_SUCCESS)
        fail("%s failed with %s", function, error_name(result));
}

#define CUDA(name, ...) require(driver.name(__VA_ARGS__), "cu" #name)

/* Returns the name of a function that the driver lacks, or NULL. */
static const char *resolve_driver(void *library) {
    const struct {
        const char *name;
        int version;
        void **address;
    } calls[] = {
#define DESCRIBE(name, version) {"cu" #name, version, (void **)&driver.name},
        DRIVER_CALLS(DESCRIBE)};

    PFN_cuGetProcAddress_v12000 find =
        (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!find)
        return "cuGetProcAddress_v2";
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        CUdriverProcAddressQueryResult found;
        CUresult result = find(calls[i].name, calls[i].address, calls[i].version,
                               CU_GET_PROC_ADDRESS_DEFAULT, &found);
        if (result != CUDA_SUCCESS || !*calls[i].address)
            return calls[i].name;
    }
    return NULL;
}

const char *device_probe_cuda(void) {
    static _Thread_local char reason[256];
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(reason, sizeof reason, "there is no CUDA driver (%s)", dlerror());
        return reason;
    }
    const char *missing = resolve_driver(library);
    if (missing) {
        snprintf(reason, sizeof reason, "the CUDA driver is a stub or too old: it lacks %s",
                 missing);
        return reason;
    }
    CUresult result = driver.Init(0);
    if (result != CUDA_SUCCESS) {
        snprintf(reason, sizeof reason, "cuInit failed with %s", error_name(result));
        return reason;
    }
    CUDA(DeviceGetCount, &gpus);
    return gpus > 0 ? NULL : "the CUDA driver sees no GPU";
}

static void *allocate_on_gpu(size_t bytes) {
    CUdeviceptr memory;
    CUresult result = driver.MemAlloc(&memory, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        fail("cannot allocate %zu bytes of GPU memory; lower --maxbytes", bytes);
    require(result, "cuMemAlloc");
    return (void *)memory;
}

static void release(void *memory) {
    CUDA(MemFree, (CUdeviceptr)memory);
}

static size_t bytes_in_use(void) {
    size_t free_bytes, total_bytes;
    CUDA(MemGetInfo, &free_bytes, &total_bytes);
    return total_bytes - free_bytes;
}

static void *allocate_pinned(size_t bytes) {
    void *memory;
    CUDA(MemHostAlloc, &memory, bytes, 0);
    return memory;
}

static void release_pinned(void *memory) {
    CUDA(MemFreeHost, memory);
}

static void wait_for_stream(void) {
    CUDA(StreamSynchronize, device.stream);
}

static void copy(void *to, const void *from, size_t bytes) {
    CUDA(MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, device.stream);
}

static void upload(void *to, const void *from, size_t bytes) {
    memcpy(staging, from, bytes);
    copy(to, staging, bytes);
    wait_for_stream();
}

static const void *download(const void *from, size_t bytes) {
    copy(staging, from, bytes);
    wait_for_stream();
    return staging;
}

static void begin_graph(void) {
    /* The global mode would forbid NCCL's own threads to allocate while it connects. */
    CUDA(StreamBeginCapture, device.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

static void *end_graph(void) {
    CUgraph captured;
    CUDA(StreamEndCapture, device.stream, &captured);
    return captured;
}

static void *instantiate_graph(void *captured) {
    CUgraphExec graph;
    CUDA(GraphInstantiateWithFlags, &graph, captured, 0);
    CUDA(GraphDestroy, captured);
    return graph;
}

static void launch_graph(void *graph) {
    CUDA(GraphLaunch, graph, device.stream);
}

static void destroy_graph(void *graph) {
    CUDA(GraphExecDestroy, graph);
}

static void run_kernel(void) {
    CUDA(LaunchKernel, device.kernel, 1, 1, 1, 1, 1, 1, 0, device.stream,
         (void *[]){&device.kernel_word}, NULL);
}

static void load_kernel(void) {
    CUfunction kernel;
    if (module)
        return;
    CUDA(ModuleLoadData, &module, kernel_source);
    CUDA(ModuleGetFunction, &kernel, module, "touch");
    device.kernel = kernel;
    device.kernel_word = allocate_on_gpu(sizeof(uint64_t));
    run_kernel(); /* a first launch may wait for running kernels */
    wait_for_stream();
}

static void make_current(void) {
    CUDA(CtxSetCurrent, device.context);
}

/* Where it fails, the report says that the memory is staged. */
static void enable_peer_access(void *context) {
    if (context != device.context)
        driver.CtxEnablePeerAccess(context, 0);
}

static void close_gpu(void) {
    CUcontext context;
    if (module) {
        release(device.kernel_word);
        CUDA(ModuleUnload, module);
    }
    release_pinned(staging);
    CUDA(StreamDestroy, device.stream);
    CUDA(CtxPopCurrent, &context);
    CUDA(DevicePrimaryCtxRelease, gpu);
}

void device_open_cuda(int local_rank) {
    struct device_identity identity = {.ordinal = local_rank % gpus};
    CUcontext context;
    CUstream stream;
    CUDA(DeviceGet, &gpu, identity.ordinal);
    CUDA(DeviceGetName, identity.name, sizeof identity.name - 1, gpu);
    CUDA(DeviceGetPCIBusId, identity.bus_id, sizeof identity.bus_id - 1, gpu);
    CUDA(DevicePrimaryCtxRetain, &context, gpu);
    CUDA(CtxPushCurrent, context); /* NCCL takes its device from the current context */
    CUDA(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    staging = allocate_pinned(DEVICE_TRANSFER_BYTES);
    device = (struct device){
        .is_gpu = true,
        .identity = identity,
        .stream = stream,
        .allocate = allocate_on_gpu,
        .release = release,
        .copy = copy,
        .upload = upload,
        .download = download,
        .wait = wait_for_stream,
        .close = close_gpu,
        .make_current = make_current,
        .context = context,
        .bytes_in_use = bytes_in_use,
        .load_kernel = load_kernel,
        .run_kernel = run_kernel,
        .allocate_pinned = allocate_pinned,
        .release_pinned = release_pinned,
        .enable_peer_access = enable_peer_access,
        .begin_graph = begin_graph,
        .end_graph = end_graph,
        .instantiate_graph = instantiate_graph,
        .launch_graph = launch_graph,
        .destroy_graph = destroy_graph,
    };
}
