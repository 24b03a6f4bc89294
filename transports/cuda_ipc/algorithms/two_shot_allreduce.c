/* Plans two_shot_allreduce.cuh. Its second trip cannot pause, so it declines on a time-sliced GPU.
 */
#include "../cuda_ipc.h"

static bool plan(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll) {
    size_t ranks = (size_t)ipc->comm.size;
    if (!flow_is_allreduce(&coll->flow) || ranks > MAX_PACKET_RANKS || ipc->tuning.is_time_sliced ||
        call->bytes > ipc->tuning.one_shot_limit ||
        !plan_packets(ipc, coll, divide_up(call->bytes, ranks), 1, 2 * ranks))
        return false;
    coll->threads = BLOCK_THREADS;
    return true;
}

static struct estimate cost(const struct cuda_ipc *ipc, const struct call *call,
                            const struct coll_work *coll) {
    double ranks = ipc->comm.size;
    return (struct estimate){
        plan_microseconds(ipc, 1.5, 2 * (double)call->bytes * (ranks - 1) / ranks), "two-shot"};
}

const struct algorithm two_shot_allreduce_algorithm = {
    plan, cost, .kernels = {SUM_KERNEL_NAMES("ipc_two_shot"), "ipc_two_shot_any"},
    .choose_kernel = packet_kernel_for, .fatbin = cuda_ipc_packet_fatbin};
