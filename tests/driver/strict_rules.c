/* Leaks, stray host accesses, stale handles and injected failures. */
#include <string.h>

#include "control.h"
#include "fixture.h"

static void leak_everything(void) {
    fixture_open();
}

static void leak_a_mapping(void) {
    OK(cuInit(0));
    vmm_map(vmm_create());
}

static void leak_a_context(void) {
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&gpu.context, 0));
}

static void leak_a_descriptor(void) {
    OK(cuInit(0));
    CUmemGenericAllocationHandle handle = vmm_create();
    int descriptor;
    OK(cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                    0));
    OK(cuMemRelease(handle));
}

static void release_a_context_in_use(void) {
    fixture_open();
    OK(cuDevicePrimaryCtxRelease(gpu.device));
}

static void use_a_destroyed_stream(void) {
    fixture_open();
    OK(cuStreamDestroy(gpu.stream));
    FAILS(cuEventRecord(gpu.event, gpu.stream));
}

static void read_device_memory_on_the_host(void) {
    fixture_open();
    skip_without_access_checks();
    EQUAL(0, *(volatile uint64_t *)gpu.words);
}

static void write_word(void *word) {
    *(volatile uint64_t *)word = 1;
}

static void write_device_memory_in_a_host_function(void) {
    fixture_open();
    skip_without_access_checks();
    append(gpu.stream, gpu.words, 1);
    OK(cuLaunchHostFunc(gpu.stream, write_word, (void *)gpu.words));
    fixture_close();
}

static void work_without_access_checks(void) {
    fixture_open();
    EQUAL(false, CUSIM(cusim_checks_access)());
    append(gpu.stream, gpu.words, 1);
    OK(cuStreamSynchronize(gpu.stream));
    EQUAL(1, *(volatile uint64_t *)gpu.words);
    fixture_close();
}

static void fresh_memory_holds_garbage(void) {
    fixture_open();
    CUdeviceptr plain = 0, mapped = vmm_map(vmm_create());
    OK(cuMemAlloc(&plain, 8));
    EQUAL(true, peek(plain) != 0);
    EQUAL(true, peek(mapped + vmm_granularity() - 8) != 0);
    OK(cuMemFree(plain));
    vmm_unmap(mapped);
    fixture_close();
}

static bool failed_call_is(const char *name) {
    const char *failed = CUSIM(cusim_failed_call)();
    return failed && strcmp(failed, name) == 0;
}

static void fail_the_third_call(void) {
    int count;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    EQUAL(0, CUSIM(cusim_failed_call)());
    REFUSED(UNKNOWN, cuDeviceGet(&gpu.device, 0));
    EQUAL(true, failed_call_is("cuDeviceGet"));
    OK(cuDeviceGet(&gpu.device, 0));
}

static void fail_the_second_allocation(void) {
    fixture_open();
    CUdeviceptr address;
    REFUSED(OUT_OF_MEMORY, cuMemAlloc(&address, 8));
    fixture_close();
}

static void a_failed_release_is_no_leak(void) {
    OK(cuInit(0));
    CUmemGenericAllocationHandle handle = vmm_create();
    CUSIM(cusim_fail_call)(1);
    REFUSED(UNKNOWN, cuMemRelease(handle));
    EQUAL(true, failed_call_is("cuMemRelease"));
}

static void initialise(void) {
    OK(cuInit(0));
}

static void versions_select_functions(void) {
    void *old = NULL, *newer = NULL;
    OK(cuGetProcAddress("cuStreamGetCaptureInfo", &old, 12000, 0, NULL));
    EQUAL(dlsym(cu.library, "cuStreamGetCaptureInfo_v2"), old);
    OK(cuGetProcAddress("cuStreamGetCaptureInfo", &newer, CUDA_VERSION, 0, NULL));
    EQUAL(CUDA_VERSION >= 12030, newer == dlsym(cu.library, "cuStreamGetCaptureInfo_v3"));
    OK(cuGetProcAddress("cuMemAlloc", &old, 2000, 0, NULL)); /* had 32-bit sizes */
    EQUAL(0, old);
}

const struct test_case rule_cases[] = {
    CASE(leak_everything, .dies_with = "leaked stream from cuStreamCreate"),
    {"leak_on_purpose", leak_everything, "CUSIM_CHECK_LEAKS=0", NULL},
    CASE(leak_a_mapping, .dies_with = "leaked memory from cuMemMap"),
    CASE(leak_a_context, .dies_with = "leaked the context of device 0"),
    CASE(leak_a_descriptor, .dies_with = "leaked descriptor"),
    CASE(release_a_context_in_use, .dies_with = "released while it still owned"),
    CASE(use_a_destroyed_stream, .dies_with = "no live stream"),
    CASE(read_device_memory_on_the_host, .dies_with = "host code touched device memory"),
    CASE(write_device_memory_in_a_host_function, .dies_with = "host code touched device memory"),
    CASE(work_without_access_checks, .settings = "CUSIM_CHECK_ACCESS=0"),
    CASE(fresh_memory_holds_garbage),
    CASE(fail_the_third_call, .settings = "CUSIM_FAIL_CALL=3"),
    CASE(fail_the_second_allocation,
         .settings = "CUSIM_FAIL_CALL=2 CUSIM_FAIL_FUNCTION=cuMemAlloc"),
    CASE(a_failed_release_is_no_leak),
    CASE(versions_select_functions),
    {"bad_number", initialise, "CUSIM_DEVICES=9", "CUSIM_DEVICES=9 is not a number from 0 to 8"},
    {"bad_matrix", initialise, "CUSIM_DEVICES=2 CUSIM_PEERS=11,1", "CUSIM_PEERS=11,1 is not"},
    {0},
};
