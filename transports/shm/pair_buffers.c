/* Allreduces and reduces whose inputs travel in pair buffers (coll_task.h). */
#include "coll_task.h"

/* How far prefetches run ahead in the caller's memory. The CPU's own stop at each page's end. */
#define PREFETCH_DISTANCE (4 * KIB)

/* Buffers that are too large for the caches are worked through in short runs, with prefetches. For
   the others, one long copy is faster: the CPU then writes whole lines without reading them. */
static size_t next_run(const struct coll_task *task, const char *to, size_t longest, size_t left) {
    return task->exceeds_cache ? run_length(to, longest, left) : left;
}

static void prefetch_part(const struct coll_task *task, struct extent extent, size_t from,
                          size_t most) {
    struct extent part = extent_part(extent, from, task->exceeds_cache ? most : 0);
    shm_prefetch_far(address_at(task->flow.send, part.offset), part.bytes);
}

/* Two ranks gain nothing from shares: each reads as much of the other's memory either way. */

/* Reduces `old` with the pair buffer, and refills each run of the pair buffer from the input that
   follows. */
static void exchange_with_partner(const struct coll_task *task, struct extent old, size_t new_bytes,
                                  struct extent whole) {
    const struct flow *flow = &task->flow;
    const struct shm *shm = task->shm;
    _Alignas(SHM_CACHE_LINE) char result[RUN_BYTES];
    bool streams = task_streams(task);
    char *pair_buffer = pair_buffer_for(shm, !shm->rank), *out = flow->recv + old.offset;
    size_t next = old.offset + old.bytes;
    const void *inputs[2];
    inputs[shm->rank] = flow->send + old.offset;
    inputs[!shm->rank] = pair_buffer;
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < old.bytes; at += bytes) {
        bytes = next_run(task, out + at, RUN_BYTES, old.bytes - at);
        prefetch_part(task, whole, next + at + PREFETCH_DISTANCE, bytes);
        reducer_run(&task->reducer, streams ? result : out + at, inputs, at, bytes);
        if (streams)
            shm->copy_streaming(out + at, result, bytes);
        if (at < new_bytes)
            shm_copy(pair_buffer + at, flow->send + next + at, min_size(bytes, new_bytes - at));
    }
    reducer_leave(&task->reducer, caller);
}

bool shm_reduce_in_pair(struct coll_task *task, size_t bytes) {
    struct shm *shm = task->shm;
    struct extent whole = {0, bytes}, piece = extent_part(whole, 0, shm->pair_buffer_bytes);
    shm_copy(pair_buffer_for(shm, !shm->rank), task->flow.send, piece.bytes);
    for (size_t iteration = 0; piece.bytes > 0;) {
        shm_post_step(shm);
        if (iteration == 0)
            task_prefetch_recv(task);
        if (!await_swap(task, &iteration))
            return false;
        if (iteration == 0)
            continue;
        struct extent next = extent_part(whole, piece.offset + piece.bytes, shm->pair_buffer_bytes);
        exchange_with_partner(task, piece, next.bytes, whole);
        piece = next;
    }
    shm_end_copies(task_streams(task));
    return true;
}

/* In shares, a piece takes three iterations: it is sent in a pair buffer; its receiver reduces it
   into its own staging buffer; and the collectors copy it from there. */

/* Empty before the first iteration, to which `iteration` then wraps around, and after the last. */
static struct extent piece_of(const struct coll_task *task, int rank, size_t iteration) {
    const struct flow *flow = &task->flow;
    struct extent share =
        extent_part((struct extent){0, flow->whole_bytes}, (size_t)rank * flow->bytes, flow->bytes);
    return extent_part(share, iteration * task->piece, task->piece);
}

static void copy_out(const struct coll_task *task, char *to, const char *from, size_t bytes) {
    shm_copy_out(task->shm, to, from, bytes, task_streams(task));
}

static void reduce_own_piece(const struct coll_task *task, size_t iteration, bool collects) {
    const struct flow *flow = &task->flow;
    const struct shm *shm = task->shm;
    struct extent piece = piece_of(task, shm->rank, iteration);
    char *result = shm_at(shm, shm->rank, shm_staging(shm, true));
    /* Without a place in `recv`, it is made in a buffer that this rank has to read anyway. */
    char *out =
        collects ? flow->recv + piece.offset : pair_buffer_for(shm, shm_next_rank(shm, shm->rank));
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = pair_buffer_for(shm, rank);
    inputs[shm->rank] = flow->send + piece.offset;
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < piece.bytes; at += bytes) {
        bytes = next_run(task, out + at, RUN_BYTES, piece.bytes - at);
        prefetch_part(task, piece, at + PREFETCH_DISTANCE / 2, bytes);
        bool streams = collects && task_streams(task);
        char *made = (streams ? result : out) + at;
        reducer_run(&task->reducer, made, inputs, at, bytes);
        shm_copy_out(shm, (streams ? out : result) + at, made, bytes, streams);
    }
    reducer_leave(&task->reducer, caller);
}

/* What an iteration exchanges with one peer: its result to collect, and the input to send it. */
struct exchange {
    struct extent collected, sent;
};

static struct exchange exchange_of(const struct coll_task *task, int peer, size_t iteration,
                                   bool collects) {
    return (struct exchange){collects ? piece_of(task, peer, iteration - 2) : (struct extent){0},
                             piece_of(task, peer, iteration)};
}

/* The two copies alternate, since one waits for a peer's cache and the other for memory. */
static void run_exchange(const struct coll_task *task, int peer, struct exchange exchange,
                         struct exchange next) {
    const struct shm *shm = task->shm;
    const char *result = shm_at(shm, peer, shm_staging(shm, false));
    size_t longest = max_size(exchange.collected.bytes, exchange.sent.bytes);
    char *pair_buffer = pair_buffer_for(shm, peer),
         *out = address_at(task->flow.recv, exchange.collected.offset);
    for (size_t at = 0, bytes; at < longest; at += bytes) {
        bytes = next_run(task, address_at(out, at), PREFETCH_DISTANCE, longest - at);
        if (at + bytes < longest)
            prefetch_part(task, exchange.sent, at + bytes, PREFETCH_DISTANCE);
        else
            prefetch_part(task, next.sent, 0, PREFETCH_DISTANCE);
        if (at < exchange.collected.bytes)
            copy_out(task, out + at, result + at, min_size(bytes, exchange.collected.bytes - at));
        if (at < exchange.sent.bytes)
            shm_copy(pair_buffer + at, task->flow.send + exchange.sent.offset + at,
                     min_size(bytes, exchange.sent.bytes - at));
    }
}

static void exchange_with_peers(const struct coll_task *task, size_t iteration, bool collects) {
    const struct shm *shm = task->shm;
    int peer = shm_next_rank(shm, shm->rank);
    struct exchange exchange = exchange_of(task, peer, iteration, collects);
    while (peer != shm->rank) {
        int following = shm_next_rank(shm, peer);
        /* The last is this rank's own piece, which is reduced next. */
        struct exchange next =
            exchange_of(task, following, iteration, collects && following != shm->rank);
        run_exchange(task, peer, exchange, next);
        peer = following;
        exchange = next;
    }
}

/* Where each piece is one short run, the instructions count as much as the misses. */
static bool reduce_short_shares(struct coll_task *task, bool collects) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    shm_prefetch_far(flow->send, min_size(flow->whole_bytes, 2 * PREFETCH_DISTANCE));
    for (size_t iteration = 0; iteration == 0;) {
        FOR_EACH_PEER(shm, peer) {
            struct extent piece = piece_of(task, peer, 0);
            shm_copy(pair_buffer_for(shm, peer), flow->send + piece.offset, piece.bytes);
        }
        shm_post_step(shm);
        shm_prefetch_for_writing(shm_at(shm, shm->rank, shm_staging(shm, false)), task->piece);
        task_prefetch_recv(task);
        if (!await_swap(task, &iteration))
            return false;
    }
    reduce_own_piece(task, 0, collects);
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    if (!collects)
        return true;
    FOR_EACH_PEER(shm, peer) {
        shm_prefetch(shm_at(shm, peer, shm_staging(shm, false)),
                     min_size(task->piece, (size_t)2 * SHM_CACHE_LINE));
    }
    FOR_EACH_PEER(shm, peer) {
        struct extent piece = piece_of(task, peer, 0);
        shm_copy(flow->recv + piece.offset, shm_at(shm, peer, shm_staging(shm, false)),
                 piece.bytes);
    }
    return true;
}

bool shm_reduce_in_shares(struct coll_task *task) {
    struct shm *shm = task->shm;
    bool collects = range_holds(task->flow.collectors, shm->rank, shm->size);
    task->piece = task->flow.bytes;
    if (task->piece <= min_size(RUN_BYTES, shm->pair_buffer_bytes))
        return reduce_short_shares(task, collects);
    size_t iterations = divide_up(task->flow.bytes, shm->pair_buffer_bytes);
    task->piece = round_up(divide_up(task->flow.bytes, iterations), SHM_CACHE_LINE);
    for (size_t iteration = 0; iteration < iterations;) {
        if (iteration > 0)
            reduce_own_piece(task, iteration - 1, collects);
        exchange_with_peers(task, iteration, collects);
        shm_post_step(shm);
        if (iteration == 0)
            task_prefetch_recv(task);
        if (!await_swap(task, &iteration))
            return false;
    }
    /* The last step swaps nothing: no pair buffer is refilled, and each stays with its reader. */
    reduce_own_piece(task, iterations - 1, collects);
    if (iterations > 1)
        exchange_with_peers(task, iterations, collects);
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    exchange_with_peers(task, iterations + 1, collects);
    shm_end_copies(task_streams(task));
    return true;
}
