/* Classifies a link from NVML. Where that cannot see the peer, sysfs and the driver stand in. */
#include "device/cuda/link.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/pci.h"
#include "device/cuda/device.h"
#include "device/cuda/nvml.h"

tutti_status link_address_of(CUdevice gpu, struct gpu_address *address) {
    tutti_status status;
    *address = (struct gpu_address){0};
    TRY(CU(DeviceGetUuid, &address->uuid, gpu));
    TRY(CU(DeviceGetPCIBusId, address->bus_id, sizeof address->bus_id - 1, gpu));
    for (char *letter = address->bus_id; *letter; letter++)
        *letter = (char)tolower(*letter); /* as in sysfs */
done:
    return status;
}

/* CU_DEVICE_INVALID if it is hidden. */
static tutti_status find_visible(const CUuuid *wanted, CUdevice *found) {
    tutti_status status;
    int visible;
    TRY(CU(DeviceGetCount, &visible));
    for (int ordinal = 0; ordinal < visible; ordinal++) {
        CUuuid uuid;
        TRY(CU(DeviceGet, found, ordinal));
        TRY(CU(DeviceGetUuid, &uuid, *found));
        if (memcmp(&uuid, wanted, sizeof uuid) == 0)
            return TUTTI_OK;
    }
    *found = CU_DEVICE_INVALID;
done:
    return status;
}

enum answer { NO, YES, UNKNOWN };

static enum answer ask_nvml(nvml_gpu *gpu, nvml_gpu *peer, int ability) {
    int status;
    if (!gpu || !peer || nvml.DeviceGetP2PStatus(gpu, peer, ability, &status) != NVML_OK)
        return UNKNOWN;
    return status == NVML_OK ? YES : NO;
}

/* A switch reaches all of the node's GPUs. In a virtual machine it may be of unknown type. */
static bool nvlink_leads_to(nvml_gpu *gpu, unsigned index, const char *bus_id) {
    int is_active, end;
    struct nvml_pci_info pci;
    char end_id[32];
    if (nvml.DeviceGetNvLinkState(gpu, index, &is_active) != NVML_OK || !is_active ||
        nvml.DeviceGetNvLinkRemoteDeviceType(gpu, index, &end) != NVML_OK)
        return false;
    if (end != NVML_END_GPU)
        return end != NVML_END_CPU;
    if (nvml.DeviceGetNvLinkRemotePciInfo_v2(gpu, index, &pci) != NVML_OK)
        return false;
    snprintf(end_id, sizeof end_id, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
    return strcmp(end_id, bus_id) == 0;
}

static bool has_nvlink(nvml_gpu *gpu, nvml_gpu *peer, const char *peer_id) {
    const enum answer answer = ask_nvml(gpu, peer, NVML_P2P_NVLINK);
    for (unsigned index = 0; answer == UNKNOWN && index < NVML_MAX_NVLINKS; index++)
        if (nvlink_leads_to(gpu, index, peer_id))
            return true;
    return answer == YES;
}

static enum distance distance_of_ancestor(int ancestor) {
    return ancestor <= NVML_ANCESTOR_SWITCH      ? DISTANCE_PIX
           : ancestor <= NVML_ANCESTOR_SWITCHES  ? DISTANCE_PXB
           : ancestor <= NVML_ANCESTOR_NUMA_NODE ? DISTANCE_PHB
                                                 : DISTANCE_SYS;
}

tutti_status link_classify(CUdevice gpu, const struct gpu_address *peer, struct gpu_link *link) {
    tutti_status status;
    struct gpu_address own;
    CUdevice visible;
    *link = (struct gpu_link){DISTANCE_LOC, .has_peer_access = true};
    TRY(link_address_of(gpu, &own));
    if (memcmp(&own.uuid, &peer->uuid, sizeof own.uuid) == 0)
        return TUTTI_OK;
    TRY(find_visible(&peer->uuid, &visible));
    nvml_gpu *near = nvml_find(own.bus_id), *far = nvml_find(peer->bus_id);
    int has_access, is_nvlink = near && has_nvlink(near, far, peer->bus_id), ancestor;
    if ((link->is_hidden = visible == CU_DEVICE_INVALID))
        has_access =
            ask_nvml(near, far, NVML_P2P_READ) != NO && ask_nvml(near, far, NVML_P2P_WRITE) != NO;
    else
        TRY(CU(DeviceCanAccessPeer, &has_access, gpu, visible));
    link->has_peer_access = has_access;
    /* The driver does not name the link, but has all atomics only over NVLink. */
    if (!near && !link->is_hidden && has_access)
        TRY(CU(DeviceGetP2PAttribute, &is_nvlink, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
               gpu, visible));
    if (is_nvlink)
        link->distance = DISTANCE_NVL;
    else if (near && far && nvml.DeviceGetTopologyCommonAncestor(near, far, &ancestor) == NVML_OK)
        link->distance = distance_of_ancestor(ancestor);
    else
        link->distance = pci_distance("/sys/bus/pci/devices", own.bus_id, peer->bus_id);
done:
    return status;
}

tutti_status cuda_device_link(int ordinal, int peer, tutti_link *kind) {
    tutti_status status;
    CUdevice own, other;
    struct gpu_address address;
    struct gpu_link link;
    TRY(cuda_choose_ordinal(&ordinal, 0));
    TRY(cuda_choose_ordinal(&peer, 0));
    TRY(CU(DeviceGet, &own, ordinal));
    TRY(CU(DeviceGet, &other, peer));
    TRY(link_address_of(other, &address));
    TRY(link_classify(own, &address, &link));
    *kind = link.has_peer_access ? link_at(link.distance) : TUTTI_LINK_HOST_MEMORY;
done:
    return status;
}

static atomic_bool any_is_broken;

void link_note_broken(void) {
    any_is_broken = true;
}

bool link_any_is_broken(void) {
    return any_is_broken;
}
