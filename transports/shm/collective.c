/* Collectives over shared memory.

   Each extent is cut into pieces. A piece's sender copies it to its own staging buffer, and after
   the step its receiver delivers or reduces it. A staging buffer has a slot for each receiver, or
   one for all. */
#include <string.h>

#include "base/numbers.h"
#include "coll_task.h"

/* Below this, another step costs more than the overlap of a move's two copies gains. */
#define MIN_PIECE (16 * KIB)

static bool is_in(const struct coll_task *task, struct rank_range range) {
    return range_holds(range, task->shm->rank, task->shm->size);
}

static char *slot_of(const struct coll_task *task, int sender, int receiver, uint32_t step) {
    size_t index = task->flow.same_to_all ? 0 : (size_t)receiver;
    return (char *)shm_staging(task->shm, sender, step) + task->slots_offset + index * task->piece;
}

static struct extent outgoing(const struct coll_task *task, int receiver, size_t iteration) {
    return extent_part(flow_outgoing(&task->flow, task->table, receiver, task->shm->size),
                       iteration * task->piece, task->piece);
}

static struct extent incoming(const struct coll_task *task, int sender, size_t iteration) {
    const struct shm *shm = task->shm;
    return extent_part(flow_incoming(&task->flow, task->table, sender, shm->rank, shm->size),
                       iteration * task->piece, task->piece);
}

static void deliver(const struct coll_task *task, struct extent target, const char *from) {
    if (target.bytes > 0 && task->flow.recv + target.offset != from)
        shm_deliver(task->shm, task->flow.recv + target.offset, from, target.bytes,
                    task->cold_bytes);
}

static void send_pieces(const struct coll_task *task, size_t iteration) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    int peers = range_count_without(flow->receivers, shm->rank, shm->size);
    for (int i = 0; i < (flow->same_to_all && peers > 1 ? 1 : peers); i++) {
        int to = range_rank_without(flow->receivers, i, shm->rank, shm->size);
        struct extent piece = outgoing(task, to, iteration);
        if (piece.bytes == 0)
            continue;
        if (flow->same_to_all && task->slots_offset < sizeof(struct staging_buffer))
            shm_fill_payload(shm_staging(shm, shm->rank, shm->step), flow->send + piece.offset,
                             piece.bytes);
        else
            memcpy(slot_of(task, shm->rank, to, shm->step), flow->send + piece.offset, piece.bytes);
    }
}

static void reduce_piece(const struct coll_task *task, size_t iteration) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    struct extent target = incoming(task, shm->rank, iteration);
    if (target.bytes == 0)
        return;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = slot_of(task, rank, shm->rank, shm->step - 1);
    inputs[shm->rank] = flow->send + outgoing(task, shm->rank, iteration).offset;
    float_mode caller = reducer_enter(&task->reducer);
    reducer_run(&task->reducer, flow->recv + target.offset, inputs, 0, target.bytes);
    reducer_leave(&task->reducer, caller);
}

/* A smaller piece came with its flag. For a larger one, the CPU's own prefetcher catches on. */
static bool is_worth_prefetching(const struct coll_task *task) {
    return task->piece > SHM_CACHE_LINE && task->piece <= 2 * KIB;
}

/* Misses on the peers' caches overlap only if they are all started before the first is needed. */
static void prefetch_from_peers(const struct coll_task *task) {
    const struct shm *shm = task->shm;
    struct rank_range peers = task->flow.senders;
    for (int i = 0;
         is_worth_prefetching(task) && i < range_count_without(peers, shm->rank, shm->size); i++) {
        int peer = range_rank_without(peers, i, shm->rank, shm->size);
        shm_prefetch(slot_of(task, peer, shm->rank, shm->step - 1), task->piece);
    }
}

/* A step's own copy falls between its post and its wait, where it hides the peers' delay. */
static bool run_one_phase(struct coll_task *task, size_t iterations) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    bool sends = is_in(task, flow->senders), receives = is_in(task, flow->receivers);
    int peers =
        receives && !flow->reduces ? range_count_without(flow->senders, shm->rank, shm->size) : 0;
    for (size_t iteration = 0; iteration < iterations; iteration++) {
        if (sends)
            send_pieces(task, iteration);
        shm_post_step(shm);
        if (iteration == 0)
            task_prefetch_recv(task);
        if (sends && receives && !flow->reduces && outgoing(task, shm->rank, iteration).bytes > 0)
            deliver(task, incoming(task, shm->rank, iteration),
                    flow->send + outgoing(task, shm->rank, iteration).offset);
        if (!shm_await_step(shm))
            return false;
        if (task_peer_tried_zcopy(task)) {
            iteration--;
            continue;
        }
        if (receives)
            prefetch_from_peers(task);
        /* The next call is probably alike. Taking its cache lines back from the readers now hides
           that. */
        if (sends && is_worth_prefetching(task))
            shm_prefetch_for_writing(
                (char *)shm_staging(shm, shm->rank, shm->step) + SHM_CACHE_LINE, task->piece);
        if (receives && flow->reduces)
            reduce_piece(task, iteration);
        for (int i = 0; i < peers; i++) {
            int from = range_rank_without(flow->senders, i, shm->rank, shm->size);
            deliver(task, incoming(task, from, iteration),
                    slot_of(task, from, shm->rank, shm->step - 1));
        }
    }
    return true;
}

/* A small allreduce is the call whose latency matters most, so it has its own path, without a flow.
   It does as much as possible between posting its flag and waiting for the peers. */
static bool allreduce_small(struct shm *shm, const struct call *call) {
    enum {
        HEAD = SHM_CACHE_LINE - offsetof(struct staging_buffer, payload),
        PREFETCHED = 8 * SHM_CACHE_LINE
    };
    size_t bytes = call->bytes, tail = bytes > HEAD ? bytes - HEAD : 0;
    uint64_t divisor = (uint64_t)shm->size;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    struct staging_buffer *staging = shm_staging(shm, shm->rank, shm->step);
    char *next_staging = (char *)shm_staging(shm, shm->rank, shm->step + 1);
    shm_fill_payload(staging, call->send, bytes);
    shm_post_step(shm);
    /* With more readers, the first one's miss does this for the rest. */
    if (shm->size == 2)
        shm_demote(staging_payload(staging) + HEAD, tail);
    shm_prefetch_for_writing(call->recv, bytes);
    struct reducer reducer =
        reducer_of(shm->kernels, call->signature.type, call->signature.op, &divisor, shm->size);
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = staging_payload(shm_staging(shm, rank, shm->step));
    inputs[shm->rank] = call->send;
    if (!shm_await_step(shm))
        return false;
    if (tail > 0) {
        FOR_EACH_PEER(shm, peer) {
            shm_prefetch((const char *)inputs[peer] + HEAD, min_size(tail, PREFETCHED));
        }
    }
    /* The next call is probably alike. Taking its cache lines back from the readers now hides
       that. */
    shm_prefetch_for_writing(next_staging + SHM_CACHE_LINE, min_size(tail, 2 * KIB));
    float_mode caller = reducer_enter(&reducer);
    reducer_run(&reducer, call->recv, inputs, 0, bytes);
    reducer_leave(&reducer, caller);
    /* The flag's cache line only if it will be written soon, or a peer's poll would take it
       again. */
    if (tail == 0)
        shm_prefetch_for_writing(next_staging, SHM_CACHE_LINE);
    return true;
}

/* The lengths or the scalar that some calls exchange, in a step of its own, before their data. */
static uint64_t *preamble_of(const struct shm *shm, int rank, uint32_t step) {
    return (uint64_t *)staging_payload(shm_staging(shm, rank, step));
}

static bool exchange_scalars(struct coll_task *task, struct scalar scalar) {
    struct shm *shm = task->shm;
    if (scalar.address)
        memcpy(&scalar.bits, scalar.address, tutti_type_size(task->flow.type));
    *preamble_of(shm, shm->rank, shm->step) = scalar.bits;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int rank = 0; rank < shm->size; rank++)
        task->scalars[rank] = *preamble_of(shm, rank, shm->step - 1);
    return true;
}

/* Checks each pair's length, and makes the flow's the longest of all. */
static bool exchange_lengths(struct coll_task *task) {
    struct shm *shm = task->shm;
    for (int i = 0; i < shm->size; i++)
        preamble_of(shm, shm->rank, shm->step)[i] = task->table[i].bytes;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int sender = 0; sender < shm->size; sender++) {
        const uint64_t *sent = preamble_of(shm, sender, shm->step - 1);
        uint64_t expected = task->table[shm->size + sender].bytes;
        if (sent[shm->rank] != expected)
            return shm_report(shm, (struct fault){FAULT_LENGTH, (uint64_t)sender, shm->calls,
                                                  shm->hash, sent[shm->rank], expected});
        for (int receiver = 0; receiver < shm->size; receiver++)
            task->flow.bytes = max_size(task->flow.bytes, sent[receiver]);
    }
    return true;
}

static size_t slot_count(const struct shm *shm, const struct flow *flow) {
    return flow->same_to_all ? 1 : (size_t)shm->size;
}

static enum shm_algorithm choose(const struct shm *shm, const struct flow *flow) {
    if (flow->bytes <= shm->one_shot_limit &&
        round_up(flow->bytes, sizeof(uint64_t)) * slot_count(shm, flow) <= shm->chunk_bytes)
        return SHM_ONE_SHOT;
    return flow->reduces && flow->same_to_all ? SHM_TWO_SHOT : SHM_PIPELINED;
}

/* Below this, data that starts in the flag's cache line is faster than a pair buffer. */
enum { MIN_IN_PAIR = 1024 };

static bool suits_pair(const struct shm *shm, const struct call *call) {
    return shm->size == 2 && call->signature.kind == ALLREDUCE && call->bytes >= MIN_IN_PAIR;
}

enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call) {
    struct flow flow = call_lower(call, shm->size);
    enum shm_algorithm algorithm = choose(shm, &flow);
    return algorithm == SHM_TWO_SHOT && suits_pair(shm, call) ? SHM_PIPELINED : algorithm;
}

/* Pieces are equal, and as large as the staging buffer allows. With a single sender or receiver,
   smaller pieces let the other ranks work meanwhile. */
static size_t plan_iterations(struct coll_task *task) {
    const struct flow *flow = &task->flow;
    size_t room =
        max_size(round_down(task->shm->chunk_bytes / slot_count(task->shm, flow), SHM_CACHE_LINE),
                 SHM_CACHE_LINE);
    if (flow->senders.count == 1 || flow->receivers.count == 1)
        room = min_size(room, max_size(round_up(flow->bytes / 8, SHM_CACHE_LINE), MIN_PIECE));
    size_t iterations = divide_up(flow->bytes, room);
    task->piece = round_up(divide_up(flow->bytes, iterations), SHM_CACHE_LINE);
    task->slots_offset = offsetof(struct staging_buffer, bulk);
    return iterations;
}

static bool start_task(struct coll_task *task, struct shm *shm, const struct call *call) {
    task->shm = shm;
    task->flow = call_lower(call, shm->size);
    task->table = call->table;
    task->cold_bytes = call->send == call->recv ? 0 : call->recv_bytes;
    task->peers_may_zcopy = false;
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
    if (algorithm == SHM_ONE_SHOT) {
        task.piece = round_up(task.flow.bytes, sizeof(uint64_t));
        task.slots_offset = offsetof(struct staging_buffer, payload);
        return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                     : run_one_phase(&task, 1);
    }
    if (algorithm == SHM_TWO_SHOT)
        flow_cut_into_shares(&task.flow, shm->size, SHM_CACHE_LINE);
    struct zcopy_desc desc;
    bool tries_zcopy = !call_is_staged_on_host(call, shm->limit_setting) &&
                       call_zcopy_desc(call, &task.flow, shm->rank, shm->size, &desc);
    task.peers_may_zcopy = !tries_zcopy;
    enum zcopy_outcome zcopy = tries_zcopy ? shm_run_zcopy(&task, call, desc) : ZCOPY_DECLINED;
    if (zcopy != ZCOPY_DECLINED)
        return zcopy == ZCOPY_DONE;
    if (algorithm == SHM_PIPELINED)
        return run_one_phase(&task, plan_iterations(&task));
    return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                 : shm_reduce_in_shares(&task);
}

bool shm_run_collective(struct shm *shm, const struct call *call) {
    shm->calls = call->number ? call->number : shm->calls + 1;
    shm->hash = call->hash;
    bool is_small = call->signature.kind == ALLREDUCE && call->signature.op != OP_SCALED_SUM &&
                    call->bytes <= min_size(shm->one_shot_limit, shm->chunk_bytes) &&
                    !suits_pair(shm, call);
    return is_small ? allreduce_small(shm, call) : run_task(shm, call);
}
