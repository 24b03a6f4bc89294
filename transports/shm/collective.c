/* Chooses a collective's algorithm, and exchanges what that needs first. */
#include <string.h>

#include "base/numbers.h"
#include "coll_task.h"
#include "wait.h"

/* A small allreduce is the call whose latency matters most, so it has its own path, without a flow.
   It does as much as possible between posting its flag and waiting for the peers. */
static bool allreduce_small(struct shm *shm, const struct call *call) {
    enum { PREFETCHED = 8 * SHM_CACHE_LINE };
    size_t bytes = call->bytes, at = shm_step_data(shm, bytes);
    size_t head = bytes <= SLOT_PAYLOAD ? min_size(bytes, SLOT_HEAD) : 0, tail = bytes - head;
    uint64_t divisor = (uint64_t)shm->size;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    shm_fill(shm_at(shm, shm->rank, at), call->send, bytes);
    shm_post_step(shm);
    /* With more readers, the first one's miss does this for the rest. */
    if (shm->size == 2)
        shm_demote(shm_at(shm, shm->rank, at + head), tail);
    shm_prefetch_for_writing(call->recv, bytes);
    struct reducer reducer =
        reducer_of(shm->kernels, call->signature.type, call->signature.op, &divisor, shm->size);
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = shm_at(shm, rank, at);
    inputs[shm->rank] = call->send;
    if (!shm_await_step(shm))
        return false;
    if (tail > 0) {
        FOR_EACH_PEER(shm, peer) {
            shm_prefetch((const char *)inputs[peer] + head, min_size(tail, PREFETCHED));
        }
    }
    shm_prefetch_next_data(shm, bytes);
    float_mode caller = reducer_enter(&reducer);
    reducer_run(&reducer, call->recv, inputs, 0, bytes);
    reducer_leave(&reducer, caller);
    shm_prefetch_next_flag(shm, bytes);
    return true;
}

/* Some calls exchange their scalars or lengths first, in a step of its own. */
static uint64_t *words_at(const struct shm *shm, int rank, size_t at) {
    return (uint64_t *)shm_at(shm, rank, at);
}

static bool exchange_scalars(struct coll_task *task, struct scalar scalar) {
    struct shm *shm = task->shm;
    if (scalar.address)
        memcpy(&scalar.bits, scalar.address, tutti_type_size(task->flow.type));
    size_t at = shm_slot_payload(shm->step);
    *words_at(shm, shm->rank, at) = scalar.bits;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int rank = 0; rank < shm->size; rank++)
        task->scalars[rank] = *words_at(shm, rank, at);
    return true;
}

/* Checks each pair's length, and makes the flow's the longest of all. */
static bool exchange_lengths(struct coll_task *task) {
    struct shm *shm = task->shm;
    size_t at = shm_step_data(shm, ((size_t)shm->size + 1) * sizeof(uint64_t));
    uint64_t longest = 0;
    for (int i = 0; i < shm->size; i++)
        longest = max_size(longest, words_at(shm, shm->rank, at)[1 + i] = task->table[i].bytes);
    *words_at(shm, shm->rank, at) = longest;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int sender = 0; sender < shm->size; sender++) {
        const uint64_t *sent = words_at(shm, sender, at) + 1;
        uint64_t expected = task->table[shm->size + sender].bytes;
        if (sent[shm->rank] != expected)
            return shm_report(shm, (struct fault){FAULT_LENGTH, (uint64_t)sender, shm->calls,
                                                  shm->hash, sent[shm->rank], expected});
        task->flow.bytes = max_size(task->flow.bytes, *words_at(shm, sender, at));
    }
    return true;
}

/* Up to this much, a rooted call's senders never wait for its receivers. A longer one opens with a
   step in which all wait, so that they can agree to run it without copies. */
#define EAGER_LIMIT (256 * KIB)

static bool suits_ring(const struct shm *shm, const struct flow *flow) {
    size_t peers = (size_t)shm->size - 1, slots = flow_slots(flow, shm->size);
    if (peers == 0 || (flow->senders.count > 1 && flow->receivers.count > 1) ||
        slots * SHM_CACHE_LINE > shm->ring_bytes)
        return false;
    /* Shares spread a reduce's work, at the price of two steps and of two more reads. */
    if (flow->reduces)
        return peers <= 2 || flow->bytes <= max_size(shm->one_shot_limit, 24 * KIB / (peers - 2));
    /* A scatter's receivers divide each slot, so that many get little from a step. */
    return slots <= 4 || flow->bytes <= 4 * shm->ring_bytes / slots;
}

static enum shm_algorithm choose(const struct shm *shm, const struct flow *flow) {
    if (suits_ring(shm, flow))
        return SHM_ROOTED;
    if (flow->bytes <= shm->one_shot_limit &&
        round_up(flow->bytes, SHM_CACHE_LINE) * flow_slots(flow, shm->size) <= shm->chunk_bytes)
        return SHM_ONE_SHOT;
    return flow->reduces && flow->same_to_all ? SHM_TWO_SHOT : SHM_PIPELINED;
}

static bool suits_pair(const struct shm *shm, const struct call *call) {
    return shm->size == 2 && call->signature.kind == ALLREDUCE && call->bytes >= MIN_IN_PAIR;
}

enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call) {
    struct flow flow = call_lower(call, shm->size);
    enum shm_algorithm algorithm = choose(shm, &flow);
    return algorithm == SHM_TWO_SHOT && suits_pair(shm, call) ? SHM_PIPELINED : algorithm;
}

static bool start_task(struct coll_task *task, struct shm *shm, const struct call *call) {
    task->shm = shm;
    task->flow = call_lower(call, shm->size);
    task->table = call->table;
    task->cold_bytes = call->send == call->recv ? 0 : call->recv_bytes;
    task->exceeds_cache = call->send_bytes >= shm->streaming_limit;
    task->in_pair_buffers = task->peers_may_zcopy = false;
    task->scalars[0] = (uint64_t)shm->size;
    if (task->flow.reduces)
        task->reducer =
            reducer_of(shm->kernels, task->flow.type, task->flow.op, task->scalars, shm->size);
    return (task->flow.op != OP_SCALED_SUM || exchange_scalars(task, call->scalar)) &&
           (!task->flow.own_lengths || exchange_lengths(task));
}

static bool run_task(struct shm *shm, const struct call *call) {
    struct coll_task task; /* not zeroed: the scalars are large beside a small call */
    if (!start_task(&task, shm, call))
        return false;
    enum shm_algorithm algorithm = choose(shm, &task.flow);
    if (algorithm == SHM_ROOTED && task.flow.bytes <= min_size(EAGER_LIMIT, shm->limit_setting))
        return shm_run_rooted(&task, false);
    if (algorithm == SHM_ONE_SHOT)
        return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                     : shm_run_in_lockstep(&task);
    if (algorithm == SHM_TWO_SHOT)
        flow_cut_into_shares(&task.flow, shm->size, SHM_CACHE_LINE);
    struct zcopy_desc desc;
    bool tries_zcopy = !call_is_staged_on_host(call, shm->limit_setting) &&
                       call_zcopy_desc(call, &task.flow, shm->rank, shm->size, &desc);
    task.peers_may_zcopy = !tries_zcopy;
    enum zcopy_outcome zcopy = tries_zcopy ? shm_run_zcopy(&task, call, desc) : ZCOPY_DECLINED;
    if (zcopy != ZCOPY_DECLINED)
        return zcopy == ZCOPY_DONE;
    if (algorithm == SHM_ROOTED)
        return shm_run_rooted(&task, true);
    if (algorithm != SHM_TWO_SHOT)
        return shm_run_in_lockstep(&task);
    return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                 : shm_reduce_in_shares(&task);
}

bool shm_run_collective(struct shm *shm, const struct call *call) {
    shm_begin_call(shm, call);
    bool is_small = call->signature.kind == ALLREDUCE && call->signature.op != OP_SCALED_SUM &&
                    call->bytes <= min_size(shm->one_shot_limit, shm->chunk_bytes) &&
                    !suits_pair(shm, call);
    return is_small ? allreduce_small(shm, call) : run_task(shm, call);
}
