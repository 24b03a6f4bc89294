/* Initialisation, entry points, contexts and launches. */
#include "fixture.h"

static void before_init(void) {
    int count, version = 0;
    REFUSED(NOT_INITIALIZED, cuDeviceGetCount(&count));
    OK(cuDriverGetVersion(&version));
    EQUAL(true, version >= 12000);
    REFUSED(INVALID_VALUE, cuInit(1));
}

static void use_after_fork(void) {
    REFUSED(NOT_INITIALIZED, cuInit(0));
}

static void after_fork(void) {
    OK(cuInit(0));
    peer_join(peer_start(use_after_fork));
}

static void no_visible_device(void) {
    REFUSED(NO_DEVICE, cuInit(0));
}

static void entry_points(void) {
    void *function = NULL;
    CUdriverProcAddressQueryResult found;
    OK(cuGetProcAddress("cuStreamGetId", &function, 12000, 0, &found));
    EQUAL(true, function != NULL);
    OK(cuGetProcAddress("cuStreamGetId", &function, 11080, 0, &found));
    EQUAL(0, function);
    EQUAL(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT, found);
    OK(cuGetProcAddress("cuNoSuchFunction", &function, 12000, 0, &found));
    EQUAL(0, function);
    EQUAL(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, found);
    REFUSED(INVALID_VALUE, cuGetProcAddress("cuInit", &function, 99000, 0, &found));
}

static void devices(void) {
    fixture_open();
    int count = 0, can = -1;
    CUdevice device;
    OK(cuDeviceGetCount(&count));
    REFUSED(INVALID_DEVICE, cuDeviceGet(&device, count));
    OK(cuDeviceCanAccessPeer(&can, 0, 0));
    EQUAL(0, can);
    EQUAL(1, attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
    EQUAL(1, attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    fixture_close();
}

static void context_stack(void) {
    CUcontext context, again, seen;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuDevicePrimaryCtxRetain(&again, 0));
    EQUAL(context, again);
    OK(cuCtxGetCurrent(&seen));
    EQUAL(0, seen);
    OK(cuCtxPushCurrent(context));
    OK(cuCtxPopCurrent(&seen));
    EQUAL(context, seen);
    REFUSED(INVALID_CONTEXT, cuCtxPopCurrent(&seen));
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxRelease(0));
    REFUSED(INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
}

static void what_needs_a_context(void) {
    fixture_open();
    CUdeviceptr address;
    CUstream stream;
    CUevent event;
    void *pinned;
    OK(cuCtxSetCurrent(NULL));
    REFUSED(INVALID_CONTEXT, cuMemAlloc(&address, 8));
    REFUSED(INVALID_CONTEXT, cuMemHostAlloc(&pinned, 8, 0));
    REFUSED(INVALID_CONTEXT, cuStreamCreate(&stream, 0));
    REFUSED(INVALID_CONTEXT, cuEventCreate(&event, 0));
    REFUSED(INVALID_CONTEXT, cuStreamSynchronize(NULL));
    REFUSED(INVALID_CONTEXT, cuCtxSynchronize());
    OK(cuCtxSetCurrent(gpu.context));
    fixture_close();
}

static void what_needs_no_context(void) {
    fixture_open();
    CUstream stream;
    CUmodule module;
    void *pinned;
    OK(cuStreamCreate(&stream, 0));
    OK(cuMemHostAlloc(&pinned, 8, 0));
    OK(cuModuleLoadData(&module, kernel_image));
    OK(cuCtxSetCurrent(NULL));
    vmm_unmap(vmm_map(vmm_create()));
    OK(cuEventRecord(gpu.event, stream));
    OK(cuEventSynchronize(gpu.event));
    OK(cuEventQuery(gpu.event));
    OK(cuStreamSynchronize(stream));
    OK(cuStreamDestroy(stream));
    OK(cuMemFreeHost(pinned));
    OK(cuModuleUnload(module));
    OK(cuCtxSetCurrent(gpu.context));
    fixture_close();
}

static void bad_launches(void) {
    fixture_open();
    CUfunction function = kernel_named("append"), missing;
    void *args[] = {&(struct test_args){0}};
    REFUSED(NOT_FOUND, cuModuleGetFunction(&missing, gpu.module, "no_such_kernel"));
    REFUSED(INVALID_VALUE, cuLaunchKernel(function, 0, 1, 1, 32, 1, 1, 0, NULL, args, NULL));
    FAILS(cuLaunchKernel(function, 1, 1, 1, 2 * TEST_THREADS, 1, 1, 0, NULL, args, NULL));
    fixture_close();
}

static void a_full_grid_is_resident(void) {
    fixture_open();
    unsigned blocks = resident_blocks("grid_barrier"), arrived = 0;
    EQUAL(true,
          (int)blocks >= TEST_BLOCKS_PER_SM * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    uint64_t *words = (uint64_t *)gpu.words;
    launch("grid_barrier", blocks, gpu.stream,
           (struct test_args){words, words, blocks, LONG_WAIT_NS});
    OK(cuMemcpyAsync((CUdeviceptr)gpu.pinned, (CUdeviceptr)(words + blocks), blocks * sizeof *words,
                     gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    for (unsigned block = 0; block < blocks; block++)
        arrived += gpu.pinned[block] == 1;
    EQUAL(blocks, arrived);
    fixture_close();
}

/* As for the abort page. */
static void a_running_kernel_talks_to_the_host(void) {
    fixture_open();
    volatile uint64_t *flags = gpu.pinned;
    launch("grid_barrier", 1, gpu.stream,
           (struct test_args){gpu.pinned, gpu.pinned, 2, LONG_WAIT_NS});
    while (flags[0] == 0)
        cu.cuStreamQuery(gpu.stream);
    REFUSED(NOT_READY, cuStreamQuery(gpu.stream));
    flags[1] = 1;
    OK(cuStreamSynchronize(gpu.stream));
    EQUAL(1, flags[2]);
    fixture_close();
}

const struct test_case context_cases[] = {
    CASE(before_init),
    CASE(after_fork),
    CASE(no_visible_device, .settings = "CUDA_VISIBLE_DEVICES=-1"),
    CASE(entry_points),
    CASE(devices),
    CASE(context_stack),
    CASE(what_needs_a_context),
    CASE(what_needs_no_context),
    CASE(bad_launches),
    CASE(a_full_grid_is_resident),
    CASE(a_running_kernel_talks_to_the_host),
    {0},
};
