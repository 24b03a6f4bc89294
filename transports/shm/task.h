/* One collective, as this rank runs it. */
#ifndef SHM_TASK_H
#define SHM_TASK_H

#include "shm.h"

/* Work alternates between its streams of memory in runs of this length, so that their misses
   overlap, and a result is still in L1 when it is copied. */
enum { RUN_BYTES = 1024 };

struct task {
    struct shm *shm;
    struct flow flow;
    const struct extent *table;
    size_t piece;         /* also the distance between slots */
    size_t slots_offset;  /* in a stage */
    size_t cold_bytes;    /* of recv; in place, reading has just brought it into the cache */
    bool may_meet_offers; /* in its next step */
    struct reducer reducer;
    uint64_t scalars[TUTTI_MAX_NODE_RANKS];
};

/* A peer that opened with an offer sent no data, so the first turn is taken again. */
static inline bool task_met_offer(struct task *task) {
    bool met = task->may_meet_offers && task->shm->offers > 0;
    task->may_meet_offers = false;
    return met;
}

static inline bool task_streams(const struct task *task) {
    return task->cold_bytes >= STREAMING_LIMIT;
}

/* The first step's wait is idle time, in which a small call can take its misses on `recv`. */
static inline void task_prefetch_recv(const struct task *task) {
    if (task->cold_bytes <= 32 * KIB)
        shm_prefetch_for_writing(task->flow.recv, task->cold_bytes);
}

/* A run that is written to `to` ends with a cache line, since streaming stores need whole ones. */
static inline size_t run_length(const char *to, size_t longest, size_t left) {
    return min_size(longest - (uintptr_t)to % SHM_LINE, left);
}

/* trays.c. A flow in shares; and the allreduce of two ranks, whose first `bytes` it takes whole. */
bool shm_reduce_in_shares(struct task *task);
bool shm_reduce_in_pair(struct task *task, size_t bytes);

/* direct.c. Declined, it has taken one step, and the call must be staged. */
enum direct_outcome { DIRECT_DONE, DIRECT_DECLINED, DIRECT_FAILED };
enum direct_outcome shm_run_direct(const struct task *task, const struct call *call,
                                   struct zcopy_desc offer);

#endif
