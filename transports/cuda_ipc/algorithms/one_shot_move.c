/* Plans one_shot_move.cuh, which also serves every call that has no data. */
#include "../cuda_ipc.h"

static bool plan(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    size_t ranks = (size_t)ipc->comm.size;
    if (flow->own_lengths || (flow->reduces && call->bytes > 0) ||
        call->bytes > ipc->tuning.one_shot_limit / 2 ||
        !plan_packets(ipc, coll, call->bytes, ranks, ranks))
        return false;
    coll->flow.reduces = false; /* so that an empty scaled sum exchanges no scalars */
    return true;
}

static int choose_kernel(const struct coll_work *coll) {
    return coll->table_at ? NO_LONE_KERNEL : 0;
}

const struct algorithm one_shot_move_algorithm = {
    plan, one_shot_cost, .kernels = {"ipc_one_shot_move"}, .choose_kernel = choose_kernel,
    .fatbin = cuda_ipc_packet_fatbin};
