/* Sizes the scratch, and cuts each call into lanes and pieces. */
#include <stdlib.h>

#include "base/numbers.h"
#include "cuda_ipc.h"

struct link_kind {
    double step_us;      /* one exchange of flags */
    double bytes_per_us; /* that one rank can push */
    size_t lanes;        /* enough to fill the link */
    size_t tile_bytes;
};

/* Fitted on an H100 under MPS. The ranks split its bandwidth. */
static const struct link_kind SHARED_GPU = {2.5, 1200e3, 132, 64 * KIB};
/* From the published latency and bandwidth of NVLink, and not measured. */
static const struct link_kind BETWEEN_GPUS = {3.0, 250e3, 32, 128 * KIB};

/* What a rank may spend on lines. */
#define LINE_BUDGET (16 * MIB)
/* One line for each thread of a block. */
#define LANE_LINE_DATA ((size_t)BLOCK_THREADS * LINE_DATA)

static size_t tune(const char *name, size_t value) {
    return getenv(name) ? (size_t)atol(getenv(name)) : value;
} // TUNE

size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct settings *settings) {
    struct ipc_link *link = &ipc->link;
    struct tuning *tuning = &ipc->tuning;
    const struct link_kind *kind = topology->one_gpu ? &SHARED_GPU : &BETWEEN_GPUS;
    size_t ranks = (size_t)link->size, peers = max_size(ranks - 1, 1);
    link->pull = (uint32_t)tune("X_PULL", topology->one_gpu);
    link->x_prefetch = (uint32_t)tune("X_PF", 1); // TUNE
    tuning->step_us = kind->step_us;
    tuning->bytes_per_us = kind->bytes_per_us / (double)(topology->one_gpu ? ranks : 1);
    tuning->lanes =
        min_size(setting_or(settings->max_blocks, kind->lanes), (size_t)topology->most_lanes);
    tuning->lanes = tune("X_LANES", tuning->lanes);

    /* One shot saves two steps, and sends every peer the whole buffer at twice its size. */
    size_t break_even = (size_t)(2 * tuning->step_us * tuning->bytes_per_us) / (2 * peers);
    size_t most = LINE_BUDGET / (2 * ranks * LINE_BYTES / LINE_DATA);
    tuning->one_shot_limit =
        min_size(setting_or(settings->one_shot_limit, round_down(break_even, KIB)), most);
    link->line_count = (uint32_t)round_up(
        divide_up(tuning->one_shot_limit, tuning->lanes * LINE_DATA), BLOCK_THREADS);

    size_t tile =
        setting_or(settings->chunk_size, tune("X_TILE", kind->tile_bytes) * tuning->lanes) /
        tuning->lanes;
    link->stage_bytes =
        (uint32_t)(2 * ranks * max_size(round_down(tile / ranks, RUN_BYTES), RUN_BYTES));
    link->lane_bytes = (uint32_t)(sizeof(struct lane_header) +
                                  2 * (ranks * link->line_count * LINE_BYTES + link->stage_bytes));
    return sizeof(struct scratch_header) + tuning->lanes * link->lane_bytes;
}

static struct plan plan_one_shot(const struct tuning *tuning, size_t bytes) {
    size_t piece = round_up(max_size(divide_up(bytes, tuning->lanes), 1), LANE_LINE_DATA);
    return (struct plan){ONE_SHOT, (unsigned)max_size(divide_up(bytes, piece), 1), (uint32_t)piece};
}

/* Takes the fewest turns that `room` allows, and then the smallest pieces that still do, so that
   the lanes finish together. */
static struct plan plan_tiles(const struct tuning *tuning, enum algorithm algorithm, size_t bytes,
                              size_t pieces_per_tile, size_t room) {
    size_t pieces = tuning->lanes * pieces_per_tile;
    size_t turns = divide_up(bytes, pieces * round_down(room, RUN_BYTES));
    size_t piece = round_up(divide_up(bytes, turns * pieces), RUN_BYTES);
    size_t lanes = min_size(divide_up(bytes, piece * pieces_per_tile), tuning->lanes);
    return (struct plan){algorithm, (unsigned)lanes, (uint32_t)piece};
}

struct plan plan_call(const struct cuda_ipc *ipc, const struct call *call) {
    const struct ipc_link *link = &ipc->link;
    const struct tuning *tuning = &ipc->tuning;
    size_t ranks = (size_t)link->size;
    if (call->bytes <= tuning->one_shot_limit)
        return plan_one_shot(tuning, call->bytes);
    if (call_reduces(call))
        return plan_tiles(tuning, PIPELINED, call->bytes, ranks, link->stage_bytes / 2 / ranks);
    size_t senders = (size_t)move_of(call, link->size).senders.count;
    if (!link->pull && senders == 1 && ranks > 2)
        return plan_tiles(tuning, RELAYED, call->bytes, ranks - 1, link->stage_bytes / (ranks - 1));
    return plan_tiles(tuning, PIPELINED, call->bytes, 1,
                      link->stage_bytes / (link->pull ? 1 : senders));
}
