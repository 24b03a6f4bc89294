/* Reductions whose inputs travel in trays.

   Writing to a line that a peer has read costs as much as reading one that it has written. So two
   ranks have two trays, and swap them in each step: a rank fills the one that it has just read,
   whose lines are already in its cache. It holds one tray for each peer at all times, and nobody
   else touches that. */
#include "task.h"

/* How far prefetches run ahead in the caller's memory. The CPU's own stop at each page's end. */
#define AHEAD (4 * KIB)

static char *tray_for(const struct shm *shm, int peer) {
    return shm->trays_swapped ? shm_tray(shm, peer, shm->rank) : shm_tray(shm, shm->rank, peer);
}

/* False on failure. A first turn that met an offer has swapped nothing, and is taken again. */
static bool await_swap(struct task *task, size_t *turn) {
    struct shm *shm = task->shm;
    if (!shm_await_step(shm))
        return false;
    if (!task_met_offer(task)) {
        shm->trays_swapped = !shm->trays_swapped;
        ++*turn;
    }
    return true;
}

static void prefetch_part(const char *base, struct extent extent, size_t from, size_t most) {
    struct extent part = extent_part(extent, from, most);
    shm_prefetch_far(address_at(base, part.offset), part.bytes);
}

/* Two ranks gain nothing from shares: each reads as much of the other's memory either way. */

/* Reduces `old` with the tray, and refills each run of the tray from the input that follows. */
static void trade_with_partner(const struct task *task, struct extent old, size_t new_bytes,
                               struct extent whole) {
    const struct flow *flow = &task->flow;
    const struct shm *shm = task->shm;
    _Alignas(SHM_LINE) char result[RUN_BYTES];
    bool streams = task_streams(task);
    char *tray = tray_for(shm, !shm->rank), *out = flow->recv + old.offset;
    size_t next = old.offset + old.bytes;
    const void *inputs[2];
    inputs[shm->rank] = flow->send + old.offset;
    inputs[!shm->rank] = tray;
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < old.bytes; at += bytes) {
        bytes = run_length(out + at, RUN_BYTES, old.bytes - at);
        prefetch_part(flow->send, whole, next + at + AHEAD, bytes);
        if (!streams && task->cold_bytes > 0)
            prefetch_part(flow->recv, whole, old.offset + at + AHEAD, bytes);
        reducer_run(&task->reducer, streams ? result : out + at, inputs, at, bytes);
        if (streams)
            shm->copy_streaming(out + at, result, bytes);
        if (at < new_bytes)
            shm_copy(tray + at, flow->send + next + at, min_size(bytes, new_bytes - at));
    }
    reducer_leave(&task->reducer, caller);
}

static void fill_tray(char *tray, const char *send, struct extent piece, struct extent whole) {
    for (size_t at = 0; at < piece.bytes; at += AHEAD) {
        prefetch_part(send, whole, piece.offset + at + AHEAD, AHEAD);
        shm_copy(tray + at, send + piece.offset + at, min_size(AHEAD, piece.bytes - at));
    }
}

bool shm_reduce_in_pair(struct task *task, size_t bytes) {
    struct shm *shm = task->shm;
    struct extent whole = {0, bytes}, piece = extent_part(whole, 0, shm->tray_bytes);
    fill_tray(tray_for(shm, !shm->rank), task->flow.send, piece, whole);
    for (size_t turn = 0; piece.bytes > 0;) {
        shm_post_step(shm);
        if (turn == 0)
            task_prefetch_recv(task);
        if (!await_swap(task, &turn))
            return false;
        if (turn == 0)
            continue;
        struct extent next = extent_part(whole, piece.offset + piece.bytes, shm->tray_bytes);
        trade_with_partner(task, piece, next.bytes, whole);
        piece = next;
    }
    shm_end_copies(task_streams(task));
    return true;
}

/* In shares, a piece takes three turns: it is sent in a tray; its receiver reduces it into its own
   stage; and the collectors copy it from there. */

/* Empty before the first turn, to which `turn` then wraps around, and after the last. */
static struct extent piece_of(const struct task *task, int rank, size_t turn) {
    const struct flow *flow = &task->flow;
    struct extent share =
        extent_part((struct extent){0, flow->whole_bytes}, (size_t)rank * flow->bytes, flow->bytes);
    return extent_part(share, turn * task->piece, task->piece);
}

static void copy_out(const struct task *task, char *to, const char *from, size_t bytes) {
    shm_copy_out(task->shm, to, from, bytes, task_streams(task));
}

static void reduce_own_piece(const struct task *task, size_t turn, bool collects) {
    const struct flow *flow = &task->flow;
    const struct shm *shm = task->shm;
    struct extent piece = piece_of(task, shm->rank, turn);
    char *result = shm_stage(shm, shm->rank, shm->step)->bulk;
    char *out = collects ? flow->recv + piece.offset : result;
    const void *inputs[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < shm->size; rank++)
        inputs[rank] = tray_for(shm, rank);
    inputs[shm->rank] = flow->send + piece.offset;
    float_mode caller = reducer_enter(&task->reducer);
    for (size_t at = 0, bytes; at < piece.bytes; at += bytes) {
        bytes = run_length(out + at, RUN_BYTES, piece.bytes - at);
        prefetch_part(flow->send, piece, at + AHEAD / 2, bytes);
        if (!task_streams(task) && task->cold_bytes > 0)
            prefetch_part(flow->recv, piece, at + AHEAD / 2, bytes);
        reducer_run(&task->reducer, result + at, inputs, at, bytes);
        if (collects)
            copy_out(task, out + at, result + at, bytes);
    }
    reducer_leave(&task->reducer, caller);
}

/* What a turn exchanges with one peer: its result to collect, and the input to send it. */
struct trade {
    struct extent collected, sent;
};

static struct trade trade_of(const struct task *task, int peer, size_t turn, bool collects) {
    return (struct trade){collects ? piece_of(task, peer, turn - 2) : (struct extent){0},
                          piece_of(task, peer, turn)};
}

static void prefetch_trade(const struct task *task, struct trade trade, size_t from) {
    prefetch_part(task->flow.send, trade.sent, from, AHEAD);
    if (!task_streams(task) && task->cold_bytes > 32 * KIB)
        prefetch_part(task->flow.recv, trade.collected, from, AHEAD);
}

/* The two copies alternate, since one waits for a peer's cache and the other for memory. */
static void run_trade(const struct task *task, int peer, struct trade trade, struct trade next) {
    const struct shm *shm = task->shm;
    const char *result = shm_stage(shm, peer, shm->step - 1)->bulk;
    size_t longest = max_size(trade.collected.bytes, trade.sent.bytes);
    char *tray = tray_for(shm, peer), *out = address_at(task->flow.recv, trade.collected.offset);
    for (size_t at = 0, bytes; at < longest; at += bytes) {
        bytes = run_length(address_at(out, at), AHEAD, longest - at);
        if (at + bytes < longest)
            prefetch_trade(task, trade, at + bytes);
        else
            prefetch_trade(task, next, 0);
        if (at < trade.collected.bytes)
            copy_out(task, out + at, result + at, min_size(bytes, trade.collected.bytes - at));
        if (at < trade.sent.bytes)
            shm_copy(tray + at, task->flow.send + trade.sent.offset + at,
                     min_size(bytes, trade.sent.bytes - at));
    }
}

static void trade_with_peers(const struct task *task, size_t turn, bool collects) {
    const struct shm *shm = task->shm;
    int peer = shm_next_rank(shm, shm->rank);
    struct trade trade = trade_of(task, peer, turn, collects);
    while (peer != shm->rank) {
        int following = shm_next_rank(shm, peer);
        /* The last is this rank's own piece, which is reduced next. */
        struct trade next = trade_of(task, following, turn, collects && following != shm->rank);
        run_trade(task, peer, trade, next);
        peer = following;
        trade = next;
    }
}

/* Where each piece is one short run, the instructions count as much as the misses. */
static bool reduce_short_shares(struct task *task, bool collects) {
    const struct flow *flow = &task->flow;
    struct shm *shm = task->shm;
    shm_prefetch_far(flow->send, min_size(flow->whole_bytes, 2 * AHEAD));
    for (size_t turn = 0; turn == 0;) {
        FOR_EACH_PEER(shm, peer) {
            struct extent piece = piece_of(task, peer, 0);
            shm_copy(tray_for(shm, peer), flow->send + piece.offset, piece.bytes);
        }
        shm_post_step(shm);
        shm_prefetch_for_writing(shm_stage(shm, shm->rank, shm->step + 1)->bulk, task->piece);
        task_prefetch_recv(task);
        if (!await_swap(task, &turn))
            return false;
    }
    reduce_own_piece(task, 0, collects);
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    if (!collects)
        return true;
    FOR_EACH_PEER(shm, peer) {
        shm_prefetch(shm_stage(shm, peer, shm->step - 1)->bulk,
                     min_size(task->piece, (size_t)2 * SHM_LINE));
    }
    FOR_EACH_PEER(shm, peer) {
        struct extent piece = piece_of(task, peer, 0);
        shm_copy(flow->recv + piece.offset, shm_stage(shm, peer, shm->step - 1)->bulk, piece.bytes);
    }
    return true;
}

bool shm_reduce_in_shares(struct task *task) {
    struct shm *shm = task->shm;
    bool collects = range_holds(task->flow.collectors, shm->rank, shm->size);
    task->piece = task->flow.bytes;
    if (task->piece <= min_size(RUN_BYTES, shm->tray_bytes))
        return reduce_short_shares(task, collects);
    size_t turns = divide_up(task->flow.bytes, shm->tray_bytes);
    task->piece = round_up(divide_up(task->flow.bytes, turns), SHM_LINE);
    for (size_t turn = 0; turn < turns;) {
        if (turn > 0)
            reduce_own_piece(task, turn - 1, collects);
        trade_with_peers(task, turn, collects);
        shm_post_step(shm);
        if (turn == 0)
            task_prefetch_recv(task);
        if (!await_swap(task, &turn))
            return false;
    }
    /* The last step swaps nothing: no tray is refilled, and each stays with its reader. */
    reduce_own_piece(task, turns - 1, collects);
    if (turns > 1)
        trade_with_peers(task, turns, collects);
    shm_post_step(shm);
    if (!shm_await_step(shm))
        return false;
    trade_with_peers(task, turns + 1, collects);
    shm_end_copies(task_streams(task));
    return true;
}
