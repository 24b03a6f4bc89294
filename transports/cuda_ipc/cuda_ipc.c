/* Opens the cuda_ipc transport, and launches each call's kernel. */
#include "cuda_ipc.h"

#include <stdlib.h>

#include "base/clock.h"

static tutti_status ipc_open(const struct services *services, void **state) {
    tutti_status status;
    struct topology topology;
    struct cuda_ipc *ipc = *state = calloc(1, sizeof *ipc);
    if (!ipc)
        return hub_break(services->hub, error_from_errno("allocate the cuda_ipc transport"));
    ipc->device = services->device;
    ipc->link =
        (struct ipc_link){.watch = services->watch,
                          .timeout_ns = (uint64_t)(services->settings->timeout_ms * MILLISECOND),
                          .rank = services->rank,
                          .size = services->size};
    TRY(hub_vote(services->hub, kernels_load(&ipc->kernels, cuda_device_of(ipc->device)->gpu)));
    TRY(topology_learn(&topology, services, ipc->kernels.blocks_per_sm));
    TRY(slab_open(&ipc->slab, services->hub, ipc->device,
                  plan_scratch(ipc, &topology, services->settings)));
    ipc->link.scratch = ipc->slab.base;
    ipc->link.stride = ipc->slab.stride;
    TRY(topology_prove_writes(ipc, services->hub));
done:
    return status;
}

static void ipc_close(void *state) {
    struct cuda_ipc *ipc = state;
    /* A failed set-up may have left its probe running. */
    cu.StreamSynchronize(cuda_device_of(ipc->device)->stream);
    slab_close(&ipc->slab, ipc->device);
    free(ipc);
}

static struct estimate ipc_cost(const void *state, const struct call *call) {
    const struct cuda_ipc *ipc = state;
    double step = ipc->tuning.step_us, transfer = (double)call->bytes / ipc->tuning.bytes_per_us;
    switch (plan_call(ipc, call).algorithm) {
    case ONE_SHOT: return (struct estimate){step + 2 * (ipc->link.size - 1) * transfer, "one-shot"};
    case RELAYED: return (struct estimate){3 * step + transfer, "pipelined relay"};
    default:
        return call_reduces(call) ? (struct estimate){3 * step + 2 * transfer, "pipelined two-shot"}
                                  : (struct estimate){2 * step + transfer, "pipelined"};
    }
}

static tutti_status ipc_submit(void *state, const struct call *call) {
    struct cuda_ipc *ipc = state;
    const struct kernels *kernels = &ipc->kernels;
    struct plan plan = plan_call(ipc, call);
    ipc->link.hash = call->hash;
    if (call_reduces(call)) {
        struct reduce_args args = {ipc->link,   call->send, call->recv,
                                   call->bytes, plan.piece, call->signature.op};
        const CUfunction *by_type =
            plan.algorithm == ONE_SHOT ? kernels->reduce_one_shot : kernels->reduce_pipelined;
        return kernel_launch(by_type[call->signature.type], plan.lanes, &args, call->stream);
    }
    struct move_args args = {ipc->link, move_of(call, ipc->link.size), plan.piece};
    CUfunction kernel = plan.algorithm == ONE_SHOT  ? kernels->move_one_shot
                        : plan.algorithm == RELAYED ? kernels->move_relayed
                                                    : kernels->move_direct;
    return kernel_launch(kernel, plan.lanes, &args, call->stream);
}

const struct transport cuda_ipc_transport = {
    .name = "cuda_ipc",
    .serves_gpus = true,
    .open = ipc_open,
    .close = ipc_close,
    .cost = ipc_cost,
    .submit = ipc_submit,
};
