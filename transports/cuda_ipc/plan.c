/* Sizes the scratch, and cuts each collective into channels and pieces. */
#include "base/numbers.h"
#include "cuda_ipc.h"

struct interconnect {
    double step_us;       /* one exchange of flags */
    double bytes_per_us;  /* that one rank can push */
    size_t channels;      /* enough to fill the link */
    size_t staging_bytes; /* over all of a GPU's channels */
    size_t slot_bytes;
};

/* Fitted on Hopper GPUs under MPS. The ranks split the bandwidth, and all their staging buffers
   stay in L2. */
static const struct interconnect SHARED_GPU = {2.5, 1600e3, MAX_CHANNELS, MAX_CHANNELS * 88 * KIB,
                                               128 * KIB};
/* With two ranks a staging buffer has only two slots, so it can be smaller. */
#define PAIR_STAGING_BYTES (MAX_CHANNELS * (64 * KIB))
/* Without MPS each step costs a context switch, so the staging buffers are large. */
static const struct interconnect TIME_SLICED = {2.5, 1600e3, MAX_CHANNELS, 0, 256 * KIB};
#define TIME_SLICED_STAGING_BYTES (16 * MIB)
/* From the published latency and bandwidth of NVLink, and not measured. */
static const struct interconnect BETWEEN_GPUS = {3.0, 250e3, 32, 8 * MIB, 128 * KIB};
/* A single rank stages only what it sends to itself, which fits in a BLOCK_PRIVATE. */
static const struct interconnect SINGLE_RANK = {2.5, 1600e3, 64, 0, 32 * KIB};

enum { MAX_PIPES_PER_PAIR = 16, MAX_PIPES_ALONE = 4 };

/* Beside a step of this size, its exchange of flags is short. */
#define MAX_STAGING_BYTES (512 * KIB)
/* The most scratch that a rank uses for LL packets. */
#define LL_BUDGET (8 * MIB)
/* One packet for each thread of a block. */
#define LL_BLOCK_DATA ((size_t)BLOCK_THREADS * LL_PACKET_DATA)

static void plan_packets(struct cuda_ipc *ipc, const struct settings *settings) {
    struct ipc_dev_comm *comm = &ipc->comm;
    struct tuning *tuning = &ipc->tuning;
    size_t ranks = (size_t)comm->size;
    if (ranks == 1)
        return;
    /* LL packets save the fence, which is half of a step's time, but double the bytes. On one GPU
       they are also slower once a thread handles several. */
    size_t break_even = comm->one_gpu
                            ? min_size(2 * MIB / (ranks * ranks), comm->channels * LL_BLOCK_DATA)
                            : (size_t)(tuning->step_us / 2 * tuning->bytes_per_us) / (ranks - 1);
    size_t most = LL_BUDGET / (2 * ranks * LL_PACKET_BYTES / LL_PACKET_DATA);
    tuning->one_shot_limit =
        min_size(setting_or(settings->one_shot_limit, round_down(break_even, KIB)), most);
    size_t piece = max_size(divide_up(tuning->one_shot_limit, comm->channels), LL_BLOCK_DATA);
    comm->packet_count = (uint32_t)(round_up(piece, LL_ROW_DATA) / LL_PACKET_DATA);
}

/* Up to here, a reduction's second step takes longer than the traffic that it saves. */
static size_t staged_break_even(const struct cuda_ipc *ipc, const struct topology *topology) {
    size_t ranks = (size_t)ipc->comm.size;
    if (topology->is_time_sliced)
        return SIZE_MAX;
    if (topology->one_gpu)
        return round_down(min_size(16 * MIB / (ranks * ranks), 2 * MIB), KIB);
    return round_down((size_t)(ipc->tuning.step_us * ipc->tuning.bytes_per_us) * ranks /
                          max_size((ranks - 1) * (ranks - 2), 1),
                      KIB);
}

static void plan_staging(struct cuda_ipc *ipc, const struct interconnect *kind,
                         const struct topology *topology, const struct settings *settings) {
    struct ipc_dev_comm *comm = &ipc->comm;
    size_t ranks = (size_t)comm->size, channels = comm->channels;
    if (ranks == 1)
        return;
    size_t all = comm->one_gpu && ranks == 2 ? PAIR_STAGING_BYTES : kind->staging_bytes;
    size_t blocks = channels * (comm->one_gpu ? ranks : 1);
    comm->prefetches = blocks <= MAX_CHANNELS / 2;
    size_t usual = topology->is_time_sliced
                       ? round_up(divide_up(TIME_SLICED_STAGING_BYTES, channels), RUN_BYTES)
                       : min_size(all / blocks, MAX_STAGING_BYTES);
    size_t staging = setting_or(settings->chunk_size, usual * channels) / channels;
    /* A staging buffer holds at least a run for each sender and for each result. */
    comm->staging_bytes =
        (uint32_t)max_size(round_down(staging, RUN_BYTES), 2 * (ranks - 1) * RUN_BYTES);
    size_t one_iteration =
        channels * round_down(comm->staging_bytes / (comm->one_gpu ? 1 : ranks - 1), RUN_BYTES);
    size_t limit = settings->one_shot_limit == 0 ? 0 : staged_break_even(ipc, topology);
    ipc->tuning.staged_one_shot_limit =
        min_size(setting_or(settings->staged_one_shot_limit, limit), one_iteration);
}

size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct services *services) {
    const struct settings *settings = services->settings;
    struct ipc_dev_comm *comm = &ipc->comm;
    size_t ranks = (size_t)comm->size;
    const struct interconnect *kind = ranks == 1                 ? &SINGLE_RANK
                                      : topology->is_time_sliced ? &TIME_SLICED
                                      : topology->one_gpu        ? &SHARED_GPU
                                                                 : &BETWEEN_GPUS;
    size_t cap = setting_or(settings->max_blocks, SIZE_MAX), room = (size_t)topology->max_blocks;
    ipc->tuning = (struct tuning){.max_blocks = min_size(cap, room),
                                  .step_us = kind->step_us,
                                  .bytes_per_us =
                                      kind->bytes_per_us / (double)(topology->one_gpu ? ranks : 1)};
    /* One block is kept for the pipes of a group whose collectives take every channel. */
    size_t wanted = ranks == 1
                        ? kind->channels
                        : min_size(setting_or(settings->blocks, kind->channels), MAX_CHANNELS);
    size_t channels = max_size(min_size(min_size(wanted, cap), room - 1), 1);
    comm->channels = (uint32_t)channels;
    comm->one_gpu = topology->one_gpu;
    plan_packets(ipc, settings);
    plan_staging(ipc, kind, topology, settings);
    size_t extras = ranks == 1 ? 0 : round_up(ranks * CHANNEL_EXTRA_BYTES, 512);
    comm->channel_bytes =
        (uint32_t)(sizeof(struct channel_header) + extras +
                   2 * (ranks * comm->packet_count * LL_PACKET_BYTES + comm->staging_bytes));
    comm->pipes_offset = sizeof(struct scratch_header) + channels * comm->channel_bytes;

    /* A ring sends and receives at once, each on half of the blocks. */
    size_t pipes = min_size(ranks == 1 ? MAX_PIPES_ALONE : MAX_PIPES_PER_PAIR, MAX_PIPES / ranks);
    comm->pipes = (uint32_t)max_size(min_size(pipes, channels / 2), 1);
    size_t slot =
        min_size(setting_or(settings->chunk_size, SIZE_MAX) / comm->pipes, kind->slot_bytes);
    comm->slot_bytes = (uint32_t)max_size(round_down(slot, RUN_BYTES), RUN_BYTES);
    size_t pipe_bytes = sizeof(struct pipe_header) + 2 * (size_t)comm->slot_bytes;
    return comm->pipes_offset + (services->has_transfers ? ranks * comm->pipes * pipe_bytes : 0);
}

/* A thread for each packet that the channel pushes or takes, while there are channels to spare. */
static void plan_one_shot(const struct ipc_dev_comm *comm, struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    bool one_packet_each = flow->same_to_all && (flow->reduces || flow->senders.count == 1);
    size_t piece = LL_BLOCK_DATA / (one_packet_each ? 1 : (size_t)comm->size);
    piece = max_size(round_down(piece, LL_ROW_DATA),
                     round_up(divide_up(max_size(flow->bytes, 1), comm->channels), LL_ROW_DATA));
    coll->one_shot = true;
    coll->piece = (uint32_t)piece;
    coll->channels = (uint32_t)max_size(divide_up(flow->bytes, piece), 1);
}

/* How many pieces a staging buffer must hold. */
static size_t slots_of(const struct ipc_dev_comm *comm, const struct flow *flow) {
    size_t inputs =
        comm->one_gpu && flow->same_to_all ? 1 : max_size((size_t)flow->senders.count - 1, 1);
    size_t results = comm->one_gpu ? 1 : (size_t)flow->receivers.count - 1;
    return inputs + (flow->collectors.count > 0 ? results : 0);
}

/* Uses the fewest iterations that the staging buffer allows, and then the smallest pieces for that
   number, so that the channels finish together. */
static void plan_pipeline(const struct ipc_dev_comm *comm, struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    size_t room =
        comm->size == 1 ? MIB : round_down(comm->staging_bytes / slots_of(comm, flow), RUN_BYTES);
    if (flow->own_lengths) {
        coll->piece = (uint32_t)min_size(room, 8 * RUN_BYTES);
        coll->channels = comm->channels;
        return;
    }
    size_t iterations = divide_up(flow->bytes, comm->channels * room);
    coll->piece =
        (uint32_t)round_up(divide_up(flow->bytes, iterations * comm->channels), RUN_BYTES);
    coll->channels = (uint32_t)min_size(divide_up(flow->bytes, coll->piece), comm->channels);
}

struct coll_work plan_coll(const struct cuda_ipc *ipc, const struct call *call) {
    const struct ipc_dev_comm *comm = &ipc->comm;
    struct coll_work coll = {
        .flow = call_lower(call, comm->size), .scalar = call->scalar, .hash = call->hash};
    struct flow *flow = &coll.flow;
    /* Pushing every copy of a broadcast would choke its root's link. */
    bool forwards = call->signature.kind == BROADCAST && !comm->one_gpu && comm->size > 2;
    bool has_two_phases = forwards || (flow->reduces && flow->same_to_all);
    /* The other collectives send a different packet to each peer, so their limit is half. */
    if (!flow->own_lengths &&
        flow->bytes <= ipc->tuning.one_shot_limit / (has_two_phases ? 1 : 2)) {
        plan_one_shot(comm, &coll);
        return coll;
    }
    if (has_two_phases && (forwards || flow->bytes > ipc->tuning.staged_one_shot_limit))
        flow_cut_into_shares(flow, comm->size, RUN_BYTES);
    plan_pipeline(comm, &coll);
    return coll;
}

size_t plan_waits(const struct cuda_ipc *ipc, const struct call *call) {
    const struct ipc_dev_comm *comm = &ipc->comm;
    /* A pipe holds two slots, and a receiver may find only one of them filled. */
    if (call_is_pairwise(call))
        return 1 + call->bytes / ((size_t)comm->pipes * comm->slot_bytes);
    struct coll_work coll = plan_coll(ipc, call);
    size_t preambles = coll.flow.own_lengths || coll.flow.op == OP_SCALED_SUM,
           longest = coll.flow.bytes;
    if (coll.one_shot)
        return preambles + 1;
    for (int rank = 0; coll.flow.own_lengths && rank < comm->size; rank++)
        longest = max_size(longest, call->table[comm->size + rank].bytes);
    size_t iterations = max_size(divide_up(longest, (size_t)coll.channels * coll.piece), 1);
    /* One more step is for zero-copy: a peer's descriptor, or the closing step after this
       rank's. */
    return preambles + iterations + (coll.flow.collectors.count > 0) +
           !coll_is_staged_one_shot(&coll);
}
