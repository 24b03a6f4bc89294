/* Sends and receives. Nothing here waits, so any number of them make progress together.

   A long message may instead be one slot with an offer, from which the receiver reads the sender's
   memory. It consumes that slot when it has read all that it can, and the rest is staged. */
#include <string.h>

#include "base/numbers.h"
#include "device/flag.h"
#include "peer_memory.h"
#include "wait.h"

/* A cell may pass from one thread to another through a peer, whose flags order that. But
   ThreadSanitizer sees only this process, so it is told. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define CELL_ARRIVES(shm, cell) __tsan_acquire((shm)->slab.base + (cell))
#define CELL_LEAVES(shm, cell) __tsan_release((shm)->slab.base + (cell))
#else
#define CELL_ARRIVES(shm, cell)
#define CELL_LEAVES(shm, cell)
#endif

/* Between reads of this much, the other pipes get their turn, and the sender sees progress. */
#define LONGEST_READ_CHUNKS 16

static struct pipe_end *end_of(struct shm *shm, const struct call *call) {
    return &shm->ends[2 * call->signature.root + (call->signature.kind == SEND)];
}

void shm_open_pipes(struct shm *shm) {
    for (int peer = 0; peer < shm->size; peer++)
        for (int sends = 0; sends < 2; sends++) {
            struct pipe_end *end = &shm->ends[2 * peer + sends];
            size_t sender = (size_t)(sends ? shm->rank : peer),
                   receiver = (size_t)(sends ? peer : shm->rank);
            size_t at =
                receiver * shm->slab.stride + shm->pipes_offset + sender * shm_pipe_bytes(shm);
            *end = (struct pipe_end){(struct pipe *)(shm->slab.base + at), peer, .sends = sends};
            for (size_t i = 0; i < PIPE_SLOTS; i++)
                end->cells[i] = at + sizeof(struct pipe) + i * shm_cell_stride(shm);
        }
    for (int i = 0; i < shm->spares.count; i++)
        shm->spares.cells[i] = (size_t)shm->rank * shm->slab.stride + shm->pair_buffers_offset -
                               (size_t)(i + 1) * shm_cell_stride(shm);
}

static struct slot *next_slot(const struct pipe_end *end) {
    return &end->pipe->slots[end->count % PIPE_SLOTS];
}

/* Gives a spare for the cell, or 0: a cached one to a sender, and another to a receiver. */
static size_t trade_cell(struct shm *shm, size_t cell, bool sends) {
    struct spare_cells *spares = &shm->spares;
    size_t spare = 0;
    if (atomic_flag_test_and_set_explicit(&spares->is_in_use, memory_order_acquire))
        return 0;
    if (spares->cached != (sends ? 0 : spares->count)) {
        size_t *place = &spares->cells[sends ? --spares->cached : spares->cached++];
        spare = *place;
        *place = cell;
    }
    atomic_flag_clear_explicit(&spares->is_in_use, memory_order_release);
    return spare;
}

/* The batch's next call at the same end, or NULL. */
static const struct call *next_call(const struct p2p_batch *p2p, const struct call *last) {
    for (const struct call *call = last + 1; call < p2p->calls_end; call++)
        if (call->signature.kind == last->signature.kind &&
            call->signature.root == last->signature.root)
            return call;
    return NULL;
}

void shm_start_pipes(struct shm *shm, struct p2p_batch *p2p, const struct call *calls) {
    struct pipe_end *receivers = NULL, **tails[2] = {&receivers, &p2p->busy};
    for (const struct call *call = calls; call < p2p->calls_end; call++) {
        struct pipe_end *end = call_is_pairwise(call) ? end_of(shm, call) : NULL;
        if (!end || end->call)
            continue;
        end->call = call;
        *tails[end->sends] = end;
        tails[end->sends] = &end->next;
    }
    *tails[false] = NULL;
    *tails[true] = receivers;
}

static uint32_t load_consumed(struct pipe_end *end) {
    uint32_t consumed = atomic_load_explicit(&end->pipe->consumed, memory_order_acquire);
    for (; end->peer_count != consumed; end->peer_count++) {
        size_t index = end->peer_count % PIPE_SLOTS;
        if (end->pipe->replacements[index])
            end->cells[index] = end->pipe->replacements[index];
    }
    return consumed;
}

static uint64_t load_bytes_read(const struct pipe_end *end) {
    return atomic_load_explicit(&end->pipe->bytes_read, memory_order_relaxed);
}

bool shm_pipe_is_blocked(struct pipe_end *end) {
    if (!end->sends) {
        struct slot *slot = next_slot(end);
        shm_prefetch(slot->payload + SLOT_HEAD, shm_slot_tail(end->call->bytes));
        return !FLAG_SAME_STEP(atomic_load_explicit(&slot->flag, memory_order_acquire),
                               FLAG_FIRST_STEP + end->count);
    }
    if (end->has_offer)
        return load_consumed(end) != end->count && load_bytes_read(end) == end->bytes_read;
    /* The count's cache line is fetched only when the ring seems full. */
    return end->count - end->peer_count == PIPE_SLOTS &&
           end->count - load_consumed(end) == PIPE_SLOTS;
}

static void post_slot(struct pipe_end *end, struct slot *slot, uint64_t zcopy_bit) {
    atomic_store_explicit(&slot->flag,
                          FLAG_OF(end->call->hash, FLAG_FIRST_STEP + end->count) | zcopy_bit,
                          memory_order_release);
    end->count++;
}

static void follow_reader(struct pipe_end *end) {
    uint64_t bytes_read = load_bytes_read(end);
    end->offset += bytes_read - end->bytes_read;
    end->bytes_read = bytes_read;
    end->has_offer = end->peer_count != end->count;
    end->is_unreadable = !end->has_offer && end->offset < end->call->bytes;
}

/* The kernel pins each page that it reads, which costs more than a second copy through the caches
   unless the message far exceeds them. And the sender idles meanwhile, where it could have shared
   the work, unless it has another transfer or its core has other ranks. */
static bool is_worth_offering(const struct shm *shm, const struct pipe_end *end) {
    return end->call->bytes >= shm->single_copy_limit && end->offset == 0 && !end->is_unreadable &&
           (end->next || !shm->all_spin);
}

static void send_slot(struct shm *shm, struct pipe_end *end) {
    const struct call *call = end->call;
    struct slot *slot = next_slot(end);
    if (is_worth_offering(shm, end)) {
        *(struct offer *)slot->payload = shm_offer(shm, call->send);
        end->has_offer = true;
        post_slot(end, slot, FLAG_ZCOPY);
        return;
    }
    size_t bytes = min_size(call->bytes - end->offset, shm->slot_bytes);
    const char *from = address_at(call->send, end->offset);
    if (bytes <= SLOT_PAYLOAD) {
        shm_fill(slot->payload, from, bytes);
    } else {
        size_t *cell = &end->cells[end->count % PIPE_SLOTS], spare = trade_cell(shm, *cell, true);
        *cell = spare ? spare : *cell;
        CELL_ARRIVES(shm, *cell);
        shm_copy(shm->slab.base + *cell, from, bytes);
        CELL_LEAVES(shm, *cell);
        *(size_t *)slot->payload = *cell;
    }
    post_slot(end, slot, 0);
    /* Here the miss overlaps the message's flight, and before the next send it would delay that. */
    if (end->count - end->peer_count == PIPE_SLOTS)
        load_consumed(end);
    end->offset += bytes;
}

/* Whether it has finished with the offer. */
static bool read_offer(struct shm *shm, struct pipe_end *end, const struct offer *offer) {
    const struct call *call = end->call;
    size_t bytes = min_size(call->bytes - end->offset, LONGEST_READ_CHUNKS * shm->chunk_bytes);
    if (!shm_read_peer(shm, end->peer, offer, end->offset, (char *)call->recv + end->offset, bytes))
        return true;
    atomic_store_explicit(&end->pipe->bytes_read, end->bytes_read += bytes, memory_order_relaxed);
    return (end->offset += bytes) == call->bytes;
}

static bool receive_slot(struct shm *shm, struct pipe_end *end) {
    const struct call *call = end->call;
    struct slot *slot = next_slot(end);
    uint64_t flag = atomic_load_explicit(&slot->flag, memory_order_relaxed);
    size_t bytes = min_size(call->bytes - end->offset, shm->slot_bytes);
    size_t replacement = 0;
    if (FLAG_HASH(flag) != call->hash)
        return shm_report(shm, (struct fault){FAULT_MISMATCH, (uint64_t)end->peer,
                                              .hash = call->hash, .theirs = FLAG_HASH(flag)});
    if (flag & FLAG_ZCOPY) {
        if (!read_offer(shm, end, (const struct offer *)slot->payload))
            return true;
    } else if (bytes > 0) {
        size_t cell = bytes > SLOT_PAYLOAD ? *(const size_t *)slot->payload : 0;
        CELL_ARRIVES(shm, cell);
        shm_deliver(shm, (char *)call->recv + end->offset,
                    cell ? shm->slab.base + cell : slot->payload, bytes, call->bytes);
        CELL_LEAVES(shm, cell);
        replacement = cell ? trade_cell(shm, cell, false) : 0;
        end->offset += bytes;
    }
    end->pipe->replacements[end->count % PIPE_SLOTS] = replacement;
    atomic_store_explicit(&end->pipe->consumed, ++end->count, memory_order_release);
    return true;
}

bool shm_progress_pipes(struct shm *shm, struct p2p_batch *p2p, bool *moved) {
    *moved = false;
    for (struct pipe_end **link = &p2p->busy, *end; (end = *link);) {
        if (shm_pipe_is_blocked(end)) {
            link = &end->next;
            continue;
        }
        if (end->has_offer)
            follow_reader(end);
        else if (end->sends)
            send_slot(shm, end);
        else if (!receive_slot(shm, end))
            return false;
        *moved = true;
        shm_wake_pipes(shm, end->peer);
        if (end->offset == end->call->bytes && !end->has_offer) {
            end->call = next_call(p2p, end->call);
            end->offset = 0;
        }
        if (end->call)
            link = &end->next;
        else
            *link = end->next;
    }
    return true;
}

void shm_prefetch_next_sends(struct shm *shm, const struct call *calls, size_t count) {
    for (const struct call *call = calls; call < calls + count; call++)
        if (call->signature.kind == SEND && call->bytes <= SLOT_PAYLOAD)
            shm_prefetch_for_writing((char *)next_slot(end_of(shm, call)),
                                     offsetof(struct slot, payload) + call->bytes);
}

bool shm_advance(void *state, const struct call *call, bool *moved) {
    struct shm *shm = state;
    struct p2p_batch p2p = {.calls_end = call + 1, .busy = end_of(shm, call)};
    p2p.busy->call = call;
    p2p.busy->next = NULL;
    return shm_progress_pipes(shm, &p2p, moved) && !p2p.busy;
}
