/* The simulated libnvidia-ml.so.1: what NVML says of the links of CUSIM_MACHINE. It restates NVML's
   numbers, so as not to depend on what the library declares. */
#include <stdio.h>
#include <strings.h>

#include "driver/settings.h"

enum {
    SUCCESS = 0,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    DRIVER_NOT_LOADED = 9
};
enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5, CAPS_NVLINK = 2 };
enum { TOPOLOGY_SINGLE = 10, TOPOLOGY_NODE = 40, TOPOLOGY_SYSTEM = 50 };
enum { TYPE_GPU = 0, TYPE_SWITCH = 2, NVLINKS = 18, BRIDGED_NVLINKS = 12 };

struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

/* A handle points at its GPU's number. */
static const int handles[MAX_GPUS] = {0, 1, 2, 3, 4, 5, 6, 7};

#define EXPORTED(name, ...)                                                                        \
    __attribute__((visibility("default"))) int name(__VA_ARGS__);                                  \
    int name(__VA_ARGS__)

EXPORTED(nvmlInit_v2, void) {
    settings_read();
    return settings.nvml == NVML_OFF ? DRIVER_NOT_LOADED : SUCCESS;
}

EXPORTED(nvmlDeviceGetHandleByPciBusId_v2, const char *id, const int **handle) {
    for (int gpu = 0; gpu < settings.gpus; gpu++) {
        char own[32];
        snprintf(own, sizeof own, BUS_ID_FORMAT, PCI_DOMAIN, FIRST_BUS + gpu);
        if (strcasecmp(own, id) != 0)
            continue;
        *handle = &handles[gpu];
        return settings.nvml == NVML_VISIBLE && device_of_gpu(gpu) < 0 ? NO_PERMISSION : SUCCESS;
    }
    return NOT_FOUND;
}

EXPORTED(nvmlDeviceGetP2PStatus, const int *gpu, const int *peer, int index, int *status) {
    const bool works =
        index == CAPS_NVLINK ? have_nvlink(*gpu, *peer) : settings.reaches[*gpu][*peer];
    *status = works ? P2P_OK : P2P_NOT_SUPPORTED;
    return SUCCESS;
}

EXPORTED(nvmlDeviceGetTopologyCommonAncestor, const int *gpu, const int *peer, int *level) {
    *level = *gpu / GPUS_PER_SOCKET != *peer / GPUS_PER_SOCKET ? TOPOLOGY_SYSTEM
             : settings.machine == MACHINE_SOCKETS             ? TOPOLOGY_SINGLE
                                                               : TOPOLOGY_NODE;
    return SUCCESS;
}

EXPORTED(nvmlDeviceGetNvLinkState, const int *gpu, unsigned link, int *is_active) {
    if (link >= NVLINKS)
        return INVALID_ARGUMENT;
    *is_active = settings.machine == MACHINE_NVLINK || link >= NVLINKS - BRIDGED_NVLINKS;
    return have_nvlink(*gpu, *gpu ^ 1) ? SUCCESS : NOT_SUPPORTED;
}

EXPORTED(nvmlDeviceGetNvLinkRemoteDeviceType, const int *gpu, unsigned link, int *type) {
    int is_active;
    *type = settings.machine == MACHINE_NVLINK ? TYPE_SWITCH : TYPE_GPU;
    return nvmlDeviceGetNvLinkState(gpu, link, &is_active);
}

EXPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2, const int *gpu, unsigned link, struct pci_info *pci) {
    *pci = (struct pci_info){.domain = PCI_DOMAIN, .bus = (unsigned)(FIRST_BUS + (*gpu ^ 1))};
    return settings.machine == MACHINE_PAIRS ? SUCCESS : NOT_SUPPORTED;
}
