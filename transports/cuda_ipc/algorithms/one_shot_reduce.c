/* Plans one_shot_reduce.cuh. */
#include "../cuda_ipc.h"

static bool plan(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    const struct tuning *tuning = &ipc->tuning;
    size_t limit = tuning->one_shot_limit / (flow->same_to_all ? 1 : 2);
    return flow->reduces && ipc->comm.size <= MAX_PACKET_RANKS && call->bytes <= limit &&
           (!flow_is_allreduce(flow) ||
            plan_full_width_bytes(ipc, coll) <= tuning->two_shot_above) &&
           plan_packets(ipc, coll, call->bytes, 1, (size_t)ipc->comm.size);
}

static int choose_kernel(const struct coll_work *coll) {
    return coll->table_at ? NO_LONE_KERNEL : packet_kernel_for(coll);
}

const struct algorithm one_shot_reduce_algorithm = {
    plan, one_shot_cost, .kernels = {SUM_KERNEL_NAMES("ipc_one_shot"), "ipc_one_shot_any"},
    .choose_kernel = choose_kernel, .fatbin = cuda_ipc_packet_fatbin};
