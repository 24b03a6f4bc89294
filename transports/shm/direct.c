/* Collectives straight between the ranks' own buffers, where all have mapped them.

   An opening step swaps the offers. Each rank then does its part in the peers' buffers, and a
   closing step tells each that nobody is in its buffers any more.

   A rank whose call fails gives its buffers back to the caller without that step. So it first
   withdraws its offer. After that no peer starts work, and none accepts a result. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "control/health/board.h"
#include "device/flag.h"
#include "task.h"

/* A result that a peer wrote is a miss for its owner wherever it lies. So it goes past the caches,
   which saves taking each line from the owner first, from a much smaller size than a staged one. */
#define DIRECT_STREAMING_LIMIT (8 * KIB)

/* With more ranks than this, prefetches only crowd out the loads. */
enum { MOST_PREFETCHED_RANKS = 4 };

/* After a failure, waiting this long for the peers usually saves a copy of `recv`. */
#define UNSHARE_DELAY (100 * MILLISECOND)

/* Each rank's buffers, from where this rank works in them. */
struct places {
    const void *send[TUTTI_MAX_NODE_RANKS];
    char *recv[TUTTI_MAX_NODE_RANKS];
};

static struct zcopy_desc *offers_of(const struct shm *shm, int rank, uint32_t step) {
    return (struct zcopy_desc *)stage_payload(shm_stage(shm, rank, step));
}

/* Without a table each peer can narrow the offer itself, so it travels in the flag's line. */
static void post_offers(const struct task *task, struct zcopy_desc offer) {
    struct shm *shm = task->shm;
    struct zcopy_desc *posted = offers_of(shm, shm->rank, shm->step);
    if (!task->table)
        *posted = offer;
    for (int peer = 0; task->table && peer < shm->size; peer++)
        posted[peer] = zcopy_desc_for(offer, &task->flow, task->table, peer, shm->rank, shm->size);
    shm_post_offer(shm);
}

static struct zcopy_desc offer_from(const struct task *task, int rank, struct zcopy_desc own) {
    const struct shm *shm = task->shm;
    const struct zcopy_desc *posted = offers_of(shm, rank, shm->step - 1);
    if (task->table)
        return posted[shm->rank];
    return zcopy_desc_for(rank == shm->rank ? own : *posted, &task->flow, NULL, shm->rank, rank,
                          shm->size);
}

static bool accept_offers(const struct task *task, const struct call *call, struct zcopy_desc own,
                          struct places *places) {
    const struct shm *shm = task->shm;
    if (shm->offers < shm->size - 1)
        return false;
    for (int rank = 0; rank < shm->size; rank++) {
        struct zcopy_desc theirs = offer_from(task, rank, own);
        if (!zcopy_descs_match(own, theirs))
            return false;
        struct part_bases bases = call_bases(call, rank);
        struct peer_buffers place =
            zcopy_peer_buffers(&task->flow, task->table, bases, theirs, rank, shm->rank, shm->size);
        places->send[rank] = place.send;
        places->recv[rank] = place.recv;
    }
    return true;
}

static void write_to_all(const struct task *task, const struct places *places, struct rank_range to,
                         struct extent run, const char *source, bool streams) {
    for (int i = 0; i < to.count; i++) {
        char *out = places->recv[range_rank(to, i, task->shm->size)] + run.offset;
        if (out != source)
            shm_copy_out(task->shm, out, source, run.bytes, streams);
    }
}

static void prefetch_run(const struct task *task, const struct places *places,
                         struct zcopy_op chore, struct extent run, bool streams) {
    const struct shm *shm = task->shm;
    for (int rank = 0; rank < shm->size; rank++)
        shm_prefetch((const char *)places->send[rank] + run.offset, run.bytes);
    for (int i = 0; !streams && i < chore.to.count; i++)
        shm_prefetch_for_writing(places->recv[range_rank(chore.to, i, shm->size)] + run.offset,
                                 run.bytes);
}

static void reduce_through(const struct task *task, const struct places *places,
                           struct zcopy_op chore) {
    _Alignas(SHM_LINE) char result[RUN_BYTES];
    struct extent whole = {0, chore.bytes};
    /* What a rank writes only for itself is best kept in its cache. */
    bool streams =
        chore.to.count > 1 ? task->cold_bytes >= DIRECT_STREAMING_LIMIT : task_streams(task);
    bool prefetches = task->shm->size <= MOST_PREFETCHED_RANKS;
    if (prefetches || chore.bytes <= RUN_BYTES)
        prefetch_run(task, places, chore, extent_part(whole, 0, (size_t)2 * RUN_BYTES), streams);
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < chore.bytes; at += bytes) {
        bytes = run_length(places->recv[chore.to.first] + at, RUN_BYTES, chore.bytes - at);
        if (prefetches)
            prefetch_run(task, places, chore, extent_part(whole, at + (size_t)2 * RUN_BYTES, bytes),
                         streams);
        reducer_run(&task->reducer, result, places->send, at, bytes);
        write_to_all(task, places, chore.to, (struct extent){at, bytes}, result, streams);
    }
    reducer_leave(&task->reducer, caller);
    shm_end_copies(streams);
}

static void move_through(const struct task *task, const struct places *places,
                         struct zcopy_op chore) {
    /* A run of this length is still in L1 when it is copied to each rank. */
    size_t run = chore.to.count > 1 ? 16 * KIB : chore.bytes;
    for (size_t at = 0; at < chore.bytes; at += run)
        write_to_all(task, places, chore.to, (struct extent){at, min_size(run, chore.bytes - at)},
                     (const char *)places->send[chore.from.first] + at, task_streams(task));
    shm_end_copies(task_streams(task));
}

/* Ranks are at most a step apart, so no two calls that are under way share a word. */
static _Atomic uint64_t *withdrawn_from(const struct shm *shm, uint32_t opening) {
    struct bedroom *first = shm_bedroom(shm, 0);
    return &first->withdrawn[opening % COUNT_OF(first->withdrawn)];
}

/* The fence at the end of shm_await_step pairs with that in withdraw. After the opening step,
   either this rank sees the withdrawal, or the other sees this rank's offer. After the closing one,
   this rank sees it if any rank has read what the other's caller wrote since. */
static bool await_step_of(struct shm *shm, uint32_t opening) {
    return shm_await_step(shm) && atomic_load(withdrawn_from(shm, opening)) == 0;
}

/* A bit for each peer that may be in this rank's buffers. None is unless all have offered. */
static uint64_t peers_at_work(const struct shm *shm, uint32_t opening) {
    uint64_t unfinished = 0;
    FOR_EACH_PEER(shm, peer) {
        if (atomic_load(&shm_stage(shm, peer, opening)->flag) !=
            (FLAG_OF(shm->hash, opening) | FLAG_OFFER))
            return 0;
        if (!FLAG_SAME_STEP(atomic_load(&shm_stage(shm, peer, opening + 1)->flag), opening + 1))
            unfinished |= UINT64_C(1) << peer;
    }
    return unfinished & ~atomic_load(withdrawn_from(shm, opening));
}

static bool has_living(const struct shm *shm, uint64_t peers) {
    for (; peers; peers &= peers - 1)
        if (!board_is_dead(shm->board, __builtin_ctzll(peers)))
            return true;
    return false;
}

/* Another process may never go on, but it has only its own mapping of `recv`. */
static void exclude_processes(const struct shm *shm, const struct call *call, uint32_t opening) {
    for (int64_t start = clock_now();
         peers_at_work(shm, opening) && clock_now() - start < UNSHARE_DELAY;)
        clock_back_off(start);
    if (has_living(shm, peers_at_work(shm, opening)) &&
        slab_unshare(call->recv_region->slab, shm->rank, call->recv, call->recv_bytes) != TUTTI_OK)
        log_line(LOG_WARN, "a stopped peer may still write to the failed call's recv: %s",
                 tutti_last_error());
}

/* They stop and die with this one, so their shares do end. Even readers count, since registered
   memory may be freed next. */
static void await_threads(const struct shm *shm, uint32_t opening) {
    for (int64_t start = clock_now(); peers_at_work(shm, opening);)
        clock_back_off(start);
}

static void withdraw(struct shm *shm, const struct call *call, struct zcopy_desc offer,
                     uint32_t opening) {
    uint64_t earlier = atomic_fetch_or(withdrawn_from(shm, opening), UINT64_C(1) << shm->rank);
    atomic_thread_fence(memory_order_seq_cst);
    if (shm->slab.is_common)
        await_threads(shm, opening);
    else if (offer.recv_serial && call->recv_bytes > 0)
        exclude_processes(shm, call, opening);
    /* The rank that withdrew first has the reason. */
    if (earlier && !atomic_load(&shm->has_reported))
        shm_await_failure(shm, __builtin_ctzll(earlier));
}

static enum direct_outcome run(const struct task *task, const struct call *call,
                               struct zcopy_desc offer, uint32_t opening) {
    struct shm *shm = task->shm;
    struct places places;
    post_offers(task, offer);
    if (!await_step_of(shm, opening))
        return DIRECT_FAILED;
    if (!accept_offers(task, call, offer, &places))
        return DIRECT_DECLINED;
    for (int i = 0; i < zcopy_op_count(&task->flow, shm->rank, shm->size); i++) {
        struct zcopy_op chore = zcopy_op_at(&task->flow, task->table, i, shm->rank, shm->size);
        if (chore.bytes > 0)
            (task->flow.reduces ? reduce_through : move_through)(task, &places, chore);
    }
    shm_post_step(shm);
    return await_step_of(shm, opening) ? DIRECT_DONE : DIRECT_FAILED;
}

enum direct_outcome shm_run_direct(const struct task *task, const struct call *call,
                                   struct zcopy_desc offer) {
    uint32_t opening = task->shm->step;
    enum direct_outcome outcome = run(task, call, offer, opening);
    if (outcome == DIRECT_FAILED)
        withdraw(task->shm, call, offer, opening);
    return outcome;
}
