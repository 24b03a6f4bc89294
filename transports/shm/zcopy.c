/* Zero-copy collectives, for buffers that all ranks have mapped (core/zcopy.h).

   An opening step exchanges the descriptors. Each rank then does its part in the peers' buffers,
   and a closing step tells each rank that nobody is using its buffers any more.

   A rank whose call fails returns its buffers to the caller without that step. So it first revokes
   the peers' access. After that no peer starts work, and none accepts a result. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "coll_task.h"
#include "control/oob/peers.h"
#include "device/flag.h"
#include "wait.h"

/* Where peers' caches are slow, a result that a peer wrote is a miss in any case. So from this size
   on, far below that of staged calls, it is written past the caches, which saves taking each cache
   line from the owner first. */
#define ZCOPY_STREAMING_LIMIT (8 * KIB)

/* With more ranks than this, prefetches only crowd out the loads. */
enum { MAX_PREFETCHED_RANKS = 4 };

/* After a failure, waiting this long for the peers usually saves a copy of `recv`. */
#define UNSHARE_DELAY (100 * MILLISECOND)

/* Each rank's buffers, from where this rank works in them. */
struct rank_buffers {
    const void *send[TUTTI_MAX_NODE_RANKS];
    char *recv[TUTTI_MAX_NODE_RANKS];
};

static size_t descs_bytes(const struct coll_task *task) {
    return (task->table ? (size_t)task->shm->size : 1) * sizeof(struct zcopy_desc);
}

static struct zcopy_desc *descs_of(const struct coll_task *task, int rank) {
    return (struct zcopy_desc *)shm_at(task->shm, rank, task->data);
}

/* Without a table each peer can narrow the descriptor itself, so one is enough, and it fits in the
   flag's cache line. */
static void post_descs(struct coll_task *task, struct zcopy_desc desc) {
    struct shm *shm = task->shm;
    task->data = shm_step_data(shm, descs_bytes(task));
    struct zcopy_desc *posted = descs_of(task, shm->rank);
    if (!task->table)
        *posted = desc;
    for (int peer = 0; task->table && peer < shm->size; peer++)
        posted[peer] = zcopy_desc_for(desc, &task->flow, task->table, peer, shm->rank, shm->size);
    shm_post_zcopy(shm);
}

static struct zcopy_desc desc_from(const struct coll_task *task, int rank, struct zcopy_desc own) {
    const struct shm *shm = task->shm;
    const struct zcopy_desc *posted = descs_of(task, rank);
    if (task->table)
        return posted[shm->rank];
    return zcopy_desc_for(rank == shm->rank ? own : *posted, &task->flow, NULL, shm->rank, rank,
                          shm->size);
}

static bool accept_descs(const struct coll_task *task, const struct call *call,
                         struct zcopy_desc own, struct rank_buffers *buffers) {
    const struct shm *shm = task->shm;
    if (shm->zcopy_peers < shm->size - 1)
        return false;
    for (int rank = 0; rank < shm->size; rank++) {
        struct zcopy_desc theirs = desc_from(task, rank, own);
        if (!zcopy_descs_match(own, theirs))
            return false;
        struct part_bases bases = call_bases(call, rank);
        struct peer_buffers peer =
            zcopy_peer_buffers(&task->flow, task->table, bases, theirs, rank, shm->rank, shm->size);
        buffers->send[rank] = peer.send;
        buffers->recv[rank] = peer.recv;
    }
    return true;
}

static void write_to_all(const struct coll_task *task, const struct rank_buffers *buffers,
                         struct rank_range to, struct extent run, const char *source,
                         bool streams) {
    for (int i = 0; i < to.count; i++) {
        char *out = buffers->recv[range_rank(to, i, task->shm->size)] + run.offset;
        if (out != source)
            shm_copy_out(task->shm, out, source, run.bytes, streams);
    }
}

static void prefetch_run(const struct coll_task *task, const struct rank_buffers *buffers,
                         struct zcopy_op op, struct extent run, bool streams) {
    const struct shm *shm = task->shm;
    for (int rank = 0; rank < shm->size; rank++)
        shm_prefetch((const char *)buffers->send[rank] + run.offset, run.bytes);
    for (int i = 0; !streams && i < op.to.count; i++)
        shm_prefetch_for_writing(buffers->recv[range_rank(op.to, i, shm->size)] + run.offset,
                                 run.bytes);
}

static void reduce_through(const struct coll_task *task, const struct rank_buffers *buffers,
                           struct zcopy_op op) {
    _Alignas(SHM_CACHE_LINE) char result[RUN_BYTES];
    struct extent whole = {0, op.bytes};
    /* What a rank writes only for itself is best kept in its cache. */
    bool streams = op.to.count > 1 && shm_peer_caches_are_slow()
                       ? task->cold_bytes >= ZCOPY_STREAMING_LIMIT
                       : task_streams(task);
    bool prefetches = task->shm->size <= MAX_PREFETCHED_RANKS;
    if (prefetches || op.bytes <= RUN_BYTES)
        prefetch_run(task, buffers, op, extent_part(whole, 0, (size_t)2 * RUN_BYTES), streams);
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < op.bytes; at += bytes) {
        bytes = run_length(buffers->recv[op.to.first] + at, RUN_BYTES, op.bytes - at);
        if (prefetches)
            prefetch_run(task, buffers, op, extent_part(whole, at + (size_t)2 * RUN_BYTES, bytes),
                         streams);
        reducer_run(&task->reducer, result, buffers->send, at, bytes);
        write_to_all(task, buffers, op.to, (struct extent){at, bytes}, result, streams);
    }
    reducer_leave(&task->reducer, caller);
    shm_end_copies(streams);
}

static void move_through(const struct coll_task *task, const struct rank_buffers *buffers,
                         struct zcopy_op op) {
    /* A run of this length is still in L1 when it is copied to each rank. */
    size_t run = op.to.count > 1 ? 16 * KIB : op.bytes;
    for (size_t at = 0; at < op.bytes; at += run)
        write_to_all(task, buffers, op.to, (struct extent){at, min_size(run, op.bytes - at)},
                     (const char *)buffers->send[op.from.first] + at, task_streams(task));
    shm_end_copies(task_streams(task));
}

/* Ranks are at most a ring of steps apart, so no two calls that are under way share a set. */
static struct atomic_rank_set *revoked(const struct shm *shm, uint32_t opening) {
    struct common *common = shm_common(shm);
    return &common->revoked[opening % COUNT_OF(common->revoked)];
}

/* The fence pairs with the one in revoke_access. After the opening step, either this rank sees the
   revocation, or the revoking rank sees this rank's descriptor. After the closing step, this rank
   sees the revocation if any rank has read data that the revoking rank's caller wrote since. */
static bool await_step_of(struct shm *shm, uint32_t opening) {
    bool posted = shm_await_step(shm);
    atomic_thread_fence(memory_order_seq_cst);
    return posted && rank_set_is_empty(atomic_rank_set_load(revoked(shm, opening)));
}

/* The peers that may be using this rank's buffers. None is unless all have posted descriptors. */
static struct rank_set peers_at_work(const struct shm *shm, uint32_t opening) {
    struct rank_set unfinished = {{0}};
    FOR_EACH_PEER(shm, peer) {
        if (shm_flag(shm, peer, opening) != (FLAG_OF(shm->history, opening) | FLAG_ZCOPY))
            return (struct rank_set){{0}};
        if (shm_flag(shm, peer, opening + 1) != FLAG_OF(shm->history, opening + 1))
            rank_set_add(&unfinished, peer);
    }
    return rank_set_minus(unfinished, atomic_rank_set_load(revoked(shm, opening)));
}

/* A stopped process may never finish, so `recv` is made private: that process then writes only to
   its own mapping. */
static void exclude_processes(const struct shm *shm, const struct call *call, uint32_t opening) {
    for (int64_t start = clock_now();
         !rank_set_is_empty(peers_at_work(shm, opening)) && clock_now() - start < UNSHARE_DELAY;)
        clock_back_off(start);
    if (!rank_set_is_empty(rank_set_minus(peers_at_work(shm, opening), peers_dead(shm->peers))) &&
        slab_unshare(call->recv_region->slab, call->recv, call->recv_bytes) != TUTTI_OK)
        log_line(LOG_WARN, "a stopped peer may still write to the failed call's recv: %s",
                 tutti_last_error());
}

/* Threads stop and die with this one, so their work does finish. Even readers count, since
   registered memory may be freed next. */
static void await_threads(const struct shm *shm, uint32_t opening) {
    for (int64_t start = clock_now(); !rank_set_is_empty(peers_at_work(shm, opening));)
        clock_back_off(start);
}

static void revoke_access(struct shm *shm, const struct call *call, struct zcopy_desc desc,
                          uint32_t opening) {
    int earlier = rank_set_first(atomic_rank_set_load(revoked(shm, opening)));
    atomic_rank_set_add(revoked(shm, opening), shm->rank);
    atomic_thread_fence(memory_order_seq_cst);
    if (shm->slab.has_shared_va)
        await_threads(shm, opening);
    else if (desc.recv_serial && call->recv_bytes > 0)
        exclude_processes(shm, call, opening);
    /* The rank that revoked first has the reason. */
    if (earlier >= 0 && !atomic_load(&shm->has_reported))
        shm_await_failure(shm, earlier);
}

static enum zcopy_outcome run(struct coll_task *task, const struct call *call,
                              struct zcopy_desc desc, uint32_t opening) {
    struct shm *shm = task->shm;
    struct rank_buffers buffers;
    post_descs(task, desc);
    if (!await_step_of(shm, opening))
        return ZCOPY_FAILED;
    if (!accept_descs(task, call, desc, &buffers))
        return ZCOPY_DECLINED;
    for (int i = 0; i < zcopy_op_count(&task->flow, shm->rank, shm->size); i++) {
        struct zcopy_op op = zcopy_op_at(&task->flow, task->table, i, shm->rank, shm->size);
        if (op.bytes > 0)
            (task->flow.reduces ? reduce_through : move_through)(task, &buffers, op);
    }
    shm_post_step(shm);
    return await_step_of(shm, opening) ? ZCOPY_DONE : ZCOPY_FAILED;
}

enum zcopy_outcome shm_run_zcopy(struct coll_task *task, const struct call *call,
                                 struct zcopy_desc desc) {
    uint32_t opening = task->shm->step;
    enum zcopy_outcome outcome = run(task, call, desc, opening);
    if (outcome == ZCOPY_FAILED)
        revoke_access(task->shm, call, desc, opening);
    return outcome;
}
