/* The common set-up of the cases. It prints only the checks that go wrong. */
#include "fixture.h"

#include <string.h>

#define QUIETLY(call) check_quietly(__LINE__, "fixture: " #call, cu.call)

struct fixture gpu;
static CUstream peek_stream;

static void check_quietly(int line, const char *what, CUresult result) {
    if (result != CUDA_SUCCESS)
        check_result(line, what, CUDA_SUCCESS, result);
}

void fixture_open(void) {
    size_t bytes = FIXTURE_WORDS * sizeof(uint64_t);
    QUIETLY(cuInit(0));
    QUIETLY(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device));
    QUIETLY(cuCtxSetCurrent(gpu.context));
    QUIETLY(cuModuleLoadData(&gpu.module, kernel_image));
    kernel_named("append"); /* loaded now, since loading may wait behind a closed gate */
    QUIETLY(cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
    QUIETLY(cuStreamCreate(&gpu.other_stream, CU_STREAM_NON_BLOCKING));
    QUIETLY(cuStreamCreate(&peek_stream, CU_STREAM_NON_BLOCKING));
    QUIETLY(cuEventCreate(&gpu.event, CU_EVENT_DISABLE_TIMING));
    QUIETLY(cuMemAlloc(&gpu.words, bytes));
    QUIETLY(cuMemsetD8Async(gpu.words, 0, bytes, gpu.stream));
    QUIETLY(cuStreamSynchronize(gpu.stream));
    QUIETLY(
        cuMemHostAlloc((void **)&gpu.pinned, bytes + sizeof *gpu.gate, CU_MEMHOSTALLOC_DEVICEMAP));
    memset(gpu.pinned, 0, bytes + sizeof *gpu.gate);
    gpu.gate = gpu.pinned + FIXTURE_WORDS;
}

void fixture_close(void) {
    QUIETLY(cuCtxSynchronize());
    QUIETLY(cuMemFreeHost(gpu.pinned));
    QUIETLY(cuMemFree(gpu.words));
    QUIETLY(cuEventDestroy(gpu.event));
    QUIETLY(cuStreamDestroy(peek_stream));
    QUIETLY(cuStreamDestroy(gpu.other_stream));
    QUIETLY(cuStreamDestroy(gpu.stream));
    QUIETLY(cuModuleUnload(gpu.module));
    QUIETLY(cuDevicePrimaryCtxRelease(gpu.device));
}

CUfunction kernel_named(const char *name) {
    CUfunction function = NULL;
    QUIETLY(cuModuleGetFunction(&function, gpu.module, name));
    return function;
}

int attribute(CUdevice_attribute name) {
    int value = -1;
    QUIETLY(cuDeviceGetAttribute(&value, name, gpu.device));
    return value;
}

unsigned resident_blocks(const char *name) {
    int per_sm = 0;
    QUIETLY(
        cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel_named(name), TEST_THREADS, 0));
    return (unsigned)(per_sm * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

CUresult try_launch(const char *name, unsigned blocks, CUstream stream, struct test_args args) {
    return cu.cuLaunchKernel(kernel_named(name), blocks, 1, 1, TEST_THREADS, 1, 1, 0, stream,
                             (void *[]){&args}, NULL);
}

void launch(const char *name, unsigned blocks, CUstream stream, struct test_args args) {
    check_quietly(__LINE__, name, try_launch(name, blocks, stream, args));
}

void append(CUstream stream, CUdeviceptr words, unsigned digit) {
    launch("append", 1, stream, (struct test_args){.words = (uint64_t *)words, .value = digit});
}

uint64_t peek(CUdeviceptr word) {
    uint64_t value = UINT64_MAX;
    QUIETLY(cuMemcpyAsync((CUdeviceptr)&value, word, sizeof value, peek_stream));
    QUIETLY(cuStreamSynchronize(peek_stream));
    return value;
}

void gate_close(CUstream stream) {
    QUIETLY(cuStreamWaitValue64(stream, (CUdeviceptr)gpu.gate, *gpu.gate + 1,
                                CU_STREAM_WAIT_VALUE_GEQ));
}

void gate_open(void) {
    __atomic_fetch_add(gpu.gate, 1, __ATOMIC_SEQ_CST);
}

CUmemAllocationProp vmm_properties(void) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
}

size_t vmm_granularity(void) {
    CUmemAllocationProp properties = vmm_properties();
    size_t bytes = 0;
    QUIETLY(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return bytes;
}

CUmemGenericAllocationHandle vmm_create(void) {
    CUmemAllocationProp properties = vmm_properties();
    CUmemGenericAllocationHandle handle = 0;
    QUIETLY(cuMemCreate(&handle, vmm_granularity(), &properties, 0));
    return handle;
}

CUresult vmm_grant(CUdeviceptr address, CUdevice device) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cu.cuMemSetAccess(address, vmm_granularity(), &access, 1);
}

CUdeviceptr vmm_map(CUmemGenericAllocationHandle handle) {
    CUdeviceptr address = 0;
    QUIETLY(cuMemAddressReserve(&address, vmm_granularity(), 0, 0, 0));
    QUIETLY(cuMemMap(address, vmm_granularity(), 0, handle, 0));
    check_quietly(__LINE__, "fixture: cuMemSetAccess", vmm_grant(address, gpu.device));
    QUIETLY(cuMemRelease(handle));
    return address;
}

void vmm_unmap(CUdeviceptr address) {
    QUIETLY(cuMemUnmap(address, vmm_granularity()));
    QUIETLY(cuMemAddressFree(address, vmm_granularity()));
}
