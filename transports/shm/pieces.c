/* Collectives whose data passes through the slab once.

   Each extent is cut into pieces. A piece's sender copies it to its own part, and after the step
   its receiver delivers or reduces it. A step's data has a slot for each receiver, or one for all.
 */
#include "coll_task.h"

/* Below this, another step costs more than the overlap of a move's two copies gains. */
#define MIN_PIECE (32 * KIB)

static bool is_in(const struct coll_task *task, struct rank_range range) {
    return range_holds(range, task->shm->rank, task->shm->size);
}

static char *slot_of(const struct coll_task *task, int sender, int receiver) {
    if (task->in_pair_buffers)
        return pair_buffer_for(task->shm, sender == task->shm->rank ? receiver : sender);
    size_t index = task->flow.same_to_all ? 0 : (size_t)(receiver - (receiver > sender));
    return shm_at(task->shm, sender, task->data + index * task->piece);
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

static void send_pieces(const struct coll_task *task, size_t iteration) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    int peers = range_count_without(flow->receivers, shm->rank, shm->size);
    for (int i = 0; i < (flow->same_to_all && peers > 1 ? 1 : peers); i++) {
        int to = range_rank_without(flow->receivers, i, shm->rank, shm->size);
        struct extent piece = outgoing(task, to, iteration);
        if (piece.bytes > 0)
            shm_fill(slot_of(task, shm->rank, to), flow->send + piece.offset, piece.bytes);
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
        inputs[rank] = slot_of(task, rank, shm->rank);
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
        shm_prefetch(slot_of(task, peer, shm->rank), task->piece);
    }
}

/* It falls between a step's post and its wait, where it hides the peers' delay. */
static void copy_own_piece(const struct coll_task *task, size_t iteration) {
    struct extent piece = outgoing(task, task->shm->rank, iteration);
    if (!task->flow.reduces && piece.bytes > 0)
        task_deliver(task, incoming(task, task->shm->rank, iteration),
                     task->flow.send + piece.offset);
}

static void receive_pieces(const struct coll_task *task, size_t iteration) {
    const struct flow *flow = &task->flow;
    const struct shm *shm = task->shm;
    if (flow->reduces) {
        reduce_piece(task, iteration);
        return;
    }
    for (int i = 0; i < range_count_without(flow->senders, shm->rank, shm->size); i++) {
        int from = range_rank_without(flow->senders, i, shm->rank, shm->size);
        task_deliver(task, incoming(task, from, iteration), slot_of(task, from, shm->rank));
    }
}

/* Pieces are equal, and as large as `room` allows. With a single sender or receiver, smaller pieces
   let the other ranks work meanwhile. Returns how many there are. */
static size_t cut_into_pieces(struct coll_task *task, size_t room) {
    const struct flow *flow = &task->flow;
    size_t slots = flow_slots(flow, task->shm->size);
    task->piece = round_up(flow->bytes, sizeof(uint64_t));
    if (task->piece * slots <= min_size(room, MIN_PIECE)) {
        task->piece =
            task->piece > SLOT_PAYLOAD ? round_up(task->piece, SHM_CACHE_LINE) : task->piece;
        if (task->piece * slots <= room)
            return 1;
    }
    room = max_size(round_down(room / slots, SHM_CACHE_LINE), SHM_CACHE_LINE);
    if (flow->senders.count == 1 || flow->receivers.count == 1)
        room = min_size(room, max_size(round_up(flow->bytes / 8, SHM_CACHE_LINE), MIN_PIECE));
    size_t iterations = divide_up(flow->bytes, room);
    task->piece = round_up(divide_up(flow->bytes, iterations), SHM_CACHE_LINE);
    return iterations;
}

bool shm_run_in_lockstep(struct coll_task *task) {
    struct shm *shm = task->shm;
    bool sends = is_in(task, task->flow.senders), receives = is_in(task, task->flow.receivers);
    size_t iterations = cut_into_pieces(task, shm->chunk_bytes);
    size_t step_bytes = task->piece * flow_slots(&task->flow, shm->size);
    task->in_pair_buffers = task->piece >= MIN_IN_PAIR && task->flow.senders.count > 1 &&
                            task->flow.receivers.count > 1 &&
                            (!task->flow.same_to_all || shm->size == 2);
    for (size_t iteration = 0; iteration < iterations;) {
        task->data = shm_step_data(shm, step_bytes);
        if (sends)
            send_pieces(task, iteration);
        shm_post_step(shm);
        if (iteration == 0)
            task_prefetch_recv(task);
        if (sends && receives)
            copy_own_piece(task, iteration);
        if (!shm_await_step(shm))
            return false;
        if (task_peer_tried_zcopy(task))
            continue;
        shm->pair_buffers_swapped ^= task->in_pair_buffers;
        if (receives)
            prefetch_from_peers(task);
        if (sends && !task->in_pair_buffers)
            shm_prefetch_next_data(shm, step_bytes);
        if (receives)
            receive_pieces(task, iteration);
        shm_prefetch_next_flag(shm, step_bytes);
        iteration++;
    }
    return true;
}

/* Short calls in a row would each wait for a cache miss, so a sender takes a later slot back now.
 */
static void prefetch_ring(const struct shm *shm, size_t bytes) {
    uint32_t step = shm->step + 2;
    if (bytes <= SLOT_PAYLOAD && step - shm->agreed < STEP_SLOTS)
        shm_prefetch_for_writing((char *)&shm_part(shm, shm->rank)->slots[step % STEP_SLOTS],
                                 offsetof(struct slot, payload) + bytes);
}

/* The first step shows the receivers that all ranks agree. After it they need only the senders. */
bool shm_run_rooted(struct coll_task *task, bool opens_together) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    bool sends = is_in(task, flow->senders), receives = is_in(task, flow->receivers);
    bool is_lone_sender = sends && flow->senders.count == 1;
    bool runs_ahead = is_lone_sender || !receives;
    size_t iterations = cut_into_pieces(task, shm->ring_bytes);
    size_t step_bytes = task->piece * flow_slots(flow, shm->size);
    for (size_t iteration = 0; iteration < iterations;) {
        bool awaits_all = iteration == 0 || flow->senders.count > 1;
        task->data = shm_ring_data(shm, shm->step, step_bytes);
        if (sends)
            send_pieces(task, iteration);
        shm_post_step(shm);
        if (sends && receives)
            copy_own_piece(task, iteration);
        if (!(iteration == 0 && opens_together ? shm_await_step(shm)
              : runs_ahead                     ? shm_run_ahead(shm, !awaits_all)
                           : shm_await_sender(shm, awaits_all ? ALL_RANKS : flow->senders.first)))
            return false;

        if (iteration == 0 && opens_together && task_peer_tried_zcopy(task))
            continue;
        if (runs_ahead) {
            prefetch_ring(shm, step_bytes);
        } else {
            prefetch_from_peers(task);
            receive_pieces(task, iteration);
        }
        iteration++;
    }
    return true;
}
