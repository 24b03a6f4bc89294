/* The shm transport: host memory on one node.

   A call is a series of steps. In each, a rank fills its own stage, posts the stage's flag, waits
   for every peer's, and reads their stages. Steps alternate between two stages: a rank refills one
   only after all have posted the step in between, and so have finished reading it. */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include "core/transport.h"
#include "reduce/reduce.h"

/* Two cache lines, since CPUs fetch them in pairs. */
enum { SHM_LINE = 64, SHM_ALIGN = 2 * SHM_LINE };

struct stage {
    _Atomic uint64_t flag;
    /* Small payloads start here, so that the first bytes travel in the flag's cache line. */
    char payload[SHM_ALIGN - sizeof(uint64_t)];
    char bulk[];
};

/* The start of each rank's part of the slab; only rank 0's is used. */
struct bedroom {
    _Alignas(SHM_ALIGN) _Atomic uint32_t occupied[2]; /* per stage: someone may be asleep */
};

struct shm {
    int rank, size;
    uint32_t step;
    uint64_t calls;
    uint64_t hash; /* of the current call */
    struct slab slab;
    size_t stage_bytes;
    size_t one_shot_limit;
    size_t chunk_bytes;
    size_t streaming_limit;
    reduce_level level;
    bool may_spin;
    int64_t timeout;
    struct watch *watch;
    struct device *device;
};

static inline struct stage *shm_stage(const struct shm *shm, int rank, uint32_t step) {
    return (struct stage *)(shm->slab.base + (size_t)rank * shm->slab.stride +
                            sizeof(struct bedroom) + (step & 1) * shm->stage_bytes);
}

/* step.c. After shm_await, the stages to read are those of step - 1. It gives false if the call
   has failed. */
void shm_post(struct shm *shm);
void shm_post_payload(struct shm *shm, const char *payload, size_t bytes);
bool shm_await(struct shm *shm);

/* cores.c. Collective. */
tutti_status shm_has_own_core(struct hub *hub, bool *has);

/* copy.c. Copies to the caller's memory, past the caches if the call is too large for them. */
void shm_deliver(const struct shm *shm, char *to, const char *from, size_t bytes,
                 size_t call_bytes);

/* reduce.c and move.c */
bool shm_reduce_one_shot(struct shm *shm, const struct call *call);
bool shm_reduce_pipelined(struct shm *shm, const struct call *call);
bool shm_move_one_shot(struct shm *shm, const struct move *move);
bool shm_move_pipelined(struct shm *shm, const struct move *move);

#endif
