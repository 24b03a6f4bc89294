/* The shm transport: host memory on one node.

   A collective is a series of steps. In each, a rank fills its own stage, posts the stage's flag,
   waits for every peer's, and reads their stages. Steps alternate between two stages: a rank
   refills one only after all have posted the step in between, and so have finished reading it.

   Sends and receives go through a pipe for each ordered pair of ranks: a ring of slots, which are
   flagged as stages are, and the receiver's count of those it has taken.

   Host streams submit from several threads at once. The core sees to it that only one of those has
   collectives, and that no two use the same end of a pipe. */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include "copy.h"
#include "core/transport.h"
#include "reduce/reducer.h"

enum { PIPE_SLOTS = 8 };

struct stage {
    _Atomic uint64_t flag;
    /* Small payloads start here, so that the first bytes travel in the flag's cache line. */
    char payload[SHM_ALIGN - sizeof(uint64_t)];
    char bulk[];
};

/* Its slots follow. */
struct pipe {
    _Alignas(SHM_ALIGN) _Atomic uint32_t taken;
};

/* The start of each rank's part of the slab. Then come the rank's two stages, a pipe from each
   rank, and a tray for each peer (trays.c). */
struct bedroom {
    _Alignas(SHM_ALIGN) _Atomic int cpu; /* where the rank last had a long wait */
    /* Of these, only rank 0's are used. A mask has a bit for each rank that may be asleep. */
    _Alignas(SHM_ALIGN) _Atomic uint32_t bell;
    _Atomic uint64_t for_step[2], for_pipes;
    /* The ranks that have given up a copy-free call, by its opening step (direct.c). */
    _Alignas(SHM_ALIGN) _Atomic uint64_t withdrawn[4];
};

/* This rank's end of a pipe. */
struct pipe_end {
    uint32_t count;          /* of the slots that it has sent, or taken */
    uint32_t peer_count;     /* a sender's last sight of `taken` */
    const struct call *call; /* the one under way, or NULL */
    size_t offset;
};

/* The sends and receives of one submission. */
struct traffic {
    const struct call *calls_end;
    uint64_t busy[2]; /* a bit for each end with a call: receiving, then sending */
    bool queued;      /* on a stream */
};

struct shm {
    int rank, size;
    uint32_t step;
    int offers; /* how many peers posted one in the step just awaited */
    bool trays_swapped;
    uint64_t calls;
    uint64_t hash; /* of the current collective */
    struct slab slab;
    size_t stage_bytes, chunk_bytes, slot_bytes, tray_bytes, trays_offset;
    size_t one_shot_limit;
    size_t limit_setting; /* the same if the user gave it, or else SIZE_MAX */
    const reduce_table *kernels;
    shm_copier *copy_streaming;
    bool may_spin;
    int64_t timeout;
    struct abort_page *abort_page;
    struct board *board;
    const struct progress_hook *progress_hook;
    struct device *device;

    _Atomic bool has_reported;
    struct traffic *beside_steps; /* of the submission that has the collectives */
    struct pipe_end ends[2][TUTTI_MAX_NODE_RANKS];
};

static inline bool traffic_uses(const struct traffic *traffic, bool sending, int peer) {
    return traffic->busy[sending] >> peer & 1;
}

static inline int shm_next_rank(const struct shm *shm, int rank) {
    return rank + 1 == shm->size ? 0 : rank + 1;
}

/* Each rank starts with another peer, which spreads the traffic. */
#define FOR_EACH_PEER(shm, peer)                                                                   \
    for (int peer = shm_next_rank(shm, (shm)->rank); (peer) != (shm)->rank;                        \
         (peer) = shm_next_rank(shm, peer))

static inline struct bedroom *shm_bedroom(const struct shm *shm, int rank) {
    return (struct bedroom *)(shm->slab.base + (size_t)rank * shm->slab.stride);
}

static inline char *shm_part(const struct shm *shm, int rank) {
    return (char *)(shm_bedroom(shm, rank) + 1);
}

static inline struct stage *shm_stage(const struct shm *shm, int rank, uint32_t step) {
    return (struct stage *)(shm_part(shm, rank) + (step & 1) * shm->stage_bytes);
}

static inline char *stage_payload(struct stage *stage) {
    return (char *)stage + offsetof(struct stage, payload);
}

static inline size_t shm_pipe_bytes(const struct shm *shm) {
    return sizeof(struct pipe) + PIPE_SLOTS * (sizeof(struct stage) + shm->slot_bytes);
}

/* The gaps keep a reduction's inputs out of each other's cache sets. */
static inline char *shm_tray(const struct shm *shm, int rank, int peer) {
    return shm_part(shm, rank) + shm->trays_offset +
           (size_t)(peer - (peer > rank)) * (shm->tray_bytes + SHM_ALIGN);
}

/* The flag's line comes last: peers poll it, and would take it away between two visits. */
static inline void shm_fill_payload(struct stage *stage, const char *payload, size_t bytes) {
    size_t head = min_size(bytes, SHM_LINE - offsetof(struct stage, payload));
    if (bytes > head)
        shm_copy(stage_payload(stage) + head, payload + head, bytes - head);
    if (head > 0)
        shm_copy(stage_payload(stage), payload, head);
}

static inline void shm_copy_out(const struct shm *shm, char *to, const char *from, size_t bytes,
                                bool streams) {
    if (streams)
        shm->copy_streaming(to, from, bytes);
    else
        shm_copy(to, from, bytes);
}

/* Copies to the caller's memory, past the caches if the call writes too much that is not in them.
 */
static inline void shm_deliver(const struct shm *shm, char *to, const char *from, size_t bytes,
                               size_t cold_bytes) {
    shm_copy_out(shm, to, from, bytes, cold_bytes >= STREAMING_LIMIT);
    shm_end_copies(cold_bytes >= STREAMING_LIMIT);
}

/* wait.c. The awaits keep the pipes moving, and give false if the communicator has failed. After
   shm_await_step, the stages to read are those of step - 1. */
void shm_post_step(struct shm *shm);
void shm_post_offer(struct shm *shm);
bool shm_await_step(struct shm *shm);
bool shm_await_pipes(struct shm *shm, struct traffic *traffic);
/* Waits until the communicator fails, which `peer` is about to make it do. */
void shm_await_failure(struct shm *shm, int peer);
/* After changes to pipes with the ranks in `peers`. */
void shm_wake_pipes(struct shm *shm, uint64_t peers);
bool shm_pause(void *state, int64_t idle, bool (*step)(void *), void *context);
void shm_wake(void *state);
/* Puts a fault on the abort page, and gives false. */
bool shm_report(struct shm *shm, struct fault fault);

/* pipes.c */
void shm_start_pipes(struct shm *shm, struct traffic *traffic, const struct call *calls);
/* Moves at most a slot on each pipe. False on a mismatch. */
bool shm_pump(struct shm *shm, struct traffic *traffic, bool *moved);
bool shm_advance(void *state, const struct call *call, bool *moved);
/* Whether the end is busy, and must wait for its peer. */
bool shm_pipe_is_stuck(struct shm *shm, bool sending, int peer);

/* cores.c. The first is collective. The second also tells the peers where this rank runs. */
tutti_status shm_has_own_core(struct hub *hub, bool *has);
bool shm_meets_peer_on_cpu(const struct shm *shm);

/* collective.c */
enum shm_algorithm { SHM_ONE_SHOT, SHM_PIPELINED, SHM_TWO_SHOT };
enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call);
bool shm_run_collective(struct shm *shm, const struct call *call);

#endif
