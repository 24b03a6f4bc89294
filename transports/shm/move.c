/* The verb "move" over shared memory: a sender fills its stage once, and every receiver reads it.
 */
#include <string.h>

#include "base/numbers.h"
#include "shm.h"

/* Below this, another step costs more than the overlap of the two copies gains. */
#define LEAST_PIECE (16 * KIB)

static bool sends_to_peers(const struct shm *shm, const struct move *move) {
    return RANGE_HOLDS(move->senders, shm->rank) &&
           move->receivers.count > RANGE_HOLDS(move->receivers, shm->rank);
}

static char *place_for(const struct move *move, int sender) {
    return move->recv + (size_t)sender * move->recv_stride;
}

static void deliver(const struct shm *shm, const struct move *move, char *to, const char *from,
                    size_t bytes) {
    shm_deliver(shm, to, from, bytes, move->bytes * (size_t)move->senders.count);
}

/* Ends a posted step that carries `bytes` from `offset` on, at `stage_offset` in the stages. */
static bool finish_step(struct shm *shm, const struct move *move, size_t offset, size_t bytes,
                        size_t stage_offset) {
    bool receives = bytes > 0 && RANGE_HOLDS(move->receivers, shm->rank);
    if (receives && RANGE_HOLDS(move->senders, shm->rank) &&
        place_for(move, shm->rank) != move->send)
        deliver(shm, move, place_for(move, shm->rank) + offset, move->send + offset, bytes);
    if (!shm_await(shm))
        return false;
    for (int i = 0; receives && i < move->senders.count; i++) {
        int sender = move->senders.first + (shm->rank + i) % move->senders.count;
        if (sender != shm->rank)
            deliver(shm, move, place_for(move, sender) + offset,
                    (const char *)shm_stage(shm, sender, shm->step - 1) + stage_offset, bytes);
    }
    return true;
}

bool shm_move_one_shot(struct shm *shm, const struct move *move) {
    shm_post_payload(shm, move->send, sends_to_peers(shm, move) ? move->bytes : 0);
    return finish_step(shm, move, 0, move->bytes, offsetof(struct stage, payload));
}

bool shm_move_pipelined(struct shm *shm, const struct move *move) {
    size_t piece =
        min_size(max_size(round_up(move->bytes / 8, SHM_LINE), LEAST_PIECE), shm->chunk_bytes);
    for (size_t offset = 0; offset < move->bytes; offset += piece) {
        size_t bytes = min_size(piece, move->bytes - offset);
        if (sends_to_peers(shm, move))
            memcpy(shm_stage(shm, shm->rank, shm->step)->bulk, move->send + offset, bytes);
        shm_post(shm);
        if (!finish_step(shm, move, offset, bytes, offsetof(struct stage, bulk)))
            return false;
    }
    return true;
}
