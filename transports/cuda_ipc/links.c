/* Whether the ranks are to use each other's GPU memory, and the proof that they can. */
#include <string.h>

#include "cuda_ipc.h"
#include "device/cuda/link.h"

/* What one rank finds of its links. Ranks may differ in what they see, and in their variables. */
struct view {
    enum distance distance, level;
    int furthest_peer, unreachable_peer; /* the second may be NO_RANK */
    bool has_level, has_hidden_gpu;
};

static tutti_status look_at_peers(CUdevice own, const struct gpu_address *gpus, int ranks,
                                  struct view *view) {
    tutti_status status = TUTTI_OK;
    memset(view, 0, sizeof *view);
    view->unreachable_peer = NO_RANK;
    view->has_level = nccl_p2p_level(&view->level);
    for (int peer = ranks; peer-- > 0;) {
        struct gpu_link link;
        TRY(link_classify(own, &gpus[peer], &link));
        view->has_hidden_gpu |= link.is_hidden;
        if (!link.has_peer_access)
            view->unreachable_peer = peer;
        if (link.distance >= view->distance) {
            view->distance = link.distance;
            view->furthest_peer = peer;
        }
    }
done:
    return status;
}

static int count_gpus(const struct gpu_address *gpus, int ranks) {
    int count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int first = 0;
        while (memcmp(&gpus[first].uuid, &gpus[rank].uuid, sizeof gpus->uuid) != 0)
            first++;
        count += first == rank;
    }
    return count;
}

/* Host bridges pass peer traffic on slowly, which matters once more than two GPUs compete. */
static tutti_status check_view(const struct view *view, int rank, int gpus) {
    if (view->unreachable_peer != NO_RANK)
        return FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "rank %d has no peer access to the GPU of rank %d; see `nvidia-smi topo -p2p w`", rank,
            view->unreachable_peer);
    if (view->has_level && view->distance > view->level)
        return FAIL(
            TUTTI_ERR_UNSUPPORTED, "NCCL_P2P_LEVEL is %s on rank %d, but its link to rank %d is %s",
            distance_name(view->level), rank, view->furthest_peer, distance_name(view->distance));
    if (!view->has_level && view->distance > DISTANCE_PXB && gpus > 2)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "peer traffic between ranks %d and %d would cross a host bridge; "
                    "NCCL_P2P_LEVEL=%s allows that",
                    rank, view->furthest_peer, distance_name(view->distance));
    return TUTTI_OK;
}

static tutti_status check_views(struct topology *topology, const struct services *services) {
    tutti_status status;
    struct oob *oob = services->oob;
    struct gpu_address own, gpus[TUTTI_MAX_GPU_RANKS];
    struct view mine, views[TUTTI_MAX_GPU_RANKS];
    CUdevice handle = cuda_device_of(services->device)->gpu->handle;
    TRY(oob_node_vote(oob, link_address_of(handle, &own)));
    TRY(oob_node_allgather(oob, &own, gpus, sizeof own));
    TRY(oob_node_vote(oob, look_at_peers(handle, gpus, services->size, &mine)));
    TRY(oob_node_allgather(oob, &mine, views, sizeof mine));
    for (int rank = 0; rank < services->size; rank++) {
        TRY(check_view(&views[rank], rank, count_gpus(gpus, services->size)));
        services->device->links.has_hidden_gpu |= views[rank].has_hidden_gpu;
        if (views[rank].distance > topology->distance)
            topology->distance = views[rank].distance;
    }
done:
    return status;
}

static tutti_status check_enabled(void) {
    return nccl_p2p_is_disabled() ? FAIL(TUTTI_ERR_UNSUPPORTED, "NCCL_P2P_DISABLE is 1") : TUTTI_OK;
}

static tutti_status check_sharing(struct device *device) {
    return cuda_device_of(device)->gpu->shares_memory
               ? TUTTI_OK
               : FAIL(TUTTI_ERR_UNSUPPORTED,
                      "its GPU has no virtual memory management, so peers cannot map its memory");
}

tutti_status topology_check_links(struct topology *topology, const struct services *services) {
    tutti_status status;
    struct device *device = services->device;
    if (services->size == 1)
        return TUTTI_OK;
    device->links.slowest = TUTTI_LINK_HOST_MEMORY;
    TRY(oob_node_vote(services->oob, check_enabled()));
    if (!topology->one_gpu)
        TRY(check_views(topology, services));
    device->links.slowest = link_at(topology->distance);
    TRY(oob_node_vote(services->oob, check_sharing(device)));
done:
    return status;
}

enum probe { WRITES, READS };

static uint64_t probe_value(int rank) {
    return UINT64_C(0x7475747469000000) + (uint64_t)rank;
}

static size_t probes_offset(const struct cuda_ipc *ipc) {
    return scratch_header_offset(ipc) + offsetof(struct scratch_header, probes);
}

static tutti_status run_probe(const struct cuda_ipc *ipc, enum probe probe, CUstream stream) {
    struct probe_args args = {ipc->comm, probes_offset(ipc),
                              probe == WRITES ? probe_value(ipc->comm.rank) : 0};
    tutti_status status = kernel_launch(ipc, ipc->kernels.probe, 1, BLOCK_THREADS, &args, stream);
    return status == TUTTI_OK ? CU(StreamSynchronize, stream) : status;
}

static tutti_status check_probe(const struct cuda_ipc *ipc, enum probe probe, CUstream stream) {
    tutti_status status;
    const struct dev_comm *comm = &ipc->comm;
    uint64_t probes[TUTTI_MAX_GPU_RANKS];
    const char *own = comm->scratch + (size_t)comm->rank * comm->stride + probes_offset(ipc);
    TRY(CU(MemcpyAsync, (CUdeviceptr)probes, (CUdeviceptr)own, sizeof probes, stream));
    TRY(CU(StreamSynchronize, stream));
    for (int peer = 0; peer < comm->size; peer++)
        if (probes[peer] !=
            (probe == READS && peer != comm->rank ? ~probe_value(peer) : probe_value(peer)))
            return FAIL(TUTTI_ERR_UNSUPPORTED,
                        "a test %s from rank %d did not arrive, although the driver reports peer "
                        "access; the usual cause is PCIe ACS or an IOMMU",
                        probe == WRITES ? "write" : "read", peer);
done:
    return status;
}

tutti_status topology_prove_writes(const struct cuda_ipc *ipc, struct oob *oob) {
    tutti_status status = TUTTI_OK;
    CUstream stream = cuda_device_of(ipc->device)->stream;
    const enum probe last = ipc->comm.one_gpu ? WRITES : READS;
    for (enum probe probe = WRITES; probe <= last && status == TUTTI_OK; probe++) {
        TRY(oob_node_vote(oob, run_probe(ipc, probe, stream)));
        status = oob_node_vote(oob, check_probe(ipc, probe, stream));
    }
    if (status == TUTTI_ERR_UNSUPPORTED) {
        ipc->device->links.are_broken = true;
        link_note_broken();
    }
done:
    return status;
}
