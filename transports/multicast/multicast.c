/* The multicast transport as the core sees it: set-up, and the binding of owned regions. */
#include "multicast.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/nccl_variables.h"
#include "base/numbers.h"

extern const unsigned char multicast_fatbin[];

/* Logs why multicast is not used. It follows a vote, so all ranks know the reason. With `warned`
   the first message is a warning. Only lost contact with the peers, or an interrupt, is fatal. */
static tutti_status report_unused(struct oob *oob, const char *what, atomic_flag *warned) {
    if (oob->error.status != TUTTI_OK)
        return oob->error.status;
    tutti_status status = interrupt_check(oob_deadline(oob, 0).interrupt);
    if (status != TUTTI_OK)
        return status;
    if (oob->local_rank == 0)
        log_line(warned && !atomic_flag_test_and_set(warned) ? LOG_WARN : LOG_INFO, "%s: %s", what,
                 tutti_last_error());
    return TUTTI_ERR_UNSUPPORTED;
}

static tutti_status check_wanted(const struct services *services) {
    if (services->settings->multicast_objects == 0)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "TUTTI_MULTICAST_OBJECTS is 0");
    if (nccl_nvls_is_disabled())
        return FAIL(TUTTI_ERR_UNSUPPORTED, "NCCL_NVLS_ENABLE is 0");
    if (!cuda_device_of(services->device)->spins_on_peers)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "it works only beside cuda_ipc, and not on a time-sliced GPU");
    return TUTTI_OK;
}

/* Asking for the occupancy makes a lazy driver load the kernel now. Spinning blocks take at most
   half of this rank's part of the GPU, which leaves the rest to a second communicator. */
static tutti_status load_kernels(struct multicast *multicast, size_t *room) {
    tutti_status status;
    struct gpu *gpu = cuda_device_of(multicast->device)->gpu;
    CUmodule module;
    int sms, blocks;
    TRY(gpu_module(gpu, multicast_fatbin, &module));
    TRY(CU(ModuleGetFunction, &multicast->self_test_kernel, module, "multicast_self_test"));
    TRY(CU(ModuleGetFunction, &multicast->call_kernel, module, "multicast_call"));
    TRY(CU(OccupancyMaxActiveBlocksPerMultiprocessor, &blocks, multicast->call_kernel,
           BLOCK_THREADS, 0));
    TRY(CU(DeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->handle));
    *room = (size_t)sms * min_size((size_t)blocks, BLOCKS_PER_SM) /
            (size_t)multicast->device->sharers / 2;
done:
    return status;
}

static tutti_status set_up(struct multicast *multicast, struct oob *oob) {
    tutti_status status;
    size_t room = 0, rooms[TUTTI_MAX_GPU_RANKS];
    TRY(oob_node_vote(oob, load_kernels(multicast, &room)));
    TRY(oob_node_allgather(oob, &room, rooms, sizeof room));
    for (int rank = 0; rank < oob->local_size; rank++)
        room = min_size(room, rooms[rank]);
    struct slab *slab = &multicast->slab;
    TRY(slab_open(slab, oob, multicast->device, coll_plan_scratch(multicast, max_size(room, 1))));
    multicast->scratch = (struct multicast_mapping){
        .start = {.first = slab->base, .stride = slab->stride}, .bytes = slab->stride};
    TRY(multicast_mapping_open(&multicast->scratch, oob, multicast->device,
                               multicast->settings->multicast_objects));
    multicast->comm.scratch = slab->base;
    multicast->comm.counters = (void *)(slab->base + (size_t)oob->local_rank * slab->stride);
    multicast->comm.stride = (uint32_t)slab->stride;
    TRY(self_test_run(multicast, oob));
done:
    return status;
}

static tutti_status decline(struct oob *oob, bool warns) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    return report_unused(oob, "transport multicast is not used", warns ? &warned : NULL);
}

static tutti_status multicast_open(const struct services *services, void **state) {
    struct oob *oob = services->oob;
    tutti_status status = multicast_check_team(oob, services->device);
    if (status == TUTTI_OK)
        status = oob_node_vote(oob, check_wanted(services));
    /* Most machines have no switch, which is nothing to warn of. */
    if (status != TUTTI_OK)
        return decline(oob, status != TUTTI_ERR_UNSUPPORTED);
    struct multicast *multicast = *state = calloc(1, sizeof *multicast);
    if (!multicast)
        return oob_abort(oob, error_from_errno("allocate the multicast transport"));
    multicast->settings = services->settings;
    multicast->device = services->device;
    multicast->comm =
        (struct dev_comm){.abort_page = services->abort_page,
                          .faults = cuda_device_of(services->device)->faults,
                          .timeout_ns = (uint64_t)(services->settings->timeout_ms * MILLISECOND),
                          .rank = services->rank,
                          .size = services->size};
    return TUTTI_OK;
}

static tutti_status multicast_activate(void *state, struct oob *oob) {
    return set_up(state, oob) == TUTTI_OK ? TUTTI_OK : decline(oob, true);
}

static void multicast_close(void *state) {
    struct multicast *multicast = state;
    multicast_mapping_close(&multicast->scratch, multicast->device);
    slab_close(&multicast->slab, multicast->device);
    free(multicast);
}

static bool has_equal_parts(const struct region *region, int ranks) {
    for (int rank = 1; rank < ranks; rank++)
        if (region->bytes[rank] != region->bytes[0] ||
            region->parts[rank] - region->parts[rank - 1] != region->parts[1] - region->parts[0])
            return false;
    return region->bytes[0] > 0;
}

static tutti_status multicast_map(void *state, struct oob *oob, const struct region *region) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct multicast *multicast = state;
    if (!has_equal_parts(region, oob->local_size))
        return TUTTI_OK;
    struct multicast_mapping mapping = {
        .start = {.first = region->parts[0],
                  .stride = (size_t)(region->parts[1] - region->parts[0])},
        .bytes = region->bytes[0]};
    if (multicast_mapping_open(&mapping, oob, multicast->device,
                               multicast->settings->multicast_objects) != TUTTI_OK) {
        tutti_status status =
            report_unused(oob, "transport multicast will stage the calls on a buffer", &warned);
        return status == TUTTI_ERR_UNSUPPORTED ? oob->error.status : status;
    }
    /* The scratch counts towards the cap, so an entry is free. */
    struct region_mapping *entry = multicast->regions;
    while (atomic_load(&entry->serial))
        entry++;
    entry->mapping = mapping;
    atomic_store(&entry->serial, region->serial);
    return TUTTI_OK;
}

static void multicast_unmap(void *state, const struct region *region) {
    struct multicast *multicast = state;
    for (size_t i = 0; i < COUNT_OF(multicast->regions); i++) {
        struct region_mapping *entry = &multicast->regions[i];
        if (atomic_load(&entry->serial) == region->serial) {
            multicast_mapping_close(&entry->mapping, multicast->device);
            atomic_store(&entry->serial, 0);
        }
    }
}

static size_t multicast_scratch_bytes(const void *state) {
    const struct multicast *multicast = state;
    return multicast->slab.stride;
}

const struct transport multicast_transport = {
    .name = "multicast",
    .serves_gpus = true,
    .declines = true,
    .reaches_memory = true,
    .open = multicast_open,
    .activate = multicast_activate,
    .close = multicast_close,
    .map = multicast_map,
    .unmap = multicast_unmap,
    .scratch_bytes = multicast_scratch_bytes,
    .cost = coll_cost,
    .submit = coll_submit,
};
