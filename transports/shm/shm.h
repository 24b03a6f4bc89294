/* The shm transport: host memory on one node.

   A collective is a series of steps. In each, a rank fills its own staging buffer, posts that
   buffer's flag, waits for every peer's flag, and reads their buffers. Steps alternate between two
   buffers: a rank refills one only after all ranks have posted the step in between, and so have
   finished reading it.

   Sends and receives go through a pipe for each ordered pair of ranks: a ring of slots, each with a
   flag, and the receiver's count of the slots that it has consumed.

   Host streams submit from several threads at once. The core ensures that only one of them runs
   collectives, and that no two use the same end of a pipe. */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include "copy.h"
#include "core/transport.h"
#include "reduce/reducer.h"

enum { PIPE_SLOTS = 8 };

struct staging_buffer {
    _Atomic uint64_t flag;
    /* Small payloads start here, so that the first bytes travel in the flag's cache line. */
    char payload[SHM_ALIGN - sizeof(uint64_t)];
    char bulk[];
};

/* Its slots follow. */
struct pipe {
    _Alignas(SHM_ALIGN) _Atomic uint32_t consumed;
};

/* The start of each rank's part of the slab. It is followed by the rank's two staging buffers, a
   pipe from each rank, and a pair buffer for each peer (pair_buffers.c). */
struct wait_state {
    _Alignas(SHM_ALIGN) _Atomic int cpu; /* where the rank last had a long wait */
    /* Of these, only rank 0's are used. A mask has a bit for each rank that may be asleep. */
    _Alignas(SHM_ALIGN) _Atomic uint32_t futex;
    _Atomic uint64_t for_step[2], for_pipes;
    /* The ranks that have given up a zero-copy call, indexed by its opening step (zcopy.c). */
    _Alignas(SHM_ALIGN) _Atomic uint64_t revoked[4];
};

/* This rank's end of a pipe. */
struct pipe_end {
    uint32_t count;          /* of the slots that it has sent or consumed */
    uint32_t peer_count;     /* the value of `consumed` that a sender last read */
    const struct call *call; /* the one under way, or NULL */
    size_t offset;
};

/* The sends and receives of one submission. */
struct p2p_batch {
    const struct call *calls_end;
    uint64_t busy[2]; /* a bit for each end with a call: receiving, then sending */
    bool queued;      /* on a stream */
};

struct shm {
    int rank, size;
    uint32_t step;
    int zcopy_peers; /* peers that posted a descriptor in the last step */
    bool pair_buffers_swapped;
    uint64_t calls;
    uint64_t hash; /* of the current collective */
    struct slab slab;
    size_t staging_bytes, chunk_bytes, slot_bytes, pair_buffer_bytes, pair_buffers_offset;
    size_t one_shot_limit;
    size_t limit_setting; /* the same if the user gave it, or else SIZE_MAX */
    reduce_level level;
    const reduce_table *kernels;
    shm_copier *copy_streaming;
    bool may_spin;
    int64_t timeout;
    struct abort_page *abort_page;
    const struct peers *peers;
    const struct progress_hook *progress_hook;
    struct device *device;

    _Atomic bool has_reported;
    struct p2p_batch *concurrent_p2p; /* of the submission that has the collectives */
    struct pipe_end ends[2][TUTTI_MAX_NODE_RANKS];
};

static inline bool p2p_uses(const struct p2p_batch *p2p, bool sending, int peer) {
    return p2p->busy[sending] >> peer & 1;
}

static inline int shm_next_rank(const struct shm *shm, int rank) {
    return rank + 1 == shm->size ? 0 : rank + 1;
}

/* Each rank starts with another peer, which spreads the traffic. */
#define FOR_EACH_PEER(shm, peer)                                                                   \
    for (int peer = shm_next_rank(shm, (shm)->rank); (peer) != (shm)->rank;                        \
         (peer) = shm_next_rank(shm, peer))

static inline struct wait_state *shm_wait_state(const struct shm *shm, int rank) {
    return (struct wait_state *)(shm->slab.base + (size_t)rank * shm->slab.stride);
}

static inline char *shm_part(const struct shm *shm, int rank) {
    return (char *)(shm_wait_state(shm, rank) + 1);
}

static inline struct staging_buffer *shm_staging(const struct shm *shm, int rank, uint32_t step) {
    return (struct staging_buffer *)(shm_part(shm, rank) + (step & 1) * shm->staging_bytes);
}

static inline char *staging_payload(struct staging_buffer *staging) {
    return (char *)staging + offsetof(struct staging_buffer, payload);
}

static inline size_t shm_pipe_bytes(const struct shm *shm) {
    return sizeof(struct pipe) + PIPE_SLOTS * (sizeof(struct staging_buffer) + shm->slot_bytes);
}

/* The gaps keep a reduction's inputs out of each other's cache sets. */
static inline char *shm_pair_buffer(const struct shm *shm, int rank, int peer) {
    return shm_part(shm, rank) + shm->pair_buffers_offset +
           (size_t)(peer - (peer > rank)) * (shm->pair_buffer_bytes + SHM_ALIGN);
}

/* The flag's cache line is written last: peers poll it, and would take it away between two
   writes. */
static inline void shm_fill_payload(struct staging_buffer *staging, const char *payload,
                                    size_t bytes) {
    size_t head = min_size(bytes, SHM_CACHE_LINE - offsetof(struct staging_buffer, payload));
    if (bytes > head)
        shm_copy(staging_payload(staging) + head, payload + head, bytes - head);
    if (head > 0)
        shm_copy(staging_payload(staging), payload, head);
}

static inline void shm_copy_out(const struct shm *shm, char *to, const char *from, size_t bytes,
                                bool streams) {
    if (streams)
        shm->copy_streaming(to, from, bytes);
    else
        shm_copy(to, from, bytes);
}

/* Copies to the caller's memory, past the caches if the call writes too much that is not in
   them. */
static inline void shm_deliver(const struct shm *shm, char *to, const char *from, size_t bytes,
                               size_t cold_bytes) {
    shm_copy_out(shm, to, from, bytes, cold_bytes >= STREAMING_LIMIT);
    shm_end_copies(cold_bytes >= STREAMING_LIMIT);
}

/* wait.c. The awaits keep the pipes moving, and give false if the communicator has failed. After
   shm_await_step, the staging buffers to read are those of step - 1. */
void shm_post_step(struct shm *shm);
void shm_post_zcopy(struct shm *shm);
bool shm_await_step(struct shm *shm);
bool shm_await_pipes(struct shm *shm, struct p2p_batch *p2p);
/* Waits until the communicator fails, which `peer` is about to make it do. */
void shm_await_failure(struct shm *shm, int peer);
/* After changes to pipes with the ranks in `peers`. */
void shm_wake_pipes(struct shm *shm, uint64_t peers);
bool shm_pause(void *state, int64_t idle, bool (*step)(void *), void *context);
void shm_wake(void *state);
/* Puts a fault on the abort page, and returns false. */
bool shm_report(struct shm *shm, struct fault fault);

/* pipes.c */
void shm_start_pipes(struct shm *shm, struct p2p_batch *p2p, const struct call *calls);
/* Moves at most a slot on each pipe. False on a mismatch. */
bool shm_progress_pipes(struct shm *shm, struct p2p_batch *p2p, bool *moved);
bool shm_advance(void *state, const struct call *call, bool *moved);
/* Whether the end is busy, and must wait for its peer. */
bool shm_pipe_is_blocked(struct shm *shm, bool sending, int peer);

/* cores.c. The first is collective. The second also tells the peers where this rank runs. */
tutti_status shm_learn_cores(struct oob *oob, bool *may_spin, bool *all_spin);
bool shm_shares_cpu_with_peer(const struct shm *shm);

/* collective.c */
enum shm_algorithm { SHM_ONE_SHOT, SHM_PIPELINED, SHM_TWO_SHOT };
enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call);
bool shm_run_collective(struct shm *shm, const struct call *call);

/* norm.c */
bool shm_run_norm(struct shm *shm, const struct call *call);

#endif
