/* What the simulated GPUs say of themselves: small H100s. */
#include <stdio.h>

#include "call.h"
#include "context.h"
#include "report.h"

#define DEVICE_QUERY(answer, device)                                                               \
    DRIVER_CALL(NO_RULES);                                                                         \
    REQUIRE(answer, INVALID_VALUE);                                                                \
    REQUIRE(device_exists(device), INVALID_DEVICE)

static int pci_bus(CUdevice device) {
    return FIRST_BUS + settings.gpu_of_device[device];
}

CUresult cuDeviceGetCount(int *count) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(count, INVALID_VALUE);
    *count = settings.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    DEVICE_QUERY(device, ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    DEVICE_QUERY(name && size > 0, device);
    snprintf(name, (size_t)size, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    DEVICE_QUERY(uuid, device);
    *uuid = (CUuuid){"\xc0\xde\x51\xa0\x00\x00\x40\x00\x80"}; /* GPU_UUID_STEM */
    uuid->bytes[15] = (char)settings.gpu_of_device[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
    DEVICE_QUERY(id && size > 0, device);
    snprintf(id, (size_t)size, BUS_ID_FORMAT, PCI_DOMAIN, pci_bus(device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    DEVICE_QUERY(bytes, device);
    *bytes = (size_t)settings.memory_mb << 20;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    DEVICE_QUERY(can, device);
    REQUIRE(device_exists(peer), INVALID_DEVICE);
    *can = device != peer && device_reaches(device, peer);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device,
                                 CUdevice peer) {
    DEVICE_QUERY(value, device);
    REQUIRE(device_exists(peer) && peer != device, INVALID_DEVICE);
    if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
        fatal("peer attribute %d is not simulated", attribute);
    *value = have_nvlink(settings.gpu_of_device[device], settings.gpu_of_device[peer]);
    return CUDA_SUCCESS;
}

/* Attributes that older toolkits do not name. */
enum {
    ATTRIBUTE_MULTICAST_SUPPORTED = 132,
    ATTRIBUTE_MPS_ENABLED = 133,
    ATTRIBUTE_HOST_NUMA_ID = 134
};

static int attribute_value(int attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return (int)settings.sms;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MAX_THREADS_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return MAX_THREADS_PER_SM;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return MAX_BLOCKS_PER_SM;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return PCI_DOMAIN;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return pci_bus(device);
    case ATTRIBUTE_MPS_ENABLED: return (int)settings.mps;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR: return 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: return (int)settings.vmm;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case ATTRIBUTE_HOST_NUMA_ID:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: return 0;
    case ATTRIBUTE_MULTICAST_SUPPORTED: return settings.multicast >= MULTICAST_ON;
    default: fatal("device attribute %d is not simulated", attribute);
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    DEVICE_QUERY(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, device);
    *value = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}
