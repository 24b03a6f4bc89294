/* Launches the kernels of routed_kernels.cu. */
#include "base/clock.h"
#include "base/numbers.h"
#include "cuda_ipc.h"
#include "routed_work.h"

/* Ranks that share a process and a GPU need one kernel for all, and a single rank has no staging
   buffers. */
bool ipc_moves_routed(const void *state) {
    const struct cuda_ipc *ipc = state;
    return ipc->comm.size > 1 && !ipc->any_colocated;
}

tutti_status ipc_move_routed(void *state, const struct routed_args *args, uint64_t hash,
                             tutti_stream stream) {
    struct cuda_ipc *ipc = state;
    const struct dev_comm *comm = &ipc->comm;
    bool pulls = comm->pulls && args->kind == ROUTED_DISPATCH;
    size_t room = pulls ? ipc->tuning.long_staging_bytes
                        : round_down(comm->staging_bytes / (size_t)comm->size, 128);
    struct routed_launch launch = {*comm, *args, round_layout_of(args, room), hash,
                                   pulls ? 0 : (uint32_t)room};
    launch.comm.timeout_ns = (uint64_t)(ipc->settings->timeout_ms * MILLISECOND);
    launch.comm.doorbell = COLLECTIVES_DOORBELL;
    CUfunction kernel = ipc->kernels.routed[routed_variant_of(args)];
    /* A call that has just made its plan knows that all ranks are here. */
    tutti_status status =
        args->makes_plan ? TUTTI_OK : arrival_await(ipc, args->length * args->row_bytes, stream);
    if (status != TUTTI_OK)
        return status;
    if (!comm->doorbells)
        return kernel_launch(ipc, kernel, comm->channels, BLOCK_THREADS, &launch, stream);
    /* Without a bound, the peers probably have about as much as this rank. */
    struct round_layout layout = launch.layout;
    uint64_t longest = args->longest                    ? args->longest
                       : args->kind == ROUTED_ALLTOALLV ? args->length * args->row_bytes
                                                        : args->length;
    uint64_t waits =
        routed_exchanges(args, round_layout_fit(&layout, args, longest, comm->channels));
    return time_slice_attempts(ipc, kernel, comm->channels, waits + 1, &launch.comm, stream);
}
