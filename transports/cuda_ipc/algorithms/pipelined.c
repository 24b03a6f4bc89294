/* Plans pipelined.cuh and zcopy.cuh, which take any call. Whether a call is zero-copy depends on
   every rank's buffers, so only the kernels can tell. */
#include <string.h>

#include "../cuda_ipc.h"

/* Less takes a block as long, and would leave no channels to the rest of a group. */
#define LEAST_STEP_BYTES (32 * KIB)
/* A call of more steps is long. */
#define LONG_STEPS ((size_t)2)
#define ROOTED_STEPS ((size_t)6)

/* Every receiver reduces the whole buffer. This cannot be zero-copy, since a peer may be
   overwriting its input with the result. */
static bool is_staged_one_shot(const struct flow *flow) {
    return flow->reduces && flow->same_to_all;
}

/* How many pieces a staging buffer must hold. */
static size_t slots_of(const struct dev_comm *comm, const struct flow *flow) {
    size_t inputs =
        comm->pulls && flow->same_to_all ? 1 : max_size((size_t)flow->senders.count - 1, 1);
    size_t results = comm->pulls ? 1 : (size_t)flow->receivers.count - 1;
    return inputs + (flow->collectors.count > 0 ? results : 0);
}

/* For a piece. Fewer steps gain a short call more than it loses by overflowing L2. */
static size_t room_of(const struct cuda_ipc *ipc, const struct flow *flow, bool is_long) {
    size_t staging = is_long ? ipc->tuning.long_staging_bytes : ipc->comm.staging_bytes;
    return ipc->comm.size == 1 ? MIB : round_down(staging / slots_of(&ipc->comm, flow), RUN_BYTES);
}

/* Through host memory, short steps let writes overlap reads. A rooted call has few of one or the
   other, and gains more by longer steps. */
static size_t host_room_of(const struct cuda_ipc *ipc, const struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    size_t least = room_of(ipc, flow, true);
    if (flow->senders.count > 1 && flow->receivers.count > 1)
        return least;
    size_t wanted = round_down(flow->bytes / (coll->channels * ROOTED_STEPS), RUN_BYTES);
    return min_size(max_size(wanted, least), room_of(ipc, flow, false));
}

/* Uses the fewest iterations that the staging buffer allows, and then the smallest pieces for that
   number, so that the channels finish together. */
static bool plan(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll) {
    const struct dev_comm *comm = &ipc->comm;
    struct flow *flow = &coll->flow;
    /* Pushing every copy of a broadcast would choke its root's link. */
    bool forwards = call->signature.kind == BROADCAST && !comm->pulls && comm->size > 2;
    if (forwards || (is_staged_one_shot(flow) &&
                     plan_full_width_bytes(ipc, coll) > ipc->tuning.staged_one_shot_limit))
        flow_cut_into_shares(flow, comm->size, RUN_BYTES);
    bool is_long =
        flow->own_lengths || flow->bytes > coll->channels * LONG_STEPS * room_of(ipc, flow, false);
    size_t room = ipc->tuning.through_host ? host_room_of(ipc, coll) : room_of(ipc, flow, is_long);
    coll->prefetches = ipc->tuning.prefetches;
    if (flow->own_lengths) {
        coll->piece = (uint32_t)min_size(room, 8 * RUN_BYTES);
        coll->packet_piece = (uint16_t)min_size(
            largest_packet_piece((size_t)comm->size),
            round_down(ipc->tuning.one_shot_limit / 2 / comm->channels, PACK_BYTES));
        return true;
    }
    size_t iterations = divide_up(flow->bytes, coll->channels * room);
    size_t extents = flow->same_to_all && flow->senders.count == 1 ? 1 : (size_t)comm->size;
    size_t piece =
        max_size(divide_up(flow->bytes, iterations * coll->channels), LEAST_STEP_BYTES / extents);
    coll->piece = (uint32_t)min_size(round_up(piece, RUN_BYTES), room);
    coll->channels = (uint8_t)min_size(divide_up(flow->bytes, coll->piece), coll->channels);
    return true;
}

static struct estimate cost(const struct cuda_ipc *ipc, const struct call *call,
                            const struct coll_work *coll) {
    double sent = (ipc->comm.size - 1) * (double)call->bytes;
    if (coll->flow.collectors.count > 0)
        return (struct estimate){plan_microseconds(ipc, 3, 2 * sent / ipc->comm.size),
                                 "pipelined two-shot"};
    return (struct estimate){plan_microseconds(ipc, 2, sent),
                             is_staged_one_shot(&coll->flow) ? "staged one-shot" : "pipelined"};
}

static size_t steps(const struct cuda_ipc *ipc, const struct call *call,
                    const struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    size_t longest = flow->bytes;
    for (int rank = 0; flow->own_lengths && rank < ipc->comm.size; rank++)
        longest = max_size(longest, call->table[ipc->comm.size + rank].bytes);
    size_t iterations = max_size(divide_up(longest, (size_t)coll->channels * coll->piece), 1);
    /* One more step is for zero-copy: a peer's descriptor, or the closing step after this
       rank's. */
    return iterations + (flow->collectors.count > 0) + !is_staged_one_shot(flow);
}

/* The zcopy_desc, and then every rank's part_bases. */
static size_t pack_args(const struct cuda_ipc *ipc, const struct call *call,
                        const struct coll_work *coll, char *args) {
    struct zcopy_desc desc;
    size_t used = sizeof desc;
    if (ipc->tuning.through_host || is_staged_one_shot(&coll->flow) ||
        !call_zcopy_desc(call, &coll->flow, ipc->comm.rank, ipc->comm.size, &desc))
        return 0;
    memcpy(args, &desc, sizeof desc);
    for (int rank = 0; rank < ipc->comm.size; rank++, used += sizeof(struct part_bases)) {
        struct part_bases bases = call_bases(call, rank);
        memcpy(args + used, &bases, sizeof bases);
    }
    return used;
}

/* Those that follow the kernels for aligned sums and moves. */
enum {
    FIRST_ZCOPY = SUM_KERNELS + 1,
    UNALIGNED_MOVE = 2 * FIRST_ZCOPY,
    ANY_REDUCTION,
    ALLTOALLV_KERNEL
};

static int choose_kernel(const struct coll_work *coll) {
    if (coll->table_at)
        return coll->flow.own_lengths && !coll->args_at &&
                       coll->flow.senders.count <= MAX_PACKET_RANKS
                   ? ALLTOALLV_KERNEL
                   : NO_LONE_KERNEL;
    int kernel = sum_kernel_for(coll);
    if (coll->flow.reduces ? kernel < SUM_KERNELS : coll->is_aligned)
        return coll->args_at ? FIRST_ZCOPY + kernel : kernel;
    return coll->args_at ? NO_LONE_KERNEL : coll->flow.reduces ? ANY_REDUCTION : UNALIGNED_MOVE;
}

const struct algorithm pipelined_algorithm = {
    plan,
    cost,
    steps,
    pack_args,
    {SUM_KERNEL_NAMES("ipc_pipelined"), "ipc_pipelined_move", SUM_KERNEL_NAMES("ipc_zcopy"),
     "ipc_zcopy_move", "ipc_pipelined_unaligned", "ipc_pipelined_any", "ipc_alltoallv"},
    .choose_kernel = choose_kernel,
    .fatbin = cuda_ipc_fatbin};
