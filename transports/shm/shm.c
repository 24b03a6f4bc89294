/* Opens the shm transport, and chooses its algorithm for each call. */
#include "shm.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "device/flag.h"

/* Two stages and the caller's chunk fit in a core's L2. */
#define CHUNK_BYTES (256 * KIB)
/* A call larger than this would not stay in the caches anyway. */
#define STREAMING_LIMIT (4 * MIB)

/* A one-shot reduction reads every peer's whole buffer to save one step. Where ranks sleep, a step
   costs a round of context switches, which pays for much more reading. */
static size_t one_shot_limit(int ranks, bool all_spin) {
    size_t peers = (size_t)ranks - 1;
    return (all_spin ? 8 * KIB : 128 * KIB) / max_size(peers, 1);
}

static tutti_status learn_cores(struct shm *shm, struct hub *hub, bool *all_spin) {
    tutti_status status;
    bool spins[TUTTI_MAX_NODE_RANKS];
    TRY(shm_has_own_core(hub, &shm->may_spin));
    TRY(hub_allgather(hub, &shm->may_spin, spins, sizeof spins[0]));
    *all_spin = true;
    for (int rank = 0; rank < hub->size; rank++)
        *all_spin = *all_spin && spins[rank];
done:
    return status;
}

static tutti_status shm_transport_open(const struct services *services, void **state) {
    tutti_status status;
    const struct settings *settings = services->settings;
    bool all_spin;
    struct shm *shm = *state = malloc(sizeof *shm);
    if (!shm)
        return hub_break(services->hub, error_from_errno("allocate the shm transport"));
    *shm = (struct shm){
        .rank = services->rank,
        .size = services->size,
        .step = FLAG_FIRST_STEP,
        .chunk_bytes = round_up(setting_or(settings->chunk_size, CHUNK_BYTES), SHM_ALIGN),
        .streaming_limit =
            getenv("X_STREAM") ? (size_t)atol(getenv("X_STREAM")) : STREAMING_LIMIT, // TUNE
        .level =
            (reduce_level)min_size(setting_or(settings->simd, REDUCE_AVX512), reduce_best_level()),
        .timeout = settings->timeout_ms * MILLISECOND,
        .watch = services->watch,
        .device = services->device,
    };
    TRY(learn_cores(shm, services->hub, &all_spin));
    shm->one_shot_limit =
        min_size(setting_or(settings->one_shot_limit, one_shot_limit(shm->size, all_spin)),
                 shm->chunk_bytes);
    /* Each slice of a chunk may be rounded up by a line. */
    shm->stage_bytes = sizeof(struct stage) + shm->chunk_bytes + (size_t)shm->size * SHM_ALIGN;
    TRY(slab_open(&shm->slab, services->hub, shm->device,
                  sizeof(struct bedroom) + 2 * shm->stage_bytes));
done:
    return status;
}

static void shm_transport_close(void *state) {
    struct shm *shm = state;
    slab_close(&shm->slab, shm->device);
    free(shm);
}

static struct estimate shm_cost(const void *state, const struct call *call) {
    const struct shm *shm = state;
    const double step_us = 0.4, bytes_per_us = 4000;
    if (call->bytes <= shm->one_shot_limit)
        return (struct estimate){step_us + (double)call->bytes * shm->size / bytes_per_us,
                                 "one-shot"};
    return (struct estimate){2 * step_us + (double)call->bytes / bytes_per_us,
                             call_reduces(call) ? "pipelined two-shot" : "pipelined"};
}

static bool run(struct shm *shm, const struct call *call) {
    bool one_shot = call->bytes <= shm->one_shot_limit;
    if (call_reduces(call))
        return one_shot ? shm_reduce_one_shot(shm, call) : shm_reduce_pipelined(shm, call);
    struct move move = move_of(call, shm->size);
    return one_shot ? shm_move_one_shot(shm, &move) : shm_move_pipelined(shm, &move);
}

static tutti_status shm_submit(void *state, const struct call *call) {
    struct shm *shm = state;
    shm->calls++;
    shm->hash = call->hash;
    return run(shm, call) ? TUTTI_OK : TUTTI_ERR_ABORTED;
}

const struct transport shm_transport = {
    .name = "shm",
    .open = shm_transport_open,
    .close = shm_transport_close,
    .cost = shm_cost,
    .submit = shm_submit,
};
