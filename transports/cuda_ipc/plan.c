/* Sizes the scratch, and cuts each collective into lanes and pieces. */
#include "base/numbers.h"
#include "cuda_ipc.h"

struct link_kind {
    double step_us;      /* one exchange of flags */
    double bytes_per_us; /* that one rank can push */
    size_t lanes;        /* enough to fill the link */
    size_t stage_bytes;  /* over all of a GPU's lanes */
    size_t slot_bytes;
};

/* Fitted on Hopper GPUs under MPS. The ranks split the bandwidth, and all their stages stay in L2.
 */
static const struct link_kind SHARED_GPU = {2.5, 1600e3, MOST_LANES, MOST_LANES * 88 * KIB,
                                            128 * KIB};
/* A stage of two ranks is cut in just two pieces, so it can be smaller. */
#define PAIR_STAGE_BYTES (MOST_LANES * (64 * KIB))
/* Without MPS a step costs a change of process, so the stages are large. */
static const struct link_kind TAKING_TURNS = {2.5, 1600e3, MOST_LANES, 0, 256 * KIB};
#define TURN_BYTES (16 * MIB)
/* From the published latency and bandwidth of NVLink, and not measured. */
static const struct link_kind BETWEEN_GPUS = {3.0, 250e3, 32, 8 * MIB, 128 * KIB};
/* A lone rank stages only what it sends to itself. It fits in the device's private memory. */
static const struct link_kind ALONE = {2.5, 1600e3, 64, 0, 32 * KIB};

enum { MOST_PIPES_PER_PAIR = 16, MOST_PIPES_ALONE = 4 };

/* Beside a step of this size, its exchange of flags is short. */
#define LONGEST_STAGE (512 * KIB)
/* What a rank may spend on lines. */
#define LINE_BUDGET (8 * MIB)
/* One line for each thread of a block. */
#define BLOCK_LINE_DATA ((size_t)BLOCK_THREADS * LINE_DATA)

static void plan_lines(struct cuda_ipc *ipc, const struct settings *settings) {
    struct ipc_link *link = &ipc->link;
    struct tuning *tuning = &ipc->tuning;
    size_t ranks = (size_t)link->size;
    if (ranks == 1)
        return;
    /* Lines save the half of a step that is its fence, and double the bytes. On one GPU they also
       lose once a thread has several. */
    size_t break_even = link->one_gpu
                            ? min_size(2 * MIB / (ranks * ranks), link->lanes * BLOCK_LINE_DATA)
                            : (size_t)(tuning->step_us / 2 * tuning->bytes_per_us) / (ranks - 1);
    size_t most = LINE_BUDGET / (2 * ranks * LINE_BYTES / LINE_DATA);
    tuning->one_shot_limit =
        min_size(setting_or(settings->one_shot_limit, round_down(break_even, KIB)), most);
    size_t piece = max_size(divide_up(tuning->one_shot_limit, link->lanes), BLOCK_LINE_DATA);
    link->line_count = (uint32_t)(round_up(piece, LINE_ROW_DATA) / LINE_DATA);
}

/* Up to here, a reduction's second step takes longer than the traffic that it saves. */
static size_t staged_break_even(const struct cuda_ipc *ipc, const struct topology *topology) {
    size_t ranks = (size_t)ipc->link.size;
    if (topology->takes_turns)
        return SIZE_MAX;
    if (topology->one_gpu)
        return round_down(min_size(16 * MIB / (ranks * ranks), 2 * MIB), KIB);
    return round_down((size_t)(ipc->tuning.step_us * ipc->tuning.bytes_per_us) * ranks /
                          max_size((ranks - 1) * (ranks - 2), 1),
                      KIB);
}

static void plan_stages(struct cuda_ipc *ipc, const struct link_kind *kind,
                        const struct topology *topology, const struct settings *settings) {
    struct ipc_link *link = &ipc->link;
    size_t ranks = (size_t)link->size, lanes = link->lanes;
    if (ranks == 1)
        return;
    size_t all = link->one_gpu && ranks == 2 ? PAIR_STAGE_BYTES : kind->stage_bytes;
    size_t blocks = lanes * (link->one_gpu ? ranks : 1);
    link->prefetches = blocks <= MOST_LANES / 2;
    size_t usual = topology->takes_turns ? round_up(divide_up(TURN_BYTES, lanes), RUN_BYTES)
                                         : min_size(all / blocks, LONGEST_STAGE);
    size_t stage = setting_or(settings->chunk_size, usual * lanes) / lanes;
    /* A stage holds at least a run for each sender and for each result. */
    link->stage_bytes =
        (uint32_t)max_size(round_down(stage, RUN_BYTES), 2 * (ranks - 1) * RUN_BYTES);
    size_t one_turn =
        lanes * round_down(link->stage_bytes / (link->one_gpu ? 1 : ranks - 1), RUN_BYTES);
    size_t limit = settings->one_shot_limit == 0 ? 0 : staged_break_even(ipc, topology);
    ipc->tuning.staged_one_shot_limit =
        min_size(setting_or(settings->staged_one_shot_limit, limit), one_turn);
}

size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct settings *settings) {
    struct ipc_link *link = &ipc->link;
    size_t ranks = (size_t)link->size;
    const struct link_kind *kind = ranks == 1              ? &ALONE
                                   : topology->takes_turns ? &TAKING_TURNS
                                   : topology->one_gpu     ? &SHARED_GPU
                                                           : &BETWEEN_GPUS;
    size_t cap = setting_or(settings->max_blocks, SIZE_MAX), room = (size_t)topology->max_blocks;
    ipc->tuning = (struct tuning){.max_blocks = min_size(cap, room),
                                  .step_us = kind->step_us,
                                  .bytes_per_us =
                                      kind->bytes_per_us / (double)(topology->one_gpu ? ranks : 1)};
    /* One block is kept for the pipes of a group whose collectives take every lane. */
    size_t wanted =
        ranks == 1 ? kind->lanes : min_size(setting_or(settings->blocks, kind->lanes), MOST_LANES);
    size_t lanes = max_size(min_size(min_size(wanted, cap), room - 1), 1);
    link->lanes = (uint32_t)lanes;
    link->one_gpu = topology->one_gpu;
    plan_lines(ipc, settings);
    plan_stages(ipc, kind, topology, settings);
    size_t extras = ranks == 1 ? 0 : round_up(ranks * LANE_EXTRA_BYTES, 512);
    link->lane_bytes = (uint32_t)(sizeof(struct lane_header) + extras +
                                  2 * (ranks * link->line_count * LINE_BYTES + link->stage_bytes));
    link->pipes_offset = sizeof(struct scratch_header) + lanes * link->lane_bytes;

    /* A ring sends and receives at once, each on half of the blocks. */
    size_t pipes =
        min_size(ranks == 1 ? MOST_PIPES_ALONE : MOST_PIPES_PER_PAIR, MOST_PIPES / ranks);
    link->pipes = (uint32_t)max_size(min_size(pipes, lanes / 2), 1);
    size_t slot =
        min_size(setting_or(settings->chunk_size, SIZE_MAX) / link->pipes, kind->slot_bytes);
    link->slot_bytes = (uint32_t)max_size(round_down(slot, RUN_BYTES), RUN_BYTES);
    return link->pipes_offset +
           ranks * link->pipes * (sizeof(struct pipe_header) + 2 * (size_t)link->slot_bytes);
}

/* A thread for each line that the lane pushes or takes, while there are lanes to spare. */
static void plan_one_shot(const struct ipc_link *link, struct job *job) {
    const struct flow *flow = &job->flow;
    bool one_line_each = flow->same_to_all && (flow->reduces || flow->senders.count == 1);
    size_t piece = BLOCK_LINE_DATA / (one_line_each ? 1 : (size_t)link->size);
    piece = max_size(round_down(piece, LINE_ROW_DATA),
                     round_up(divide_up(max_size(flow->bytes, 1), link->lanes), LINE_ROW_DATA));
    job->one_shot = true;
    job->piece = (uint32_t)piece;
    job->lanes = (uint32_t)max_size(divide_up(flow->bytes, piece), 1);
}

/* How many pieces a stage must hold. */
static size_t slots_of(const struct ipc_link *link, const struct flow *flow) {
    size_t inputs =
        link->one_gpu && flow->same_to_all ? 1 : max_size((size_t)flow->senders.count - 1, 1);
    size_t results = link->one_gpu ? 1 : (size_t)flow->receivers.count - 1;
    return inputs + (flow->collectors.count > 0 ? results : 0);
}

/* Takes the fewest turns that a stage allows, and then the smallest pieces that still do, so that
   the lanes finish together. */
static void plan_pipeline(const struct ipc_link *link, struct job *job) {
    const struct flow *flow = &job->flow;
    size_t room =
        link->size == 1 ? MIB : round_down(link->stage_bytes / slots_of(link, flow), RUN_BYTES);
    if (flow->own_lengths) {
        job->piece = (uint32_t)min_size(room, 8 * RUN_BYTES);
        job->lanes = link->lanes;
        return;
    }
    size_t turns = divide_up(flow->bytes, link->lanes * room);
    job->piece = (uint32_t)round_up(divide_up(flow->bytes, turns * link->lanes), RUN_BYTES);
    job->lanes = (uint32_t)min_size(divide_up(flow->bytes, job->piece), link->lanes);
}

struct job plan_job(const struct cuda_ipc *ipc, const struct call *call) {
    const struct ipc_link *link = &ipc->link;
    struct job job = {
        .flow = call_lower(call, link->size), .scalar = call->scalar, .hash = call->hash};
    struct flow *flow = &job.flow;
    /* Pushing every copy of a broadcast would choke its root's link. */
    bool relays = call->signature.kind == BROADCAST && !link->one_gpu && link->size > 2;
    bool has_two_legs = relays || (flow->reduces && flow->same_to_all);
    /* The others have a line for each peer. */
    if (!flow->own_lengths && flow->bytes <= ipc->tuning.one_shot_limit / (has_two_legs ? 1 : 2)) {
        plan_one_shot(link, &job);
        return job;
    }
    if (has_two_legs && (relays || flow->bytes > ipc->tuning.staged_one_shot_limit))
        flow_cut_into_shares(flow, link->size, RUN_BYTES);
    plan_pipeline(link, &job);
    return job;
}

size_t plan_waits(const struct cuda_ipc *ipc, const struct call *call) {
    const struct ipc_link *link = &ipc->link;
    /* A pipe holds two slots, and a receiver may find only one of them filled. */
    if (call_is_pairwise(call))
        return 1 + call->bytes / ((size_t)link->pipes * link->slot_bytes);
    struct job job = plan_job(ipc, call);
    size_t notes = job.flow.own_lengths || job.flow.op == OP_SCALED_SUM, longest = job.flow.bytes;
    if (job.one_shot)
        return notes + 1;
    for (int rank = 0; job.flow.own_lengths && rank < link->size; rank++)
        longest = max_size(longest, call->table[link->size + rank].bytes);
    size_t turns = max_size(divide_up(longest, (size_t)job.lanes * job.piece), 1);
    /* One more is for an offer: a peer's, or the closing step after one's own. */
    return notes + turns + (job.flow.collectors.count > 0) + !job_is_staged_one_shot(&job);
}
