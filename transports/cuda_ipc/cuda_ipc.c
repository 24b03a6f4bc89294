/* The transports cuda_ipc and cuda_host, as the core sees them. */
#include "cuda_ipc.h"

#include <stdlib.h>

#include "base/clock.h"

static tutti_status map_peers(struct cuda_ipc *ipc, struct topology *topology,
                              const struct services *services) {
    tutti_status status;
    struct dev_comm *comm = &ipc->comm;
    TRY(topology_check_links(topology, services));
    TRY(slab_open(&ipc->slab, services->oob, ipc->device, plan_scratch(ipc, topology, services)));
    comm->scratch = ipc->slab.base;
    comm->stride = (uint32_t)ipc->slab.stride;
    comm->counters = (void *)(comm->scratch + (size_t)comm->rank * comm->stride);
    ipc->header = (void *)((char *)comm->counters + scratch_header_offset(ipc));
    comm->faults = &ipc->header->faults;
    TRY(topology_prove_writes(ipc, services->oob));
done:
    return status;
}

/* The counters stay on the GPU, since PCIe has no atomics that all hosts support. */
static tutti_status map_host_memory(struct cuda_ipc *ipc, struct topology *topology,
                                    const struct services *services) {
    tutti_status status;
    struct dev_comm *comm = &ipc->comm;
    topology->through_host = true;
    size_t bytes = plan_scratch(ipc, topology, services);
    TRY(oob_node_vote(services->oob, slab_open_private(&ipc->slab, ipc->device)));
    TRY(pinned_open(&ipc->pinned, services->oob, ipc->device, bytes));
    comm->scratch = ipc->pinned.on_gpu;
    comm->stride = (uint32_t)ipc->pinned.stride;
    comm->counters = (void *)ipc->slab.base;
    ipc->header = (void *)(comm->counters + 1);
    comm->faults = &ipc->header->faults;
done:
    return status;
}

static tutti_status open_on(const struct services *services, bool through_host, void **state) {
    tutti_status status;
    struct topology topology = {0};
    struct cuda_ipc *ipc = *state = calloc(1, sizeof *ipc);
    if (!ipc)
        return oob_abort(services->oob, error_from_errno("allocate a GPU transport"));
    ipc->device = services->device;
    ipc->settings = services->settings;
    ipc->comm =
        (struct dev_comm){.abort_page = services->abort_page,
                          .timeout_ns = (uint64_t)(services->settings->timeout_ms * MILLISECOND),
                          .rank = services->rank,
                          .size = services->size};
    TRY(oob_node_vote(services->oob, kernels_load(&ipc->kernels, cuda_device_of(ipc->device)->gpu,
                                                  services->size)));
    TRY(topology_learn(&topology, services, ipc->kernels.blocks_per_sm));
    TRY((through_host ? map_host_memory : map_peers)(ipc, &topology, services));
    TRY(colocated_open(ipc, services->oob, topology.colocated));
    if (topology.is_time_sliced)
        TRY(time_slice_open(ipc, services->oob));
    if (ipc->comm.doorbells)
        time_slice_begin(ipc);
    cuda_device_of(ipc->device)->faults = ipc->comm.faults;
    cuda_device_of(ipc->device)->spins_on_peers = !through_host && !ipc->comm.doorbells;
done:
    return status;
}

static tutti_status ipc_open(const struct services *services, void **state) {
    return open_on(services, false, state);
}

static tutti_status host_open(const struct services *services, void **state) {
    return open_on(services, true, state);
}

static void ipc_close(void *state) {
    struct cuda_ipc *ipc = state;
    /* A failed set-up may have left its probe running. */
    cu.StreamSynchronize(cuda_device_of(ipc->device)->stream);
    colocated_close(ipc);
    pinned_close(&ipc->doorbells, ipc->device);
    pinned_close(&ipc->pinned, ipc->device);
    slab_close(&ipc->slab, ipc->device);
    free(ipc);
}

static size_t ipc_scratch_bytes(const void *state) {
    const struct cuda_ipc *ipc = state;
    return ipc->slab.stride;
}

static size_t ipc_pinned_bytes(const void *state) {
    const struct cuda_ipc *ipc = state;
    return ipc->pinned.stride;
}

static struct estimate ipc_cost(const void *state, const struct call *call) {
    const struct cuda_ipc *ipc = state;
    if (call_is_pairwise(call))
        return (struct estimate){plan_microseconds(ipc, 2, (double)call->bytes), "pipelined"};
    struct coll_work coll = plan_coll(ipc, call, ipc->comm.channels);
    return algorithms[coll.algorithm]->cost(ipc, call, &coll);
}

static tutti_status ipc_submit(void *state, const struct call *calls, size_t count,
                               tutti_stream stream) {
    struct submission submission = {state, calls, count};
    submission.ipc->comm.timeout_ns =
        (uint64_t)(submission.ipc->settings->timeout_ms * MILLISECOND);
    return submission.ipc->colocated ? colocated_submit(&submission, stream)
                                     : arrival_launch(&submission, stream);
}

const struct transport cuda_ipc_transport = {
    .name = "cuda_ipc",
    .serves_gpus = true,
    .reaches_memory = true,
    .open = ipc_open,
    .close = ipc_close,
    .scratch_bytes = ipc_scratch_bytes,
    .cost = ipc_cost,
    .submit = ipc_submit,
    .moves_routed = ipc_moves_routed,
    .move_routed = ipc_move_routed,
};

const struct transport cuda_host_transport = {
    .name = "cuda_host",
    .serves_gpus = true,
    .is_backup = true,
    .second_route = &copy_engines_transport,
    .open = host_open,
    .close = ipc_close,
    .scratch_bytes = ipc_scratch_bytes,
    .pinned_bytes = ipc_pinned_bytes,
    .cost = ipc_cost,
    .submit = ipc_submit,
    .moves_routed = ipc_moves_routed,
    .move_routed = ipc_move_routed,
};
