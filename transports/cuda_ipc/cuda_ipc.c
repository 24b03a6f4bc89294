/* The cuda_ipc transport as the core sees it. */
#include "cuda_ipc.h"

#include <stdlib.h>

#include "base/clock.h"

static tutti_status ipc_open(const struct services *services, void **state) {
    tutti_status status;
    struct topology topology;
    struct cuda_ipc *ipc = *state = calloc(1, sizeof *ipc);
    if (!ipc)
        return oob_abort(services->oob, error_from_errno("allocate the cuda_ipc transport"));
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
    TRY(topology_check_links(&topology, services));
    TRY(slab_open(&ipc->slab, services->oob, ipc->device, plan_scratch(ipc, &topology, services)));
    ipc->comm.scratch = ipc->slab.base;
    ipc->comm.stride = (uint32_t)ipc->slab.stride;
    char *own = ipc->slab.base + (size_t)services->rank * ipc->slab.stride;
    ipc->comm.faults = &((struct scratch_header *)(own + scratch_header_offset(ipc)))->faults;
    TRY(topology_prove_writes(ipc, services->oob));
    TRY(colocated_open(ipc, services->oob, topology.colocated));
    if (topology.is_time_sliced)
        TRY(time_slice_open(ipc, services->oob));
    if (ipc->comm.doorbells)
        time_slice_begin(ipc);
    else
        cuda_device_of(ipc->device)->faults = ipc->comm.faults;
done:
    return status;
}

static void ipc_close(void *state) {
    struct cuda_ipc *ipc = state;
    /* A failed set-up may have left its probe running. */
    cu.StreamSynchronize(cuda_device_of(ipc->device)->stream);
    colocated_close(ipc);
    time_slice_close(ipc);
    slab_close(&ipc->slab, ipc->device);
    free(ipc);
}

static size_t ipc_scratch_bytes(const void *state) {
    const struct cuda_ipc *ipc = state;
    return ipc->slab.stride;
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
};
