/* Which GPUs the ranks are on, and which of them they share. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "cuda_ipc.h"

/* GPUs are known by UUID, since each process may see them in its own order. */
struct gpu_info {
    CUuuid uuid;
    uint64_t process;
    int under_mps;
    int resident_blocks;
    int known_sharers; /* a parent's ranks use the GPU too, from its other children */
};

static bool same_gpu(const CUuuid *a, const CUuuid *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static bool is_under_mps(CUdevice handle) {
    /* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which CUDA has from 12.3 on. */
    const CUdevice_attribute mps_enabled = (CUdevice_attribute)133;
    int enabled;
    if (cu.DeviceGetAttribute(&enabled, mps_enabled, handle) == CUDA_SUCCESS)
        return enabled;
    char control[PATH_MAX];
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    snprintf(control, sizeof control, "%s/control", folder ? folder : "/tmp/nvidia-mps");
    return access(control, F_OK) == 0;
}

static tutti_status query_gpu(struct gpu_info *info, CUdevice handle, int blocks_per_sm) {
    tutti_status status;
    int sms;
    TRY(CU(DeviceGetUuid, &info->uuid, handle));
    TRY(CU(DeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle));
    info->resident_blocks = sms * blocks_per_sm;
    info->process = process_token();
    info->under_mps = is_under_mps(handle);
done:
    return status;
}

static int own_sharers(const struct gpu_info *gpus, int ranks, int rank) {
    int sharers = 1;
    for (int other = 0; other < ranks; other++)
        sharers += other != rank && same_gpu(&gpus[rank].uuid, &gpus[other].uuid);
    return sharers;
}

static int all_sharers(const struct gpu_info *gpus, int ranks, int rank) {
    int sharers = own_sharers(gpus, ranks, rank);
    return sharers > gpus[rank].known_sharers ? sharers : gpus[rank].known_sharers;
}

/* Blocks spin, so those of all the ranks on a GPU must be resident together. They take half of the
   room, which leaves the other half to a second communicator. */
static tutti_status count_blocks(struct topology *topology, const struct gpu_info *gpus,
                                 int ranks) {
    topology->max_blocks = INT_MAX;
    topology->one_gpu = own_sharers(gpus, ranks, 0) == ranks;
    for (int rank = 0; rank < ranks; rank++) {
        int sharers = all_sharers(gpus, ranks, rank);
        int room = gpus[rank].resident_blocks / sharers, blocks = room > 1 ? room / 2 : room;
        if (blocks == 0)
            return FAIL(TUTTI_ERR_UNSUPPORTED,
                        "%d ranks share the GPU of rank %d, which has room for the kernels of %d",
                        sharers, rank, gpus[rank].resident_blocks);
        if (blocks < topology->max_blocks)
            topology->max_blocks = blocks;
    }
    return TUTTI_OK;
}

static void find_sharing(struct topology *topology, const struct gpu_info *gpus, int ranks,
                         int own) {
    topology->is_time_sliced = false;
    topology->colocated = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct gpu_info *info = &gpus[rank];
        /* The parent's other children are time-sliced on the GPU too. */
        bool has_other_sharers = info->known_sharers > own_sharers(gpus, ranks, rank);
        for (const struct gpu_info *other = gpus; other < gpus + ranks; other++)
            topology->is_time_sliced |= !info->under_mps && other->process != info->process &&
                                        (has_other_sharers || same_gpu(&other->uuid, &info->uuid));
        if (info->process == gpus[own].process && same_gpu(&info->uuid, &gpus[own].uuid))
            topology->colocated |= UINT64_C(1) << rank;
    }
}

tutti_status topology_learn(struct topology *topology, const struct services *services,
                            int blocks_per_sm) {
    tutti_status status;
    struct gpu_info mine = {.known_sharers = services->device->sharers}, gpus[TUTTI_MAX_GPU_RANKS];
    CUdevice handle = cuda_device_of(services->device)->gpu->handle;
    TRY(oob_node_vote(services->oob, query_gpu(&mine, handle, blocks_per_sm)));
    TRY(oob_node_allgather(services->oob, &mine, gpus, sizeof mine));
    topology->distance = DISTANCE_LOC;
    TRY(count_blocks(topology, gpus, services->size));
    find_sharing(topology, gpus, services->size, services->rank);
    services->device->sharers = all_sharers(gpus, services->size, services->rank);
done:
    return status;
}
