/* Plans pair_allreduce.cuh. */
#include "../cuda_ipc.h"

static bool plan(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll) {
    size_t piece = round_up(divide_up(call->bytes, coll->channels), PACK_ROW_BYTES);
    if (ipc->comm.size != 2 || !flow_is_allreduce(&coll->flow) ||
        call->bytes > ipc->tuning.one_shot_limit || piece > PAIR_PACKS * largest_packet_piece(1))
        return false;
    coll->piece = (uint32_t)piece;
    coll->channels = (uint8_t)divide_up(call->bytes, piece);
    return true;
}

const struct algorithm pair_allreduce_algorithm = {
    plan, one_shot_cost, .kernels = {SUM_KERNEL_NAMES("ipc_pair"), "ipc_pair_any"},
    .choose_kernel = sum_kernel_for, .fatbin = cuda_ipc_packet_fatbin};
