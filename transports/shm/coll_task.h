/* One collective, as this rank runs it. */
#ifndef SHM_COLL_TASK_H
#define SHM_COLL_TASK_H

#include "shm.h"

/* Work alternates between its streams of memory in runs of this length, so that their misses
   overlap, and a result is still in L1 when it is copied. */
enum { RUN_BYTES = 1024 };

struct coll_task {
    struct shm *shm;
    struct flow flow;
    const struct extent *table;
    size_t piece;         /* also the distance between slots */
    size_t data;          /* the offset of the current step's, in each rank's part */
    size_t cold_bytes;    /* of recv; in place, reading has just brought it into the cache */
    bool exceeds_cache;   /* the buffers are as large as those whose results are streamed */
    bool in_pair_buffers; /* instead of at `data` */
    bool peers_may_zcopy; /* in its next step */
    struct reducer reducer;
    uint64_t scalars[TUTTI_MAX_NODE_RANKS];
};

/* A peer that opened with a zero-copy descriptor sent no data, so the first iteration is
   repeated. */
static inline bool task_peer_tried_zcopy(struct coll_task *task) {
    bool met = task->peers_may_zcopy && task->shm->zcopy_peers > 0;
    task->peers_may_zcopy = false;
    return met;
}

/* Writing to a cache line that a peer has read costs as much as reading one that it has written. So
   each pair of ranks has two *pair buffers*, and swaps them in each step that uses them: a rank
   fills the one that it has just read, which is already in its cache. At any time a rank owns one
   buffer for each peer, and nobody else touches that one. */
static inline char *pair_buffer_for(const struct shm *shm, int peer) {
    return shm->pair_buffers_swapped ? shm_pair_buffer(shm, peer, shm->rank)
                                     : shm_pair_buffer(shm, shm->rank, peer);
}

/* False on failure. If a peer opened with a zero-copy descriptor, nothing was swapped, and the
   first iteration is repeated. */
static inline bool await_swap(struct coll_task *task, size_t *iteration) {
    struct shm *shm = task->shm;
    if (!shm_await_step(shm))
        return false;
    if (!task_peer_tried_zcopy(task)) {
        shm->pair_buffers_swapped = !shm->pair_buffers_swapped;
        ++*iteration;
    }
    return true;
}

/* Below this, a staging buffer whose cache lines were fetched ahead is as fast. */
#define MIN_IN_PAIR 1024

static inline bool task_streams(const struct coll_task *task) {
    return task->cold_bytes >= task->shm->streaming_limit;
}

static inline void task_deliver(const struct coll_task *task, struct extent target,
                                const char *from) {
    if (target.bytes > 0 && task->flow.recv + target.offset != from)
        shm_deliver(task->shm, task->flow.recv + target.offset, from, target.bytes,
                    task->cold_bytes);
}

/* Of a sender's data in a step. It has none for itself. */
static inline size_t flow_slots(const struct flow *flow, int ranks) {
    return flow->same_to_all ? 1 : max_size((size_t)ranks - 1, 1);
}

/* The first step's wait is idle time, in which a small call can take its misses on `recv`. */
static inline void task_prefetch_recv(const struct coll_task *task) {
    if (task->cold_bytes <= 32 * KIB)
        shm_prefetch_for_writing(task->flow.recv, task->cold_bytes);
}

/* A run that is written to `to` ends with a cache line, since streaming stores need whole ones. */
static inline size_t run_length(const char *to, size_t longest, size_t left) {
    return min_size(longest - (uintptr_t)to % SHM_CACHE_LINE, left);
}

/* pieces.c. In the first, all ranks wait in every step. In the second, which is for calls with a
   root, ranks that only send run ahead: after the first step if `opens_together`. */
bool shm_run_in_lockstep(struct coll_task *task);
bool shm_run_rooted(struct coll_task *task, bool opens_together);

/* pair_buffers.c. The first reduces a flow that is cut into shares. The second is the allreduce of
   `bytes` on two ranks. */
bool shm_reduce_in_shares(struct coll_task *task);
bool shm_reduce_in_pair(struct coll_task *task, size_t bytes);

/* zcopy.c. After ZCOPY_DECLINED it has taken one step, and the call must be staged. */
enum zcopy_outcome { ZCOPY_DONE, ZCOPY_DECLINED, ZCOPY_FAILED };
enum zcopy_outcome shm_run_zcopy(struct coll_task *task, const struct call *call,
                                 struct zcopy_desc desc);

#endif
