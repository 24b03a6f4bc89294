/* Sizes the scratch, and gives each collective to an algorithm. */
#include "base/numbers.h"
#include "cuda_ipc.h"

struct interconnect {
    double step_us;       /* one exchange of flags */
    double bytes_per_us;  /* that one rank can push */
    size_t channels;      /* enough to fill the link */
    size_t staging_bytes; /* over all of a GPU's channels */
    size_t slot_bytes;
};

/* Fitted on Hopper GPUs under MPS. The ranks split the bandwidth, and a long call's staging
   buffers all stay in L2. */
static const struct interconnect SHARED_GPU = {2.5, 1600e3, MAX_CHANNELS, MAX_CHANNELS * 88 * KIB,
                                               128 * KIB};
/* With two ranks a staging buffer has only two slots, so it can be smaller. */
#define PAIR_STAGING_BYTES (MAX_CHANNELS * (64 * KIB))
/* Without MPS each step costs a context switch, so the staging buffers are large. */
static const struct interconnect TIME_SLICED = {2.5, 1600e3, MAX_CHANNELS, 0, 192 * KIB};
#define TIME_SLICED_STAGING_BYTES (16 * MIB)
/* These three are from published latencies and bandwidths, and not measured. A few blocks fill
   PCIe 4, and a host bridge passes peer traffic on more slowly than a switch. */
static const struct interconnect NVLINK = {3.0, 250e3, 32, 8 * MIB, 128 * KIB};
static const struct interconnect PCIE_SWITCH = {4.0, 24e3, 8, 4 * MIB, 128 * KIB};
static const struct interconnect HOST_BRIDGE = {5.0, 18e3, 4, 2 * MIB, 256 * KIB};
/* Fitted on PCIe 5. Steps are short, so that a call's writes overlap its reads. */
static const struct interconnect HOST_MEMORY = {5.0, 40e3, 8, 256 * KIB, 128 * KIB};
#define HOST_PAIR_STAGING_BYTES MIB
/* A single rank stages only what it sends to itself, which fits in a BLOCK_PRIVATE. */
static const struct interconnect SINGLE_RANK = {2.5, 1600e3, 64, 0, 32 * KIB};

enum { MAX_PIPES_PER_PAIR = 16, MAX_PIPES_ALONE = 4 };

/* Beside a step of this size, its exchange of flags is short. */
#define MAX_STAGING_BYTES (512 * KIB)
/* A multiprocessor puts about this much in the time of a trip, so a call is spread further only if
   each channel has more. The other channels stay free for the rest of a group. */
#define CHANNEL_PUTS (16 * KIB)

#define ALGORITHM_ROW(name, Class) &name##_algorithm,
const struct algorithm *const algorithms[ALGORITHM_COUNT] = {ALGORITHMS(ALGORITHM_ROW)};

/* Up to here, a reduction's second trip takes longer than the traffic that it saves. */
static size_t break_even(const struct cuda_ipc *ipc, double trip_us) {
    size_t ranks = (size_t)ipc->comm.size;
    return round_down((size_t)(trip_us * ipc->tuning.bytes_per_us) * ranks /
                          max_size((ranks - 1) * (ranks - 2), 1),
                      KIB);
}

/* Packets save the fence, which is half of a step's time, as long as a thread has only one for each
   rank. */
static void size_packets(struct cuda_ipc *ipc, const struct settings *settings) {
    struct dev_comm *comm = &ipc->comm;
    struct tuning *tuning = &ipc->tuning;
    uint32_t ranks = (uint32_t)comm->size;
    if (ranks == 1)
        return;
    comm->packets = (ranks <= MAX_PACKET_RANKS ? 2 * ranks : 1) * BLOCK_THREADS;
    /* A packet crosses to host memory twice, since its receiver zeroes it. */
    size_t limit =
        tuning->through_host && !tuning->is_time_sliced
            ? round_up((size_t)(tuning->step_us * tuning->bytes_per_us) / (ranks - 1), 4 * KIB)
            : SIZE_MAX;
    tuning->one_shot_limit = setting_or(settings->one_shot_limit, limit);
    tuning->two_shot_above = tuning->is_time_sliced ? SIZE_MAX
                             : comm->one_gpu        ? 4 * MIB / (ranks * ranks)
                                                    : break_even(ipc, tuning->step_us / 2);
}

static size_t staged_break_even(const struct cuda_ipc *ipc, const struct topology *topology) {
    size_t ranks = (size_t)ipc->comm.size;
    if (topology->is_time_sliced)
        return SIZE_MAX;
    if (ipc->comm.one_gpu)
        return round_down(min_size(16 * MIB / (ranks * ranks), 2 * MIB), KIB);
    return break_even(ipc, ipc->tuning.step_us);
}

static void size_staging(struct cuda_ipc *ipc, const struct interconnect *kind,
                         const struct topology *topology, const struct settings *settings) {
    struct dev_comm *comm = &ipc->comm;
    size_t ranks = (size_t)comm->size, channels = comm->channels;
    if (ranks == 1)
        return;
    size_t all = comm->one_gpu && ranks == 2          ? PAIR_STAGING_BYTES
                 : kind == &HOST_MEMORY && ranks == 2 ? HOST_PAIR_STAGING_BYTES
                                                      : kind->staging_bytes;
    size_t blocks = channels * (comm->one_gpu ? ranks : 1);
    ipc->tuning.prefetches = blocks <= MAX_CHANNELS / 2;
    size_t usual = topology->is_time_sliced
                       ? round_up(divide_up(TIME_SLICED_STAGING_BYTES, channels), RUN_BYTES)
                       : min_size(all / blocks, MAX_STAGING_BYTES);
    size_t staging = kind == &HOST_MEMORY               ? MAX_STAGING_BYTES / 2
                     : kind == &SHARED_GPU && ranks > 2 ? min_size(2 * usual, MAX_STAGING_BYTES)
                                                        : usual;
    staging = max_size(staging, usual);
    usual = setting_or(settings->chunk_size, usual * channels) / channels;
    staging = setting_or(settings->chunk_size, staging * channels) / channels;
    /* A staging buffer holds at least a run for each sender and for each result. */
    size_t least = 2 * (ranks - 1) * RUN_BYTES;
    comm->staging_bytes = (uint32_t)max_size(round_down(staging, RUN_BYTES), least);
    ipc->tuning.long_staging_bytes = max_size(round_down(usual, RUN_BYTES), least);
    size_t one_iteration =
        channels *
        round_down(ipc->tuning.long_staging_bytes / (comm->pulls ? 1 : ranks - 1), RUN_BYTES);
    size_t limit = settings->one_shot_limit == 0 ? 0 : staged_break_even(ipc, topology);
    ipc->tuning.staged_one_shot_limit =
        min_size(setting_or(settings->staged_one_shot_limit, limit), one_iteration);
}

size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct services *services) {
    const struct settings *settings = services->settings;
    struct dev_comm *comm = &ipc->comm;
    size_t ranks = (size_t)comm->size;
    const struct interconnect *kind = ranks == 1                           ? &SINGLE_RANK
                                      : topology->is_time_sliced           ? &TIME_SLICED
                                      : topology->through_host             ? &HOST_MEMORY
                                      : topology->one_gpu                  ? &SHARED_GPU
                                      : topology->distance <= DISTANCE_NVL ? &NVLINK
                                      : topology->distance <= DISTANCE_PXB ? &PCIE_SWITCH
                                                                           : &HOST_BRIDGE;
    size_t cap = setting_or(settings->max_blocks, SIZE_MAX), room = (size_t)topology->max_blocks;
    ipc->tuning = (struct tuning){.max_blocks = min_size(cap, room),
                                  .is_time_sliced = topology->is_time_sliced,
                                  .through_host = topology->through_host,
                                  .step_us = kind->step_us,
                                  .bytes_per_us =
                                      kind->bytes_per_us / (double)(topology->one_gpu ? ranks : 1)};
    /* One block is kept for the pipes of a group whose collectives take every channel. */
    size_t wanted = ranks == 1
                        ? kind->channels
                        : min_size(setting_or(settings->blocks, kind->channels), MAX_CHANNELS);
    size_t channels = max_size(min_size(min_size(wanted, cap), room - 1), 1);
    comm->channels = (uint32_t)channels;
    comm->one_gpu = topology->one_gpu && !topology->through_host;
    comm->pulls = topology->one_gpu || topology->through_host;
    size_packets(ipc, settings);
    size_staging(ipc, kind, topology, settings);
    struct pipe_layout *layout = &ipc->pipe_layout;
    layout->offset = dev_comm_lay_out(comm) + sizeof(struct scratch_header);

    /* A ring sends and receives at once, each on half of the blocks. */
    size_t pipes = min_size(ranks == 1 ? MAX_PIPES_ALONE : MAX_PIPES_PER_PAIR, MAX_PIPES / ranks);
    layout->count = (uint32_t)max_size(min_size(pipes, channels / 2), 1);
    size_t slot =
        min_size(setting_or(settings->chunk_size, SIZE_MAX) / layout->count, kind->slot_bytes);
    layout->slot_bytes = (uint32_t)max_size(round_down(slot, RUN_BYTES), RUN_BYTES);
    size_t pipe_bytes = sizeof(struct pipe_header) + 2 * (size_t)layout->slot_bytes;
    return layout->offset + (services->has_transfers ? ranks * layout->count * pipe_bytes : 0);
}

bool plan_packets(const struct cuda_ipc *ipc, struct coll_work *coll, size_t bytes, size_t rows,
                  size_t copies) {
    const struct dev_comm *comm = &ipc->comm;
    const size_t warp = PACK_ROW_BYTES / PACK_BYTES;
    size_t most = largest_packet_piece(rows);
    if (bytes > most * coll->channels)
        return false;
    size_t piece = max_size(divide_up(bytes, coll->channels),
                            min_size(CHANNEL_PUTS / max_size(copies, 4), bytes));
    piece = max_size(min_size(round_up(piece, LINE_BYTES), most), LINE_BYTES);
    coll->piece = (uint32_t)piece;
    coll->channels = (uint8_t)max_size(divide_up(bytes, piece), 1);
    /* The threads for the flags get a warp of their own, if there is room. */
    coll->threads = (uint16_t)min_size(round_up(rows * piece / PACK_BYTES, warp) +
                                           round_up((size_t)comm->size, warp),
                                       BLOCK_THREADS);
    return true;
}

size_t plan_full_width_bytes(const struct cuda_ipc *ipc, const struct coll_work *coll) {
    size_t bytes = coll->flow.bytes, all = ipc->comm.channels;
    return coll->channels == all ? bytes : bytes / coll->channels * all;
}

double plan_microseconds(const struct cuda_ipc *ipc, double steps, double bytes) {
    return steps * ipc->tuning.step_us + bytes / ipc->tuning.bytes_per_us;
}

struct estimate one_shot_cost(const struct cuda_ipc *ipc, const struct call *call,
                              const struct coll_work *coll) {
    return (struct estimate){plan_microseconds(ipc, 1, (ipc->comm.size - 1) * (double)call->bytes),
                             "one-shot"};
}

struct coll_work plan_coll(const struct cuda_ipc *ipc, const struct call *call, size_t channels) {
    struct coll_work coll = {
        .hash = call->hash,
        .channels = (uint8_t)channels,
        .flow = call_lower(call, ipc->comm.size),
        .scalar = call->scalar,
        .threads = BLOCK_THREADS,
        .is_aligned =
            !call->table &&
            ((uintptr_t)call->send | (uintptr_t)call->recv | call->bytes) % PACK_BYTES == 0};
    while (!algorithms[coll.algorithm]->plan(ipc, call, &coll))
        coll.algorithm++;
    return coll;
}

size_t plan_waits(const struct cuda_ipc *ipc, const struct call *call) {
    const struct pipe_layout *layout = &ipc->pipe_layout;
    /* A pipe holds two slots, and a receiver may find only one of them filled. */
    if (call_is_pairwise(call))
        return 1 + call->bytes / ((size_t)layout->count * layout->slot_bytes);
    struct coll_work coll = plan_coll(ipc, call, ipc->comm.channels);
    const struct algorithm *algorithm = algorithms[coll.algorithm];
    return (coll.flow.own_lengths || flow_has_scalars(&coll.flow)) +
           (algorithm->steps ? algorithm->steps(ipc, call, &coll) : 1);
}
