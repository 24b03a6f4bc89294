/* The verb "reduce" over shared memory. */
#include <string.h>

#include "base/numbers.h"
#include "shm.h"

/* Every rank reduces everything: one step, but each reads all the ranks' data. */
bool shm_reduce_one_shot(struct shm *shm, const struct call *call) {
    const struct signature *signature = &call->signature;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = shm_stage(shm, rank, shm->step)->payload;
    inputs[shm->rank] = call->send;
    shm_post_payload(shm, call->send, call->bytes);
    if (!shm_await(shm))
        return false;
    if (call->bytes > 0)
        reduce_host(shm->level, signature->type, signature->op, call->recv, inputs, shm->size,
                    signature->count);
    return true;
}

/* The buffer is cut into chunks, and each chunk into a slice per rank. In a stage, the slice of the
   stage's owner holds a result, and the others hold inputs for the peers. */
struct slicing {
    const struct call *call;
    size_t slice_bytes, chunk_bytes;
};

struct span {
    size_t offset, bytes;
};

static struct span slice_of(const struct slicing *slicing, size_t chunk, int owner) {
    size_t total = slicing->call->bytes;
    size_t offset =
        min_size(chunk * slicing->chunk_bytes + (size_t)owner * slicing->slice_bytes, total);
    return (struct span){offset, min_size(slicing->slice_bytes, total - offset)};
}

static char *slot_of(const struct shm *shm, const struct slicing *slicing, int rank, uint32_t step,
                     int owner) {
    return shm_stage(shm, rank, step)->bulk + (size_t)owner * slicing->slice_bytes;
}

static void offer_inputs(struct shm *shm, const struct slicing *slicing, size_t chunk) {
    for (int owner = 0; owner < shm->size; owner++) {
        struct span slice = slice_of(slicing, chunk, owner);
        if (owner != shm->rank)
            memcpy(slot_of(shm, slicing, shm->rank, shm->step, owner),
                   (const char *)slicing->call->send + slice.offset, slice.bytes);
    }
}

static void reduce_own_slice(struct shm *shm, const struct slicing *slicing, size_t chunk) {
    const struct signature *signature = &slicing->call->signature;
    struct span slice = slice_of(slicing, chunk, shm->rank);
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = slot_of(shm, slicing, rank, shm->step - 1, shm->rank);
    inputs[shm->rank] = (const char *)slicing->call->send + slice.offset;
    reduce_host(shm->level, signature->type, signature->op,
                slot_of(shm, slicing, shm->rank, shm->step, shm->rank), inputs, shm->size,
                slice.bytes / tutti_type_size(signature->type));
}

static void take_result(struct shm *shm, const struct slicing *slicing, size_t chunk, int owner,
                        uint32_t step) {
    struct span slice = slice_of(slicing, chunk, owner);
    shm_deliver(shm, (char *)slicing->call->recv + slice.offset,
                slot_of(shm, slicing, owner, step, owner), slice.bytes, slicing->call->bytes);
}

/* Each rank reduces a slice and all copy it. Three chunks are under way in each step. */
bool shm_reduce_pipelined(struct shm *shm, const struct call *call) {
    size_t ranks = (size_t)shm->size, chunks = divide_up(call->bytes, shm->chunk_bytes);
    struct slicing slicing = {call, round_up(divide_up(call->bytes, chunks * ranks), SHM_LINE), 0};
    slicing.chunk_bytes = slicing.slice_bytes * ranks;
    for (size_t turn = 0; turn <= chunks; turn++) {
        if (turn < chunks)
            offer_inputs(shm, &slicing, turn);
        if (turn > 0)
            reduce_own_slice(shm, &slicing, turn - 1);
        shm_post(shm);
        if (turn > 0)
            take_result(shm, &slicing, turn - 1, shm->rank, shm->step);
        if (!shm_await(shm))
            return false;
        /* Each rank starts at its neighbour, so that no one cache serves all at once. */
        for (int i = 1; turn > 0 && i < shm->size; i++)
            take_result(shm, &slicing, turn - 1, (shm->rank + i) % shm->size, shm->step - 1);
    }
    return true;
}
