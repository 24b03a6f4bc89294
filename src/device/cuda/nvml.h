/* NVML, opened at run time. Its header is not part of every toolkit, so the little that we use is
   declared here. */
#ifndef DEVICE_CUDA_NVML_H
#define DEVICE_CUDA_NVML_H

typedef struct nvml_gpu nvml_gpu;

struct nvml_pci_info {
    char short_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

enum { NVML_OK = 0, NVML_MAX_NVLINKS = 36 };
enum { NVML_P2P_READ = 0, NVML_P2P_WRITE = 1, NVML_P2P_NVLINK = 2 };
enum { NVML_END_GPU = 0, NVML_END_CPU = 1, NVML_END_SWITCH = 2 };
enum {
    NVML_ANCESTOR_SWITCH = 10,
    NVML_ANCESTOR_SWITCHES = 20,
    NVML_ANCESTOR_HOST_BRIDGE = 30,
    NVML_ANCESTOR_NUMA_NODE = 40,
    NVML_ANCESTOR_SYSTEM = 50,
};

/* X(name without "nvml", parameters). Each gives NVML_OK or an error. */
#define NVML_FUNCTIONS(X)                                                                          \
    X(Init_v2, void)                                                                               \
    X(DeviceGetHandleByPciBusId_v2, const char *id, nvml_gpu **gpu)                                \
    X(DeviceGetP2PStatus, nvml_gpu *gpu, nvml_gpu *peer, int ability, int *status)                 \
    X(DeviceGetTopologyCommonAncestor, nvml_gpu *gpu, nvml_gpu *peer, int *ancestor)               \
    X(DeviceGetNvLinkState, nvml_gpu *gpu, unsigned link, int *is_active)                          \
    X(DeviceGetNvLinkRemoteDeviceType, nvml_gpu *gpu, unsigned link, int *end)                     \
    X(DeviceGetNvLinkRemotePciInfo_v2, nvml_gpu *gpu, unsigned link, struct nvml_pci_info *end)

struct nvml {
#define NVML_MEMBER(name, ...) int (*name)(__VA_ARGS__);
    NVML_FUNCTIONS(NVML_MEMBER)
};

/* Filled once nvml_find has found a GPU. */
extern struct nvml nvml;

/* NULL without NVML, or if a container or a control group keeps that GPU from this process.
   CUDA_VISIBLE_DEVICES hides none. */
nvml_gpu *nvml_find(const char *bus_id);

#endif
