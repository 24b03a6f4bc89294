/* Sends and receives. Nothing here waits, so any number of them make progress together. */
#include <string.h>

#include "base/numbers.h"
#include "device/flag.h"
#include "shm.h"

/* A message up to this long starts in its flag's cache line. */
enum { INLINE_LIMIT = 512 };

static struct pipe *pipe_of(const struct shm *shm, bool sending, int peer) {
    int sender = sending ? shm->rank : peer, receiver = sending ? peer : shm->rank;
    return (struct pipe *)(shm_part(shm, receiver) + 2 * shm->staging_bytes +
                           (size_t)sender * shm_pipe_bytes(shm));
}

static struct staging_buffer *next_slot(const struct shm *shm, bool sending, int peer) {
    size_t index = shm->ends[sending][peer].count % PIPE_SLOTS;
    return (struct staging_buffer *)((char *)(pipe_of(shm, sending, peer) + 1) +
                                     index * (sizeof(struct staging_buffer) + shm->slot_bytes));
}

/* Assigns the pipe end its first call from `call` on, if there is one. */
static void take_next_call(struct shm *shm, struct p2p_batch *p2p, bool sending, int peer,
                           const struct call *call) {
    while (call < p2p->calls_end &&
           (call->signature.kind != (sending ? SEND : RECV) || call->signature.root != peer))
        call++;
    struct pipe_end *end = &shm->ends[sending][peer];
    end->call = call < p2p->calls_end ? call : NULL;
    end->offset = 0;
    p2p->busy[sending] =
        (p2p->busy[sending] & ~(UINT64_C(1) << peer)) | (uint64_t)(end->call != NULL) << peer;
}

void shm_start_pipes(struct shm *shm, struct p2p_batch *p2p, const struct call *calls) {
    for (const struct call *call = calls; call < p2p->calls_end; call++) {
        bool sending = call->signature.kind == SEND;
        if (call_is_pairwise(call) && !p2p_uses(p2p, sending, call->signature.root))
            take_next_call(shm, p2p, sending, call->signature.root, call);
    }
}

bool shm_pipe_is_blocked(struct shm *shm, bool sending, int peer) {
    struct pipe_end *end = &shm->ends[sending][peer];
    if (!sending)
        return !FLAG_SAME_STEP(
            atomic_load_explicit(&next_slot(shm, false, peer)->flag, memory_order_acquire),
            FLAG_FIRST_STEP + end->count);
    /* The count's cache line is fetched only when the ring seems full. */
    if (end->count - end->peer_count == PIPE_SLOTS)
        end->peer_count =
            atomic_load_explicit(&pipe_of(shm, true, peer)->consumed, memory_order_acquire);
    return end->count - end->peer_count == PIPE_SLOTS;
}

static void send_slot(struct shm *shm, int peer, size_t bytes) {
    struct pipe_end *end = &shm->ends[true][peer];
    struct staging_buffer *slot = next_slot(shm, true, peer);
    if (end->call->bytes <= INLINE_LIMIT)
        shm_fill_payload(slot, end->call->send, bytes);
    else
        memcpy(slot->bulk, (const char *)end->call->send + end->offset, bytes);
    atomic_store_explicit(&slot->flag, FLAG_OF(end->call->hash, FLAG_FIRST_STEP + end->count),
                          memory_order_release);
    end->count++;
}

static bool receive_slot(struct shm *shm, int peer, size_t bytes) {
    struct pipe_end *end = &shm->ends[false][peer];
    const struct call *call = end->call;
    struct staging_buffer *slot = next_slot(shm, false, peer);
    uint64_t hash = FLAG_HASH(atomic_load_explicit(&slot->flag, memory_order_relaxed));
    if (hash != call->hash)
        return shm_report(shm, (struct fault){FAULT_MISMATCH, (uint64_t)peer, .hash = call->hash,
                                              .theirs = hash});
    if (bytes > 0)
        shm_deliver(shm, (char *)call->recv + end->offset,
                    call->bytes <= INLINE_LIMIT ? staging_payload(slot) : slot->bulk, bytes,
                    call->bytes);
    atomic_store_explicit(&pipe_of(shm, false, peer)->consumed, ++end->count, memory_order_release);
    return true;
}

bool shm_progress_pipes(struct shm *shm, struct p2p_batch *p2p, bool *moved) {
    uint64_t changed = 0;
    for (int sending = 1; sending >= 0; sending--)
        for (uint64_t rest = p2p->busy[sending]; rest; rest &= rest - 1) {
            int peer = __builtin_ctzll(rest);
            struct pipe_end *end = &shm->ends[sending][peer];
            if (shm_pipe_is_blocked(shm, sending, peer))
                continue;
            size_t bytes = min_size(end->call->bytes - end->offset, shm->slot_bytes);
            if (sending)
                send_slot(shm, peer, bytes);
            else if (!receive_slot(shm, peer, bytes))
                return false;
            changed |= UINT64_C(1) << peer;
            if ((end->offset += bytes) == end->call->bytes)
                take_next_call(shm, p2p, sending, peer, end->call + 1);
        }
    if ((*moved = changed != 0))
        shm_wake_pipes(shm, changed);
    return true;
}

bool shm_advance(void *state, const struct call *call, bool *moved) {
    struct shm *shm = state;
    struct p2p_batch p2p = {.calls_end = call + 1};
    bool sending = call->signature.kind == SEND;
    int peer = call->signature.root;
    if (!shm->ends[sending][peer].call)
        shm_start_pipes(shm, &p2p, call);
    p2p.busy[sending] = UINT64_C(1) << peer;
    return shm_progress_pipes(shm, &p2p, moved) && !p2p.busy[sending];
}
