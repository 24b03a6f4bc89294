/* The link between two GPUs of this node. */
#ifndef DEVICE_CUDA_LINK_H
#define DEVICE_CUDA_LINK_H

#include <tutti/device.h>

#include "base/nccl_variables.h"
#include "device/cuda/driver.h"

/* How any process of the node can name a GPU, even one that is hidden from it. */
struct gpu_address {
    CUuuid uuid;
    char bus_id[16];
};

struct gpu_link {
    enum distance distance;
    bool is_hidden;       /* the peer is, by CUDA_VISIBLE_DEVICES */
    bool has_peer_access; /* for a hidden peer: nothing speaks against trying */
};

/* Given peer access. */
static inline tutti_link link_at(enum distance distance) {
    return distance == DISTANCE_LOC   ? TUTTI_LINK_SAME_GPU
           : distance == DISTANCE_NVL ? TUTTI_LINK_NVLINK
           : distance <= DISTANCE_PXB ? TUTTI_LINK_PCIE_SWITCH
                                      : TUTTI_LINK_HOST_BRIDGE;
}

tutti_status link_address_of(CUdevice gpu, struct gpu_address *address);
tutti_status link_classify(CUdevice gpu, const struct gpu_address *peer, struct gpu_link *link);

/* The process remembers that peer access has lost data, so that NCCL can be kept from using it. */
void link_note_broken(void);
bool link_any_is_broken(void);

#endif
