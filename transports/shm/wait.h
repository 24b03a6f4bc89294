/* Waiting for peers: by spinning while each rank has a core, and then asleep. */
#ifndef SHM_WAIT_H
#define SHM_WAIT_H

#include "shm.h"

/* A wait for the ranks from `next` up to `end`, which may wrap around, to post a step. */
struct step_wait {
    uint32_t step;
    int next, end;
    int groups_left; /* while above 0, the groups' flags are read in place of the ranks' */
};

/* What a wait is still missing, as the most serious fault that it would report if it gave up
   now. */
struct missing {
    struct rank_set left;
    struct fault fault;
    struct abort_page *abort_page;
    int64_t waited;
};

/* steps.c. The first moves the wait on, to the first rank that has not posted. */
bool shm_step_is_posted(struct shm *shm, struct step_wait *wait);
void shm_add_missing_steps(const struct shm *shm, const struct step_wait *wait,
                           struct missing *missing);

void shm_add_missing(struct missing *missing, struct fault fault);
/* Waits for the step, or without one for the pipes. False if the communicator has failed. */
bool shm_await(struct shm *shm, struct p2p_batch *p2p, struct step_wait *step);
/* Waits until the communicator fails, which `peer` is about to make it do. */
void shm_await_failure(struct shm *shm, int peer);
/* Puts a fault on the abort page, and returns false. */
bool shm_report(struct shm *shm, struct fault fault);
bool shm_pause(void *state, int64_t idle, bool (*step)(void *), void *context);
void shm_wake(void *state);

/* Between a post and a look for sleepers: either a sleeper sees the post, or this rank sees the
   sleeper. The fence waits for a cache miss, so where sleep is rare the sleepers pay instead: see
   FIRST_POLL_PERIOD. */
static inline void shm_order_post(const struct shm *shm) {
    if (shm->all_spin)
        atomic_signal_fence(memory_order_seq_cst);
    else
        atomic_thread_fence(memory_order_seq_cst);
}

static inline uint32_t shm_step_bit(uint32_t step) {
    return UINT32_C(1) << step % STEP_SLOTS;
}

static inline bool shm_step_has_sleepers(const struct shm *shm, uint32_t step) {
    shm_order_post(shm);
    return atomic_load_explicit(&shm_common(shm)->step_sleepers, memory_order_relaxed) &
           shm_step_bit(step);
}

void shm_wake_step(const struct shm *shm, uint32_t step);
/* After a change to a pipe with `peer`. */
void shm_wake_pipes(const struct shm *shm, int peer);

#endif
