/* The kinds of memory, what the driver says of their pointers, and the rules of virtual memory. */
#include <sys/uio.h>
#include <unistd.h>

#include "fixture.h"

enum { BYTES = 4000, INSIDE = 64 };

struct attributes {
    unsigned type, managed;
    int device;
    CUdeviceptr address, start;
    size_t size;
};

static struct attributes attributes_of(CUdeviceptr pointer) {
    struct attributes attributes = {0};
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&attributes.type,    &attributes.managed, &attributes.device,
                      &attributes.address, &attributes.start,   &attributes.size};
    OK(cuPointerGetAttributes(sizeof names / sizeof *names, names, values, pointer));
    return attributes;
}

static void expect_unknown(CUdeviceptr pointer) {
    struct attributes attributes = attributes_of(pointer);
    EQUAL(0, attributes.type);
    EQUAL(0, attributes.address);
}

static void expect_usable(CUdeviceptr start, size_t size, CUmemorytype type, bool managed) {
    struct attributes attributes = attributes_of(start + INSIDE);
    EQUAL(type, attributes.type);
    EQUAL(managed, attributes.managed);
    EQUAL(gpu.device, attributes.device);
    EQUAL(start + INSIDE, attributes.address);
    EQUAL(start, attributes.start);
    EQUAL(size, attributes.size);
    OK(cuMemsetD8Async(start, 0, BYTES, gpu.stream));
    append(gpu.stream, start, 7);
    OK(cuStreamSynchronize(gpu.stream));
    EQUAL(7, peek(start));
}

static void pageable_memory(void) {
    fixture_open();
    _Alignas(4096) static char page[4096];
    expect_unknown((CUdeviceptr)page);
    OK(cuMemHostRegister(page, sizeof page, CU_MEMHOSTREGISTER_DEVICEMAP));
    REFUSED(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(page, sizeof page, 0));
    expect_usable((CUdeviceptr)page, sizeof page, CU_MEMORYTYPE_HOST, false);
    OK(cuMemHostUnregister(page));
    expect_unknown((CUdeviceptr)page);
    fixture_close();
}

static void pinned_memory(void) {
    fixture_open();
    void *pinned = NULL;
    OK(cuMemHostAlloc(&pinned, BYTES, 0));
    expect_usable((CUdeviceptr)pinned, BYTES, CU_MEMORYTYPE_HOST, false);
    OK(cuMemFreeHost(pinned));
    fixture_close();
}

static void device_memory(void) {
    fixture_open();
    CUdeviceptr address = 0, again = 0;
    REFUSED(INVALID_VALUE, cuMemAlloc(&address, 0));
    REFUSED(OUT_OF_MEMORY, cuMemAlloc(&address, (size_t)1 << 42));
    OK(cuMemAlloc(&address, BYTES));
    EQUAL(0, address % 256);
    expect_usable(address, BYTES, CU_MEMORYTYPE_DEVICE, false);
    REFUSED(INVALID_VALUE, cuMemsetD8Async(address, 0, 64 << 20, gpu.stream));
    REFUSED(INVALID_VALUE, cuMemFree(address + INSIDE));
    OK(cuMemFree(address));
    expect_unknown(address);
    OK(cuMemAlloc(&again, BYTES));
    EQUAL(address, again);
    OK(cuMemFree(again));
    fixture_close();
}

static void managed_memory(void) {
    fixture_open();
    CUdeviceptr address = 0;
    OK(cuMemAllocManaged(&address, BYTES, CU_MEM_ATTACH_GLOBAL));
    expect_usable(address, BYTES, CU_MEMORYTYPE_DEVICE, true);
    EQUAL(7, address ? *(uint64_t *)address : 0);
    OK(cuMemFree(address));
    fixture_close();
}

static void pool_memory(void) {
    fixture_open();
    CUdeviceptr address = 0;
    OK(cuMemAllocAsync(&address, BYTES, gpu.stream));
    expect_usable(address, BYTES, CU_MEMORYTYPE_DEVICE, false);
    OK(cuMemFreeAsync(address, gpu.stream));
    fixture_close();
}

/* It can be told from pageable memory: the driver knows it, or else the host cannot read it. */
static void graph_memory(void) {
    fixture_open();
    CUdeviceptr address = 0;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&address, BYTES, gpu.stream));
    char byte;
    struct iovec into = {&byte, 1}, from = {(void *)address, 1};
    bool known = attributes_of(address).address != 0;
    EQUAL(true, known || process_vm_readv(getpid(), &into, 1, &from, 1, 0) < 0);
    OK(cuMemsetD8Async(address, 0, BYTES, gpu.stream));
    append(gpu.stream, address, 7);
    OK(cuMemcpyAsync(gpu.words, address, sizeof(uint64_t), gpu.stream));
    OK(cuMemFreeAsync(address, gpu.stream));
    OK(cuStreamEndCapture(gpu.stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, gpu.stream));
    OK(cuStreamSynchronize(gpu.stream));
    EQUAL(7, peek(gpu.words));
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
    fixture_close();
}

static void mapped_memory(void) {
    fixture_open();
    size_t unit = vmm_granularity();
    CUdeviceptr address = 0;
    CUmemGenericAllocationHandle handle = vmm_create();
    OK(cuMemAddressReserve(&address, 2 * unit, 0, 0, 0));
    expect_unknown(address);
    OK(cuMemMap(address, unit, 0, handle, 0));
    OK(cuMemRelease(handle));
    EQUAL(0, attributes_of(address).address);
    EQUAL(CUDA_SUCCESS, vmm_grant(address, gpu.device));
    /* The range is that of the reservation, mapped or not. */
    expect_usable(address, 2 * unit, CU_MEMORYTYPE_DEVICE, false);
    expect_unknown(address + unit);
    CUdeviceptr mapped_start = 0;
    size_t mapped_size = 0;
    OK(cuMemGetAddressRange(&mapped_start, &mapped_size, address + INSIDE));
    EQUAL(address, mapped_start);
    EQUAL(unit, mapped_size);
    OK(cuMemUnmap(address, unit));
    OK(cuMemAddressFree(address, 2 * unit));
    fixture_close();
}

static void granularity(void) {
    fixture_open();
    size_t unit = vmm_granularity();
    CUmemAllocationProp properties = vmm_properties();
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    EQUAL(2 << 20, unit);
    REFUSED(INVALID_VALUE, cuMemCreate(&handle, unit / 2, &properties, 0));
    REFUSED(OUT_OF_MEMORY, cuMemCreate(&handle, (size_t)1 << 40, &properties, 0));
    REFUSED(INVALID_VALUE, cuMemAddressReserve(&address, unit + 4096, 0, 0, 0));
    REFUSED(INVALID_VALUE, cuMemAddressReserve(&address, unit, 3 * unit, 0, 0));
    OK(cuMemCreate(&handle, 2 * unit, &properties, 0));
    OK(cuMemAddressReserve(&address, 4 * unit, 0, 0, 0));
    EQUAL(0, address % unit);
    REFUSED(INVALID_VALUE, cuMemMap(address + 4096, 2 * unit, 0, handle, 0));
    FAILS(cuMemMap(address, unit, unit, handle, 0));
    EQUAL(CUDA_ERROR_INVALID_VALUE, vmm_grant(address, gpu.device));
    OK(cuMemMap(address, 2 * unit, 0, handle, 0));
    FAILS(cuMemMap(address, 2 * unit, 0, handle, 0));
    FAILS(cuMemUnmap(address, unit));
    FAILS(cuMemAddressFree(address, 4 * unit));
    OK(cuMemUnmap(address, 2 * unit));
    FAILS(cuMemAddressFree(address, unit));
    OK(cuMemAddressFree(address, 4 * unit));
    OK(cuMemRelease(handle));
    fixture_close();
}

const struct test_case memory_cases[] = {
    CASE(pageable_memory), CASE(pinned_memory), CASE(device_memory),
    CASE(managed_memory),  CASE(pool_memory),   CASE(graph_memory),
    CASE(mapped_memory),   CASE(granularity),   {0},
};
