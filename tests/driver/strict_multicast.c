/* The rules of multicast objects. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fixture.h"

#define SWITCH "CUSIM_MULTICAST=on"

static CUmulticastObjectProp team_of(unsigned devices, size_t granules) {
    return (CUmulticastObjectProp){devices, granules * vmm_granularity(),
                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0};
}

/* Opens the fixture, and makes an object for two GPUs of which the first `added` have joined. */
static CUmemGenericAllocationHandle open_object(size_t granules, int added) {
    CUmemGenericAllocationHandle object = 0;
    fixture_open();
    const CUmulticastObjectProp properties = team_of(2, granules);
    OK(cuMulticastCreate(&object, &properties));
    for (CUdevice device = 0; device < added; device++)
        OK(cuMulticastAddDevice(object, device));
    return object;
}

static void there_is_no_switch_by_default(void) {
    CUmemGenericAllocationHandle object = 0;
    fixture_open();
    const CUmulticastObjectProp properties = team_of(2, 1);
    EQUAL(0, attribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED));
    REFUSED(NOT_SUPPORTED, cuMulticastCreate(&object, &properties));
    fixture_close();
}

static void a_gpu_joins_once(void) {
    const CUmemGenericAllocationHandle object = open_object(1, 1);
    REFUSED(INVALID_VALUE, cuMulticastAddDevice(object, 0));
    OK(cuMulticastAddDevice(object, 1));
    REFUSED(INVALID_VALUE, cuMulticastAddDevice(object, 2));
    OK(cuMemRelease(object));
    fixture_close();
}

static void binds_take_whole_granules_of_shareable_memory(void) {
    const CUmemGenericAllocationHandle object = open_object(2, 2), memory = vmm_create();
    const size_t granule = vmm_granularity();
    CUmemGenericAllocationHandle unshared = 0;
    CUmemAllocationProp properties = vmm_properties();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    OK(cuMemCreate(&unshared, granule, &properties, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindMem(object, 0, unshared, 0, granule, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindAddr(object, 0, gpu.words, granule, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindMem(object, 0, memory, 0, granule / 2, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindMem(object, granule / 2, memory, 0, granule, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindMem(object, 0, memory, 0, 2 * granule, 0));
    REFUSED(INVALID_VALUE, cuMulticastBindMem(object, 2 * granule, memory, 0, granule, 0));
    OK(cuMulticastBindMem(object, granule, memory, 0, granule, 0));
    OK(cuMulticastUnbind(object, 0, granule, granule));
    OK(cuMemRelease(unshared));
    OK(cuMemRelease(memory));
    OK(cuMemRelease(object));
    fixture_close();
}

static atomic_bool adding_the_last;

static void *add_the_last_device(void *object) {
    usleep(50000);
    adding_the_last = true;
    OK(cuMulticastAddDevice((uintptr_t)object, 1));
    return NULL;
}

static void wait_for_the_team(bool binds) {
    pthread_t adder;
    const CUmemGenericAllocationHandle object = open_object(1, 1), memory = vmm_create();
    CUdeviceptr address = 0;
    EQUAL(0, pthread_create(&adder, NULL, add_the_last_device, (void *)(uintptr_t)object));
    if (binds)
        OK(cuMulticastBindMem(object, 0, memory, 0, vmm_granularity(), 0));
    else
        address = vmm_map(object);
    EQUAL(true, adding_the_last);
    pthread_join(adder, NULL);
    if (binds) {
        OK(cuMulticastUnbind(object, 0, 0, vmm_granularity()));
        OK(cuMemRelease(object));
    } else {
        vmm_unmap(address);
    }
    OK(cuMemRelease(memory));
    fixture_close();
}

static void binding_waits_for_the_team(void) {
    wait_for_the_team(true);
}

static void mapping_waits_for_the_team(void) {
    wait_for_the_team(false);
}

static CUmemGenericAllocationHandle open_bound_object(void) {
    const CUmemGenericAllocationHandle object = open_object(2, 2), memory = vmm_create();
    OK(cuMulticastBindMem(object, 0, memory, 0, vmm_granularity(), 0));
    OK(cuMemRelease(memory));
    return object;
}

static void unbind_another_range(void) {
    const CUmemGenericAllocationHandle object = open_bound_object();
    cu.cuMulticastUnbind(object, 0, 0, 2 * vmm_granularity());
}

static void leak_a_binding(void) {
    const CUmemGenericAllocationHandle object = open_bound_object();
    OK(cuMemRelease(object));
    fixture_close();
}

static void load_from_a_multicast_address(void) {
    const CUmemGenericAllocationHandle object = open_object(1, 2), memory = vmm_create();
    OK(cuMulticastBindMem(object, 0, memory, 0, vmm_granularity(), 0));
    launch("copy_vector", 1, gpu.stream,
           (struct test_args){(uint64_t *)vmm_map(object), gpu.pinned, 0, 0});
    fixture_close();
}

static void multicast_to_an_ordinary_address(void) {
    fixture_open();
    launch("store_to_all", 1, gpu.stream, (struct test_args){(uint64_t *)gpu.words, NULL, 1, 0});
    fixture_close();
}

const struct test_case multicast_cases[] = {
    CASE(there_is_no_switch_by_default),
    CASE(a_gpu_joins_once, SWITCH),
    CASE(binds_take_whole_granules_of_shareable_memory, SWITCH),
    CASE(binding_waits_for_the_team, SWITCH),
    CASE(mapping_waits_for_the_team, SWITCH),
    CASE(unbind_another_range, SWITCH, "offset and size"),
    CASE(leak_a_binding, SWITCH, "leaked multicast binding"),
    CASE(load_from_a_multicast_address, SWITCH, "plain access to the multicast address"),
    CASE(multicast_to_an_ordinary_address, SWITCH, "no multicast address"),
    {0},
};
