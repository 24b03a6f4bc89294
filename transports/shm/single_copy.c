/* Large allgathers and alltoalls, in which each rank reads its extents from the peers' own memory.

   An opening step exchanges the offers. A closing step says whether each rank could read, and that
   nobody is reading any more. */
#include "coll_task.h"
#include "peer_memory.h"

/* The kernel takes less than 2 GiB at once. */
#define LONGEST_READ (1024 * MIB)

struct posted_offer {
    struct offer offer;
    bool declines;
    size_t offsets[]; /* by receiver, if the call has a table */
};

static size_t post_offer(const struct coll_task *task) {
    struct shm *shm = task->shm;
    size_t offsets = task->table ? (size_t)shm->size : 0;
    size_t at = shm_step_data(shm, sizeof(struct posted_offer) + offsets * sizeof(size_t));
    struct posted_offer *posted = (struct posted_offer *)shm_at(shm, shm->rank, at);
    for (size_t peer = 0; peer < offsets; peer++)
        posted->offsets[peer] = task->table[peer].offset;
    posted->offer = shm_offer(shm, task->flow.send);
    /* In place, a read would land on a share that a peer has not read yet. */
    posted->declines =
        !task->flow.same_to_all && task->flow.send && task->flow.send == task->flow.recv;
    shm_post_step(shm);
    return at;
}

static bool read_from(const struct coll_task *task, int peer, size_t at) {
    struct shm *shm = task->shm;
    const struct posted_offer *posted = (const struct posted_offer *)shm_at(shm, peer, at);
    struct extent target = flow_incoming(&task->flow, task->table, peer, shm->rank, shm->size);
    size_t source = task->table ? posted->offsets[shm->rank]
                                : flow_outgoing(&task->flow, NULL, shm->rank, shm->size).offset;
    for (size_t done = 0; done < target.bytes; done += LONGEST_READ)
        if (!shm_read_peer(shm, peer, &posted->offer, source + done,
                           task->flow.recv + target.offset + done,
                           min_size(target.bytes - done, LONGEST_READ)))
            return false;
    return true;
}

static void copy_own_extent(const struct coll_task *task) {
    const struct shm *shm = task->shm;
    const struct flow *flow = &task->flow;
    task_deliver(
        task, flow_incoming(flow, task->table, shm->rank, shm->rank, shm->size),
        address_at(flow->send, flow_outgoing(flow, task->table, shm->rank, shm->size).offset));
}

enum zcopy_outcome shm_run_single_copy(struct coll_task *task) {
    struct shm *shm = task->shm;
    size_t at;
    do {
        at = post_offer(task);
        if (!shm_await_step(shm))
            return ZCOPY_FAILED;
    } while (task_peer_tried_zcopy(task));
    for (int rank = 0; rank < shm->size; rank++)
        if (((const struct posted_offer *)shm_at(shm, rank, at))->declines)
            return ZCOPY_DECLINED;
    bool has_read = true;
    FOR_EACH_PEER(shm, peer) {
        has_read = has_read && read_from(task, peer, at);
    }
    at = shm_slot_payload(shm->step);
    *shm_at(shm, shm->rank, at) = has_read;
    shm_post_step(shm);
    copy_own_extent(task);
    if (!shm_await_step(shm))
        return ZCOPY_FAILED;
    for (int rank = 0; rank < shm->size; rank++)
        shm->is_unreadable |= !*shm_at(shm, rank, at);
    return shm->is_unreadable ? ZCOPY_DECLINED : ZCOPY_DONE;
}
