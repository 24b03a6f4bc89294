/* The steps of collectives.

   A flag carries a hash of all calls so far. So a rank that has run ahead checks the steps that it
   did not wait for, all at once, in the next one that it does. It posts no step whose slot holds
   one that is later than `agreed`, so the step in which two ranks first differed can still be
   found. */
#include "device/flag.h"
#include "wait.h"

/* It is odd, so histories that differ never become equal through equal calls. */
#define HISTORY_FACTOR UINT64_C(0x9e3779b97f4a7c15)

void shm_begin_call(struct shm *shm, const struct call *call) {
    shm->calls = call->number ? call->number : shm->calls + !call->continues;
    shm->hash = call->hash;
    shm->polled_bytes = shm_slot_tail(call->bytes);
    shm->history = shm->history * HISTORY_FACTOR + call->hash;
}

static void post(struct shm *shm, uint64_t zcopy_bit) {
    uint64_t flag = FLAG_OF(shm->history, shm->step);
    atomic_store_explicit(&shm_part(shm, shm->rank)->slots[shm->step % STEP_SLOTS].flag,
                          flag | zcopy_bit, memory_order_release);
    shm->posted[shm->step % STEP_SLOTS] = (struct posted_step){flag, shm->calls, shm->hash};
    if (shm->groups.count > 0)
        shm_arrive(shm, flag | zcopy_bit);
}

void shm_post_step(struct shm *shm) {
    post(shm, 0);
}

void shm_post_zcopy(struct shm *shm) {
    post(shm, FLAG_ZCOPY);
}

/* A peer that has used the slot again has seen that all ranks posted this step alike. */
static bool has_posted(uint64_t flag, uint64_t expected) {
    return (flag & ~FLAG_ZCOPY) == expected ||
           (flag && FLAG_SAME_STEP(flag, expected + STEP_SLOTS));
}

/* No flag is read twice, nor this rank's own: each read of a fresh cache line takes it away from
   the last reader. */
static inline bool is_posted(struct shm *shm, struct step_wait *wait) {
    uint32_t slot = wait->step % STEP_SLOTS;
    uint64_t expected = shm->posted[slot].flag;
    while (wait->groups_left > 0) {
        struct part *first = shm_part(shm, shm->groups.firsts[wait->groups_left - 1]);
        uint64_t flag = atomic_load_explicit(&first->group_flags[slot], memory_order_acquire);
        if (!has_posted(flag, expected))
            return false;
        /* Only the ranks' own flags say how many posted a descriptor. */
        if (flag & FLAG_ZCOPY)
            wait->groups_left = 0;
        else if (--wait->groups_left == 0)
            wait->next = wait->end;
    }
    for (; wait->next != wait->end; wait->next = shm_next_rank(shm, wait->next)) {
        shm_prefetch(shm_at(shm, wait->next, shm_slot_payload(wait->step) + SLOT_HEAD),
                     shm->polled_bytes);
        uint64_t flag = shm_flag(shm, wait->next, wait->step);
        if (flag == expected)
            continue;
        if (!has_posted(flag, expected))
            return false;
        shm->zcopy_peers += (flag & FLAG_ZCOPY) != 0;
    }
    return true;
}

bool shm_step_is_posted(struct shm *shm, struct step_wait *wait) {
    return is_posted(shm, wait);
}

/* The steps are read from the last to the first, since the peer may be posting them. */
static struct fault fault_of(const struct shm *shm, int peer, uint32_t last) {
    struct fault fault = {FAULT_TIMEOUT, (uint64_t)peer, shm->calls, .hash = shm->hash};
    for (uint32_t step = last; step != shm->agreed; step--) {
        const struct posted_step *own = &shm->posted[step % STEP_SLOTS];
        uint64_t flag = shm_flag(shm, peer, step) & ~FLAG_ZCOPY;
        if (flag && FLAG_SAME_STEP(flag, step) && flag != own->flag)
            fault = (struct fault){FAULT_MISMATCH, (uint64_t)peer, own->call, own->hash,
                                   .theirs = FLAG_HASH(flag - own->flag + FLAG_OF(own->hash, 0))};
    }
    return fault;
}

void shm_add_missing_steps(const struct shm *shm, const struct step_wait *wait,
                           struct missing *missing) {
    uint64_t expected = shm->posted[wait->step % STEP_SLOTS].flag;
    for (int peer = wait->next; peer != wait->end; peer = shm_next_rank(shm, peer))
        if (!has_posted(shm_flag(shm, peer, wait->step), expected))
            shm_add_missing(missing, fault_of(shm, peer, wait->step));
}

static struct step_wait wait_for_all(const struct shm *shm, uint32_t step) {
    return (struct step_wait){step, shm_next_rank(shm, shm->rank), shm->rank, shm->groups.count};
}

/* Sleepers are woken once, together, by a rank that finds the step complete, or failed. */
static inline bool await_all(struct shm *shm, uint32_t step) {
    struct step_wait wait = wait_for_all(shm, step);
    shm->zcopy_peers = 0;
    bool posted = is_posted(shm, &wait) || shm_await(shm, shm->concurrent_p2p, &wait);
    shm->agreed = step;
    if (shm_step_has_sleepers(shm, step))
        shm_wake_step(shm, step);
    return posted;
}

bool shm_await_step(struct shm *shm) {
    shm->uses_second_staging = !shm->uses_second_staging;
    return await_all(shm, shm->step++);
}

/* For a rank that does not wait for all, and may have been the last to post. */
static void wake_if_complete(struct shm *shm) {
    if (!shm_step_has_sleepers(shm, shm->step))
        return;
    struct step_wait wait = wait_for_all(shm, shm->step);
    atomic_thread_fence(memory_order_seq_cst);
    if (is_posted(shm, &wait))
        shm_wake_step(shm, shm->step);
}

/* Once the ring is full, it waits until half is free, and so seldom reads the peers' flags. */
static bool free_next_slot(struct shm *shm) {
    return ++shm->step - shm->agreed < STEP_SLOTS || await_all(shm, shm->step - STEP_SLOTS / 2);
}

bool shm_await_sender(struct shm *shm, int sender) {
    if (sender == ALL_RANKS)
        return await_all(shm, shm->step++);
    struct step_wait wait = {shm->step, sender, shm_next_rank(shm, sender), 0};
    wake_if_complete(shm);
    return (is_posted(shm, &wait) || shm_await(shm, shm->concurrent_p2p, &wait)) &&
           free_next_slot(shm);
}

bool shm_run_ahead(struct shm *shm, bool is_awaited_alone) {
    if (!is_awaited_alone)
        wake_if_complete(shm);
    else if (shm_step_has_sleepers(shm, shm->step))
        shm_wake_step(shm, shm->step);
    return free_next_slot(shm);
}
