/* The shm transport: host memory on one node.

   A collective is a series of steps. In each, a rank puts its data in its own part of the slab,
   posts a flag, waits for the peers' flags, and reads their data. So a rank that has posted a step
   has finished reading the one before. A rank that only sends need not wait, and may run ahead of
   the others by as many steps as its ring of flags holds.

   Sends and receives go through a pipe for each ordered pair of ranks: a ring of slots, each with a
   flag, and the receiver's count of the slots that it has consumed.

   Host streams submit from several threads at once. The core ensures that only one of them runs
   collectives, and that no two use the same end of a pipe. */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include "base/rank_set.h"
#include "base/yield.h"
#include "copy.h"
#include "core/transport.h"
#include "reduce/reducer.h"

enum { STEP_SLOTS = 16, PIPE_SLOTS = 8, SPARE_CELLS = 4 };

/* A short payload follows its flag, so that its first bytes travel in the same cache line. */
struct slot {
    _Atomic uint64_t flag;
    char payload[2 * SHM_ALIGN - sizeof(uint64_t)];
};

enum {
    SLOT_PAYLOAD = sizeof(struct slot) - offsetof(struct slot, payload),
    SLOT_HEAD = SHM_CACHE_LINE - offsetof(struct slot, payload)
};

/* The part of a payload that lies in the slot, but not in the flag's cache line. A wait fetches
   that with the flag, so that the two misses overlap. */
static inline size_t shm_slot_tail(size_t bytes) {
    return bytes > SLOT_HEAD && bytes <= SLOT_PAYLOAD ? bytes - SLOT_HEAD : 0;
}

/* A longer payload lies in a *cell*, which is named by its offset in the slab. The pipe's first
   cells follow it. */
struct pipe {
    _Alignas(SHM_ALIGN) _Atomic uint32_t consumed;
    _Atomic uint64_t bytes_read;     /* straight from the sender's memory, in all */
    size_t replacements[PIPE_SLOTS]; /* for a consumed slot's cell, or 0 if it keeps that */
    _Alignas(SHM_ALIGN) struct slot slots[PIPE_SLOTS];
};

/* What all ranks write. */
struct common {
    _Alignas(SHM_ALIGN) _Atomic uint32_t futex;
    _Atomic uint32_t step_sleepers; /* a bit for each slot on whose step a rank may be asleep */
    struct atomic_rank_set pipe_sleepers;
    _Alignas(SHM_ALIGN) struct yield_history yields;
    _Alignas(SHM_ALIGN) _Atomic int cpus[TUTTI_MAX_NODE_RANKS]; /* of each rank's last long wait */
    /* The ranks that have given up a zero-copy call, by its opening step (zcopy.c). */
    struct atomic_rank_set revoked[2 * STEP_SLOTS];
};

/* The start of each rank's part of the slab. It is followed by two staging buffers, the data of
   the ring's slots, a pipe from each rank, spare cells, and a pair buffer for each peer
   (coll_task.h). */
struct part {
    struct slot slots[STEP_SLOTS];
    /* Used in the first rank of each group (groups.c). */
    _Alignas(SHM_ALIGN) _Atomic uint64_t arrivals[STEP_SLOTS];
    _Alignas(SHM_ALIGN) _Atomic uint64_t group_flags[STEP_SLOTS];
    struct common common; /* used in rank 0 */
};

/* This rank's end of a pipe. */
struct pipe_end {
    struct pipe *pipe;
    int peer;
    bool sends;
    bool has_offer;           /* the call's data is to be read from the sender's memory */
    bool is_unreadable;       /* the receiver has failed to do that */
    uint32_t count;           /* of the slots that it has sent or consumed */
    uint32_t peer_count;      /* the value of `consumed` that a sender last read */
    uint64_t bytes_read;      /* as in the pipe, as far as this end has seen */
    size_t cells[PIPE_SLOTS]; /* a sender's, by slot */
    const struct call *call;  /* the one under way, or NULL */
    size_t offset;
    struct pipe_end *next; /* of its batch */
};

/* The sends and receives of one submission. */
struct p2p_batch {
    const struct call *calls_end;
    struct pipe_end *busy; /* the ends with a call, senders first */
    bool queued;           /* on a stream */
};

/* A receiver keeps a cell that it has read, in exchange for one of these. Its next send then writes
   to lines that are in its cache already, whichever peer that is for. */
struct spare_cells {
    atomic_flag is_in_use; /* by another thread; this one then does without */
    int count, cached;     /* the second of them, from the first, have been read */
    size_t cells[SPARE_CELLS];
};

/* Ranks of one NUMA node, which arrive at a step together. */
struct groups {
    int count; /* 0 where the ranks are few */
    int own_first, own_size;
    int *firsts;
};

struct posted_step {
    uint64_t flag, call, hash;
};

struct shm {
    int rank, size;
    uint32_t step;
    uint32_t agreed; /* the latest step that all ranks are known to have posted alike */
    int zcopy_peers; /* peers that posted a descriptor in the last step */
    bool uses_second_staging, pair_buffers_swapped;
    size_t polled_bytes;
    uint64_t calls;
    uint64_t hash;    /* of the current collective */
    uint64_t history; /* a hash of all collectives so far, which the flags carry */
    struct posted_step posted[STEP_SLOTS];
    size_t chunk_bytes, staging_bytes, ring_bytes, slot_bytes, pair_buffer_bytes;
    size_t ring_offset, pipes_offset, pair_buffers_offset;
    size_t one_shot_limit;
    size_t limit_setting; /* the same if the user gave it, or else SIZE_MAX */
    size_t streaming_limit, single_copy_limit;
    reduce_level level;
    const reduce_table *kernels;
    shm_copier *copy_streaming;
    bool may_spin, all_spin;
    bool may_yield; /* it shares its cores, and has them for all of the time */
    struct groups groups;
    const _Atomic int64_t *timeout_ms;
    struct abort_page *abort_page;
    const struct peers *peers;
    const struct progress_hook *progress_hook;
    struct device *device;
    struct slab slab;

    int pid;
    uint64_t token;                     /* by which a reader knows this process */
    struct atomic_rank_set known_peers; /* whose token this rank has read */
    struct spare_cells spares;
    _Atomic bool has_reported;
    struct p2p_batch *concurrent_p2p; /* of the submission that has the collectives */
    struct pipe_end ends[];           /* for each rank, receiving and then sending */
};

static inline int shm_next_rank(const struct shm *shm, int rank) {
    return rank + 1 == shm->size ? 0 : rank + 1;
}

/* Each rank starts with another peer, which spreads the traffic. */
#define FOR_EACH_PEER(shm, peer)                                                                   \
    for (int peer = shm_next_rank(shm, (shm)->rank); (peer) != (shm)->rank;                        \
         (peer) = shm_next_rank(shm, peer))

static inline char *shm_at(const struct shm *shm, int rank, size_t offset) {
    return shm->slab.base + (size_t)rank * shm->slab.stride + offset;
}

static inline struct part *shm_part(const struct shm *shm, int rank) {
    return (struct part *)shm_at(shm, rank, 0);
}

static inline struct common *shm_common(const struct shm *shm) {
    return &shm_part(shm, 0)->common;
}

static inline uint64_t shm_flag(const struct shm *shm, int rank, uint32_t step) {
    return atomic_load_explicit(&shm_part(shm, rank)->slots[step % STEP_SLOTS].flag,
                                memory_order_acquire);
}

/* These give the offset, in any rank's part, of a step's data. */

static inline size_t shm_slot_payload(uint32_t step) {
    return step % STEP_SLOTS * sizeof(struct slot) + offsetof(struct slot, payload);
}

/* Steps in which all ranks wait alternate between the staging buffers, which so stay in the cache.
   One is for the next such step, and the other holds the last one's data. */
static inline size_t shm_staging(const struct shm *shm, bool is_next) {
    return sizeof(struct part) + (shm->uses_second_staging == is_next) * shm->staging_bytes;
}

/* For the next step, if all ranks wait in it. */
static inline size_t shm_step_data(const struct shm *shm, size_t bytes) {
    return bytes <= SLOT_PAYLOAD ? shm_slot_payload(shm->step) : shm_staging(shm, true);
}

/* For any step. The gaps keep short payloads out of each other's cache sets. */
static inline size_t shm_ring_data(const struct shm *shm, uint32_t step, size_t bytes) {
    return bytes <= SLOT_PAYLOAD
               ? shm_slot_payload(step)
               : shm->ring_offset + step % STEP_SLOTS * (shm->ring_bytes + 4 * SHM_ALIGN);
}

static inline size_t shm_cell_stride(const struct shm *shm) {
    return shm->slot_bytes + 2 * SHM_ALIGN;
}

static inline size_t shm_pipe_bytes(const struct shm *shm) {
    return sizeof(struct pipe) + PIPE_SLOTS * shm_cell_stride(shm);
}

/* The gaps keep a reduction's inputs out of each other's cache sets. */
static inline char *shm_pair_buffer(const struct shm *shm, int rank, int peer) {
    return shm_at(shm, rank,
                  shm->pair_buffers_offset +
                      (size_t)(peer - (peer > rank)) * (shm->pair_buffer_bytes + SHM_ALIGN));
}

/* In a slot, the flag's cache line is written last: peers poll it, and would take it away between
   two writes. */
static inline void shm_fill(char *to, const char *from, size_t bytes) {
    size_t head = bytes > SLOT_HEAD && bytes <= SLOT_PAYLOAD ? SLOT_HEAD : bytes;
    if (bytes > head)
        shm_copy(to + head, from + head, bytes - head);
    if (head > 0)
        shm_copy(to, from, head);
}

/* After a step: the next call is probably alike. Taking its cache lines back from the readers now
   hides that. */
static inline void shm_prefetch_next_data(const struct shm *shm, size_t bytes) {
    char *next = shm_at(shm, shm->rank, shm_step_data(shm, bytes));
    if (bytes <= SLOT_PAYLOAD)
        shm_prefetch_for_writing(next + SLOT_HEAD, shm_slot_tail(bytes));
    else if (bytes <= 4 * KIB)
        shm_prefetch_for_writing(next, min_size(bytes, 2 * KIB));
}

/* The flag's only if it will be written soon, or a peer's poll would take it again. */
static inline void shm_prefetch_next_flag(const struct shm *shm, size_t bytes) {
    if (bytes <= SLOT_HEAD)
        shm_prefetch_for_writing(shm_at(shm, shm->rank, shm_slot_payload(shm->step)), 1);
}

static inline void shm_copy_out(const struct shm *shm, char *to, const char *from, size_t bytes,
                                bool streams) {
    if (streams)
        shm->copy_streaming(to, from, bytes);
    else
        shm_copy(to, from, bytes);
}

/* Copies to the caller's memory, past the caches if the call writes more than they can keep. */
static inline void shm_deliver(const struct shm *shm, char *to, const char *from, size_t bytes,
                               size_t cold_bytes) {
    shm_copy_out(shm, to, from, bytes, cold_bytes >= shm->streaming_limit);
    shm_end_copies(cold_bytes >= shm->streaming_limit);
}

/* steps.c. A post is followed by one of the three others, which end the step. They keep the pipes
   moving while they wait, and give false if the communicator has failed. */
void shm_begin_call(struct shm *shm, const struct call *call);
void shm_post_step(struct shm *shm);
void shm_post_zcopy(struct shm *shm);
/* In a step in which all ranks wait. */
bool shm_await_step(struct shm *shm);
/* In the other steps, a receiver waits for one rank, or for ALL_RANKS. A rank that only sends says
   whether the receivers wait for it alone. */
enum { ALL_RANKS = -1 };
bool shm_await_sender(struct shm *shm, int sender);
bool shm_run_ahead(struct shm *shm, bool is_awaited_alone);

/* groups.c. The first is collective. */
tutti_status shm_form_groups(struct oob *oob, struct groups *groups);
void shm_arrive(const struct shm *shm, uint64_t flag);

/* pipes.c */
void shm_open_pipes(struct shm *shm);
void shm_start_pipes(struct shm *shm, struct p2p_batch *p2p, const struct call *calls);
/* Moves at most a slot on each pipe. False on a failure. */
bool shm_progress_pipes(struct shm *shm, struct p2p_batch *p2p, bool *moved);
/* After an exchange: the next is probably alike, so this takes its slots back from the readers. */
void shm_prefetch_next_sends(struct shm *shm, const struct call *calls, size_t count);
bool shm_advance(void *state, const struct call *call, bool *moved);
/* Whether a busy end must wait for its peer. */
bool shm_pipe_is_blocked(struct pipe_end *end);

/* cores.c. The first is collective. The second also tells the peers where this rank runs. */
tutti_status shm_learn_cores(struct shm *shm, struct oob *oob);
bool shm_shares_cpu_with_peer(const struct shm *shm);

/* collective.c */
enum shm_algorithm { SHM_ONE_SHOT, SHM_PIPELINED, SHM_TWO_SHOT, SHM_ROOTED };
enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call);
bool shm_run_collective(struct shm *shm, const struct call *call);

/* norm.c */
bool shm_run_norm(struct shm *shm, const struct call *call);

#endif
