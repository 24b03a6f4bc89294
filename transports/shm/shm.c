/* The shm transport as the core sees it. */
#include "shm.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/process.h"
#include "device/flag.h"
#include "wait.h"

/* Two staging buffers and the caller's chunk fit in a core's L2. */
#define CHUNK_BYTES (128 * KIB)
#define RING_BYTES (64 * KIB)
#define SLOT_BYTES (64 * KIB)
/* With many ranks a rank's pipes share this much for each slot, down to a page each. */
#define ALL_SLOTS_BYTES (8 * SLOT_BYTES)
/* A single rank's scratch then fits in the device's private memory. */
#define SINGLE_RANK_SLOT_BYTES (16 * KIB)

/* A one-shot reduction reads every peer's whole buffer to save one step. Where ranks sleep, a step
   costs a round of context switches, which pays for much more reading. */
static size_t one_shot_limit(int ranks, bool all_spin) {
    size_t peers = max_size((size_t)ranks - 1, 1);
    return all_spin ? min_size(12 * KIB / peers, 4 * KIB) : 128 * KIB / peers;
}

/* A caller reads its result next, which is quickest from a cache. Only results that far exceed the
   ranks' shared cache are written past it, which saves reading their old contents. */
static size_t streaming_limit(const struct shm *shm) {
    static _Atomic long cache_bytes; /* asking the CPU is slow in a virtual machine */
    if (cache_bytes == 0) {
        long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
        cache_bytes = bytes > 0 ? bytes : 1;
    }
    size_t share = (size_t)cache_bytes / (size_t)shm->size;
    return min_size(max_size(2 * share, 64 * shm->chunk_bytes), 512 * shm->chunk_bytes);
}

/* Returns the length of a rank's part of the slab. A lone rank uses no ring. */
static size_t lay_out(struct shm *shm, bool has_pipes) {
    size_t ranks = (size_t)shm->size;
    size_t slot_bytes = max_size(round_down(ALL_SLOTS_BYTES / ranks, 4 * KIB), 4 * KIB);
    shm->slot_bytes = min_size(min_size(shm->chunk_bytes, slot_bytes),
                               ranks > 1 ? SLOT_BYTES : SINGLE_RANK_SLOT_BYTES);
    shm->ring_bytes = ranks > 1 ? min_size(shm->chunk_bytes, RING_BYTES) : 0;
    /* Whatever the chunk's size, a step can carry a cache line for each rank. */
    shm->staging_bytes = max_size(shm->chunk_bytes, ranks * SHM_ALIGN) + SHM_ALIGN;
    shm->pair_buffer_bytes = max_size(
        round_down(shm->chunk_bytes / max_size(ranks - 1, 1), SHM_CACHE_LINE), SHM_CACHE_LINE);
    shm->ring_offset = sizeof(struct part) + 2 * shm->staging_bytes;
    shm->pipes_offset = shm_ring_data(shm, STEP_SLOTS - 1, SIZE_MAX) + shm->ring_bytes;
    shm->spares.count = has_pipes && ranks > 1 ? SPARE_CELLS : 0;
    shm->pair_buffers_offset = shm->pipes_offset + (has_pipes ? ranks * shm_pipe_bytes(shm) : 0) +
                               (size_t)shm->spares.count * shm_cell_stride(shm);
    return shm->pair_buffers_offset + (ranks - 1) * (shm->pair_buffer_bytes + SHM_ALIGN);
}

static tutti_status shm_transport_open(const struct services *services, void **state) {
    tutti_status status;
    const struct settings *settings = services->settings;
    reduce_level level =
        reduce_level_up_to((reduce_level)setting_or(settings->simd, REDUCE_AVX512));
    size_t ends = services->has_transfers ? 2 * (size_t)services->size : 0;
    struct shm *shm = *state = malloc(sizeof *shm + ends * sizeof *shm->ends);
    if (!shm)
        return oob_abort(services->oob, error_from_errno("allocate the shm transport"));
    *shm = (struct shm){
        .rank = services->rank,
        .size = services->size,
        .step = FLAG_FIRST_STEP,
        .agreed = FLAG_FIRST_STEP - 1,
        .chunk_bytes = round_up(setting_or(settings->chunk_size, CHUNK_BYTES), SHM_ALIGN),
        .limit_setting = setting_or(settings->one_shot_limit, SIZE_MAX),
        .level = level,
        .kernels = reduce_table_of(level),
        .copy_streaming = shm_streaming_copier(level),
        .timeout_ms = &settings->timeout_ms,
        .abort_page = services->abort_page,
        .peers = services->peers,
        .progress_hook = services->progress_hook,
        .device = services->device,
        .pid = getpid(),
        .token = process_token(),
    };
    TRY(shm_learn_cores(shm, services->oob));
    TRY(shm_form_groups(services->oob, &shm->groups));
    shm->streaming_limit = streaming_limit(shm);
    shm->single_copy_limit = (shm_peer_caches_are_slow() ? 16 : 256) * shm->chunk_bytes;
    shm->one_shot_limit =
        setting_or(settings->one_shot_limit, one_shot_limit(shm->size, shm->all_spin));
    TRY(slab_open(&shm->slab, services->oob, shm->device, lay_out(shm, services->has_transfers)));
    if (services->has_transfers)
        shm_open_pipes(shm);
done:
    return status;
}

static void shm_transport_close(void *state) {
    struct shm *shm = state;
    slab_close(&shm->slab, shm->device);
    free(shm->groups.firsts);
    free(shm);
}

static size_t shm_scratch_bytes(const void *state) {
    const struct shm *shm = state;
    return shm->slab.stride;
}

static struct estimate shm_cost(const void *state, const struct call *call) {
    const struct shm *shm = state;
    const double step_us = 0.4, bytes_per_us = 4000;
    double copy = (double)call->bytes / bytes_per_us;
    switch (call_is_pairwise(call) ? SHM_PIPELINED : shm_choose(shm, call)) {
    case SHM_ONE_SHOT: return (struct estimate){step_us + shm->size * copy, "one-shot"};
    case SHM_TWO_SHOT: return (struct estimate){2 * step_us + 3 * copy, "pipelined two-shot"};
    default: return (struct estimate){step_us + 2 * copy, "pipelined"};
    }
}

static tutti_status run_phase(void *shm, const struct call *phase) {
    return shm_run_collective(shm, phase) ? TUTTI_OK : TUTTI_ERR_ABORTED;
}

static tutti_status shm_submit(void *state, const struct call *calls, size_t count,
                               tutti_stream stream) {
    struct shm *shm = state;
    struct p2p_batch p2p = {.calls_end = calls + count, .queued = stream};
    bool has_pipes = count > 1 || call_is_pairwise(calls);
    if (has_pipes)
        shm_start_pipes(shm, &p2p, calls);
    for (const struct call *call = calls; call < calls + count; call++) {
        if (call_is_pairwise(call))
            continue;
        shm->concurrent_p2p = &p2p;
        bool finished = call->composer ? composed_run(call, stream, run_phase, shm) == TUTTI_OK
                        : call->norm   ? shm_run_norm(shm, call)
                                       : shm_run_collective(shm, call);
        shm->concurrent_p2p = NULL;
        if (!finished)
            return TUTTI_ERR_ABORTED;
    }
    if (has_pipes && !shm_await(shm, &p2p, NULL))
        return TUTTI_ERR_ABORTED;
    if (count > 1)
        shm_prefetch_next_sends(shm, calls, count);
    return TUTTI_OK;
}

static tutti_status shm_skip(void *state, const struct call *call) {
    struct shm *shm = state;
    struct p2p_batch none = {0};
    shm->concurrent_p2p = &none;
    shm_begin_call(shm, call);
    shm_post_step(shm);
    bool finished = shm_run_ahead(shm, false);
    shm->concurrent_p2p = NULL;
    return finished ? TUTTI_OK : TUTTI_ERR_ABORTED;
}

const struct transport shm_transport = {
    .name = "shm",
    .reaches_memory = true,
    .runs_queues_apart = true,
    .open = shm_transport_open,
    .close = shm_transport_close,
    .scratch_bytes = shm_scratch_bytes,
    .cost = shm_cost,
    .submit = shm_submit,
    .skip = shm_skip,
    .advance = shm_advance,
    .pause = shm_pause,
    .wake = shm_wake,
};
