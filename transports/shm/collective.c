/* Collectives over shared memory.

   Each extent is cut into pieces. A piece's sender puts it in its own stage, and after the step its
   receiver delivers or reduces it. A stage has a slot for each receiver, or one for all. */
#include <string.h>

#include "base/numbers.h"
#include "task.h"

/* Below this, another step costs more than the overlap of a move's two copies gains. */
#define LEAST_PIECE (16 * KIB)

static bool is_in(const struct task *task, struct rank_range range) {
    return range_holds(range, task->shm->rank, task->shm->size);
}

static char *slot_of(const struct task *task, int sender, int receiver, uint32_t step) {
    size_t index = task->flow.same_to_all ? 0 : (size_t)receiver;
    return (char *)shm_stage(task->shm, sender, step) + task->slots_offset + index * task->piece;
}

static struct extent outgoing(const struct task *task, int receiver, size_t turn) {
    return extent_part(flow_outgoing(&task->flow, task->table, receiver, task->shm->size),
                       turn * task->piece, task->piece);
}

static struct extent incoming(const struct task *task, int sender, size_t turn) {
    const struct shm *shm = task->shm;
    return extent_part(flow_incoming(&task->flow, task->table, sender, shm->rank, shm->size),
                       turn * task->piece, task->piece);
}

static void deliver(const struct task *task, struct extent place, const char *from) {
    if (place.bytes > 0 && task->flow.recv + place.offset != from)
        shm_deliver(task->shm, task->flow.recv + place.offset, from, place.bytes, task->cold_bytes);
}

static void send_pieces(const struct task *task, size_t turn) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    int peers = range_count_without(flow->receivers, shm->rank, shm->size);
    for (int i = 0; i < (flow->same_to_all && peers > 1 ? 1 : peers); i++) {
        int to = range_rank_without(flow->receivers, i, shm->rank, shm->size);
        struct extent piece = outgoing(task, to, turn);
        if (piece.bytes == 0)
            continue;
        if (flow->same_to_all && task->slots_offset < sizeof(struct stage))
            shm_fill_payload(shm_stage(shm, shm->rank, shm->step), flow->send + piece.offset,
                             piece.bytes);
        else
            memcpy(slot_of(task, shm->rank, to, shm->step), flow->send + piece.offset, piece.bytes);
    }
}

static void reduce_piece(const struct task *task, size_t turn) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    struct extent place = incoming(task, shm->rank, turn);
    if (place.bytes == 0)
        return;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = slot_of(task, rank, shm->rank, shm->step - 1);
    inputs[shm->rank] = flow->send + outgoing(task, shm->rank, turn).offset;
    float_mode caller = reducer_enter(&task->reducer);
    reducer_run(&task->reducer, flow->recv + place.offset, inputs, 0, place.bytes);
    reducer_leave(&task->reducer, caller);
}

/* A smaller piece came with its flag. For a larger one, the CPU's own prefetcher catches on. */
static bool is_worth_prefetching(const struct task *task) {
    return task->piece > SHM_LINE && task->piece <= 2 * KIB;
}

/* Misses on the peers' caches overlap only if they are all started before the first is needed. */
static void prefetch_from_peers(const struct task *task) {
    const struct shm *shm = task->shm;
    struct rank_range peers = task->flow.senders;
    for (int i = 0;
         is_worth_prefetching(task) && i < range_count_without(peers, shm->rank, shm->size); i++) {
        int peer = range_rank_without(peers, i, shm->rank, shm->size);
        shm_prefetch(slot_of(task, peer, shm->rank, shm->step - 1), task->piece);
    }
}

/* A step's own copy falls between its post and its wait, where it hides the peers' delay. */
static bool run_one_leg(struct task *task, size_t turns) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    bool sends = is_in(task, flow->senders), receives = is_in(task, flow->receivers);
    int peers =
        receives && !flow->reduces ? range_count_without(flow->senders, shm->rank, shm->size) : 0;
    for (size_t turn = 0; turn < turns; turn++) {
        if (sends)
            send_pieces(task, turn);
        shm_post_step(shm);
        if (turn == 0)
            task_prefetch_recv(task);
        if (sends && receives && !flow->reduces && outgoing(task, shm->rank, turn).bytes > 0)
            deliver(task, incoming(task, shm->rank, turn),
                    flow->send + outgoing(task, shm->rank, turn).offset);
        if (!shm_await_step(shm))
            return false;
        if (task_met_offer(task)) {
            turn--;
            continue;
        }
        if (receives)
            prefetch_from_peers(task);
        /* The next call is probably alike. Taking its lines back from the readers now hides that.
         */
        if (sends && is_worth_prefetching(task))
            shm_prefetch_for_writing((char *)shm_stage(shm, shm->rank, shm->step) + SHM_LINE,
                                     task->piece);
        if (receives && flow->reduces)
            reduce_piece(task, turn);
        for (int i = 0; i < peers; i++) {
            int from = range_rank_without(flow->senders, i, shm->rank, shm->size);
            deliver(task, incoming(task, from, turn),
                    slot_of(task, from, shm->rank, shm->step - 1));
        }
    }
    return true;
}

/* The call whose latency counts most has a path of its own, without a flow. What it can, it does
   while it would wait anyway. */
static bool allreduce_at_once(struct shm *shm, const struct call *call) {
    enum { HEAD = SHM_LINE - offsetof(struct stage, payload), PREFETCHED = 8 * SHM_LINE };
    size_t bytes = call->bytes, tail = bytes > HEAD ? bytes - HEAD : 0;
    uint64_t divisor = (uint64_t)shm->size;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    struct stage *stage = shm_stage(shm, shm->rank, shm->step);
    char *next_stage = (char *)shm_stage(shm, shm->rank, shm->step + 1);
    shm_fill_payload(stage, call->send, bytes);
    shm_post_step(shm);
    /* With more readers, the first one's miss does this for the rest. */
    if (shm->size == 2)
        shm_demote(stage_payload(stage) + HEAD, tail);
    shm_prefetch_for_writing(call->recv, bytes);
    struct reducer reducer =
        reducer_of(shm->kernels, call->signature.type, call->signature.op, &divisor, shm->size);
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = stage_payload(shm_stage(shm, rank, shm->step));
    inputs[shm->rank] = call->send;
    if (!shm_await_step(shm))
        return false;
    if (tail > 0) {
        FOR_EACH_PEER(shm, peer) {
            shm_prefetch((const char *)inputs[peer] + HEAD, min_size(tail, PREFETCHED));
        }
    }
    /* The next call is probably alike. Taking its lines back from the readers now hides that. */
    shm_prefetch_for_writing(next_stage + SHM_LINE, min_size(tail, 2 * KIB));
    float_mode caller = reducer_enter(&reducer);
    reducer_run(&reducer, call->recv, inputs, 0, bytes);
    reducer_leave(&reducer, caller);
    /* The flag's line only if it will be written soon, or a peer's poll would take it again. */
    if (tail == 0)
        shm_prefetch_for_writing(next_stage, SHM_LINE);
    return true;
}

/* What a rank tells the others, in a step of its own, before a call that needs more than its hash.
 */
static uint64_t *notes_of(const struct shm *shm, int rank, uint32_t step) {
    return (uint64_t *)stage_payload(shm_stage(shm, rank, step));
}

static bool swap_scalars(struct task *task, struct scalar scalar) {
    struct shm *shm = task->shm;
    if (scalar.address)
        memcpy(&scalar.bits, scalar.address, tutti_type_size(task->flow.type));
    *notes_of(shm, shm->rank, shm->step) = scalar.bits;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int rank = 0; rank < shm->size; rank++)
        task->scalars[rank] = *notes_of(shm, rank, shm->step - 1);
    return true;
}

/* Checks each pair's length, and makes the flow's the longest of all. */
static bool swap_lengths(struct task *task) {
    struct shm *shm = task->shm;
    for (int i = 0; i < shm->size; i++)
        notes_of(shm, shm->rank, shm->step)[i] = task->table[i].bytes;
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    for (int sender = 0; sender < shm->size; sender++) {
        const uint64_t *sent = notes_of(shm, sender, shm->step - 1);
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

/* Below this, data that starts in the flag's line beats a tray. */
enum { LEAST_IN_PAIR = 1024 };

static bool suits_pair(const struct shm *shm, const struct call *call) {
    return shm->size == 2 && call->signature.kind == ALLREDUCE && call->bytes >= LEAST_IN_PAIR;
}

enum shm_algorithm shm_choose(const struct shm *shm, const struct call *call) {
    struct flow flow = call_lower(call, shm->size);
    enum shm_algorithm algorithm = choose(shm, &flow);
    return algorithm == SHM_TWO_SHOT && suits_pair(shm, call) ? SHM_PIPELINED : algorithm;
}

/* Pieces of one length, as large as a stage allows. Where few ranks send or few receive, smaller
   ones let the others work meanwhile. */
static size_t plan_turns(struct task *task) {
    const struct flow *flow = &task->flow;
    size_t room = max_size(
        round_down(task->shm->chunk_bytes / slot_count(task->shm, flow), SHM_LINE), SHM_LINE);
    if (flow->senders.count == 1 || flow->receivers.count == 1)
        room = min_size(room, max_size(round_up(flow->bytes / 8, SHM_LINE), LEAST_PIECE));
    size_t turns = divide_up(flow->bytes, room);
    task->piece = round_up(divide_up(flow->bytes, turns), SHM_LINE);
    task->slots_offset = offsetof(struct stage, bulk);
    return turns;
}

static bool start_task(struct task *task, struct shm *shm, const struct call *call) {
    task->shm = shm;
    task->flow = call_lower(call, shm->size);
    task->table = call->table;
    task->cold_bytes = call->send == call->recv ? 0 : call->recv_bytes;
    task->may_meet_offers = false;
    task->scalars[0] = (uint64_t)shm->size;
    if (task->flow.reduces)
        task->reducer =
            reducer_of(shm->kernels, task->flow.type, task->flow.op, task->scalars, shm->size);
    return (task->flow.op != OP_SCALED_SUM || swap_scalars(task, call->scalar)) &&
           (!task->flow.own_lengths || swap_lengths(task));
}

static bool run_task(struct shm *shm, const struct call *call) {
    struct task task; /* not zeroed: the scalars are large beside a small call */
    if (!start_task(&task, shm, call))
        return false;
    enum shm_algorithm algorithm = choose(shm, &task.flow);
    if (algorithm == SHM_ONE_SHOT) {
        task.piece = round_up(task.flow.bytes, sizeof(uint64_t));
        task.slots_offset = offsetof(struct stage, payload);
        return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                     : run_one_leg(&task, 1);
    }
    if (algorithm == SHM_TWO_SHOT)
        flow_cut_into_shares(&task.flow, shm->size, SHM_LINE);
    struct zcopy_desc offer;
    bool offers = !call_is_staged_on_host(call, shm->limit_setting) &&
                  call_zcopy_desc(call, &task.flow, shm->rank, shm->size, &offer);
    task.may_meet_offers = !offers;
    enum direct_outcome direct = offers ? shm_run_direct(&task, call, offer) : DIRECT_DECLINED;
    if (direct != DIRECT_DECLINED)
        return direct == DIRECT_DONE;
    if (algorithm == SHM_PIPELINED)
        return run_one_leg(&task, plan_turns(&task));
    return suits_pair(shm, call) ? shm_reduce_in_pair(&task, call->bytes)
                                 : shm_reduce_in_shares(&task);
}

bool shm_run_collective(struct shm *shm, const struct call *call) {
    shm->calls = call->number ? call->number : shm->calls + 1;
    shm->hash = call->hash;
    bool at_once = call->signature.kind == ALLREDUCE && call->signature.op != OP_SCALED_SUM &&
                   call->bytes <= min_size(shm->one_shot_limit, shm->chunk_bytes) &&
                   !suits_pair(shm, call);
    return at_once ? allreduce_at_once(shm, call) : run_task(shm, call);
}
