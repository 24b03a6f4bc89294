/* Packs calls into the work of one launch. However many they are, they must share a launch: a
   second one would wait for the first, which may be waiting for a peer that needs the second. */
#include <string.h>

#include "algorithms/norm_work.h"
#include "base/numbers.h"
#include "core/footprint.h"
#include "cuda_ipc.h"

enum {
    MAX_PEER_QUEUES = 2 * TUTTI_MAX_GPU_RANKS,
    /* A collective is compared with at most this many earlier calls; past that it waits for them
       all. */
    DEPENDENCY_WINDOW = 512,
};

static int peer_queue_of(const struct call *call) {
    return 2 * call->signature.root + (call->signature.kind == SEND);
}

static size_t table_bytes(const struct dev_comm *comm, const struct call *call) {
    return call->table ? 2 * (size_t)comm->size * sizeof *call->table : 0;
}

size_t batch_most_bytes(const struct submission *submission) {
    const struct dev_comm *comm = &submission->ipc->comm;
    size_t zcopy_bytes = sizeof(struct zcopy_desc) + (size_t)comm->size * sizeof(struct part_bases);
    size_t bytes = 2 * (size_t)comm->size * sizeof(struct peer_queue) + sizeof(uint64_t);
    for (size_t i = 0; i < submission->count; i++) {
        const struct call *call = &submission->calls[i];
        size_t args = call->norm ? sizeof(struct norm_work) : zcopy_bytes;
        bytes += call_is_pairwise(call)
                     ? sizeof(struct transfer)
                     : 2 * (sizeof(struct coll_work) + table_bytes(comm, call) + args);
    }
    return bytes;
}

/* The collectives since the last grid barrier, which may all run concurrently. */
struct unordered {
    const struct call *first;
    struct footprint hulls; /* bounds of all their buffers, for a quick test */
};

static bool depends_on(const struct call *call, struct footprint own,
                       const struct unordered *colls) {
    if (!conflict(own, colls->hulls))
        return false;
    if (call - colls->first > DEPENDENCY_WINDOW)
        return true;
    for (const struct call *earlier = colls->first; earlier < call; earlier++)
        if (!call_is_pairwise(earlier) && conflict(own, footprint_of(earlier)))
            return true;
    return false;
}

/* Returns whether the call must wait for those before it. */
static bool add_coll(struct unordered *colls, const struct call *call) {
    struct footprint own = footprint_of(call), *hulls = &colls->hulls;
    bool waits = colls->first && depends_on(call, own, colls);
    if (waits || !colls->first)
        *colls = (struct unordered){call, own};
    else
        *hulls = (struct footprint){hull(hulls->send, own.send), hull(hulls->scalar, own.scalar),
                                    hull(hulls->recv, own.recv)};
    return waits;
}

/* Appends the collective's extent table and its algorithm's arguments to the work buffer at `used`.
   Returns the new end. */
static size_t pack_extras(const struct cuda_ipc *ipc, const struct call *call,
                          struct coll_work *coll, char *work, size_t used) {
    if (call->table) {
        coll->table_at = (uint32_t)used;
        memcpy(work + used, call->table, table_bytes(&ipc->comm, call));
        used += table_bytes(&ipc->comm, call);
    }
    const struct algorithm *algorithm = algorithms[coll->algorithm];
    size_t bytes = algorithm->pack_args ? algorithm->pack_args(ipc, call, coll, work + used) : 0;
    coll->args_at = bytes > 0 ? (uint32_t)used : 0;
    return used + bytes;
}

/* Puts a list of the collectives at `used`, and then their extras. Returns the new end. */
static size_t pack_colls(const struct submission *submission, struct group_plan plan, size_t colls,
                         char *work, size_t used) {
    const struct cuda_ipc *ipc = submission->ipc;
    struct coll_work *coll = (struct coll_work *)(work + used);
    struct unordered unordered = {0};
    used += colls * sizeof *coll;
    for (size_t i = 0, block = 0; i < submission->count; i++) {
        const struct call *call = &submission->calls[i];
        if (call_is_pairwise(call))
            continue;
        bool is_alone = plan.rounds == 0;
        *coll = plan_coll(ipc, call,
                          is_alone ? ipc->comm.channels : group_plan_channels(ipc, plan, call));
        coll->after_earlier = is_alone && add_coll(&unordered, call);
        coll->first_block = (uint8_t)block;
        block = (block + coll->channels) % ipc->comm.channels;
        used = pack_extras(ipc, call, coll++, work, used);
    }
    return used;
}

/* Returns the bytes used. */
static size_t pack_plans(const struct submission *submission, struct launch *launch, char *work) {
    const struct coll_work *alone = (const struct coll_work *)work;
    size_t channels = 0, all = launch->comm.channels;
    for (size_t i = 0; i < submission->count; i++)
        launch->colls += !call_is_pairwise(&submission->calls[i]);
    size_t used = pack_colls(submission, (struct group_plan){0}, launch->colls, work, 0);
    for (size_t i = 0; i < launch->colls; i++)
        channels += alone[i].channels;
    launch->advance = (uint32_t)(channels % all);
    launch->coll_blocks = (uint32_t)min_size(channels, all);
    struct group_plan plan =
        channels > all ? group_plan_of(submission, alone) : (struct group_plan){0};
    if (plan.rounds == 0)
        return used;
    memcpy(work + used, &plan.digest, sizeof plan.digest);
    size_t start = used + sizeof plan.digest,
           end = pack_colls(submission, plan, launch->colls, work, start);
    /* Spilled work is allocated, and a graph that allocates cannot be cloned or nested. */
    if (submission->ipc->device->is_capturing && used <= MAX_WORK_BYTES && end > MAX_WORK_BYTES)
        return used;
    launch->group_plan_at = (uint32_t)start;
    return end;
}

/* The peer queues come at `used`, and then their transfers. Returns the new end. */
static size_t pack_transfers(const struct call *calls, size_t count, struct launch *launch,
                             char *work, size_t used) {
    uint32_t positions[MAX_PEER_QUEUES] = {0}, transfers = 0;
    for (const struct call *call = calls; call < calls + count; call++)
        if (call_is_pairwise(call))
            positions[peer_queue_of(call)]++;
    for (int i = 0; i < 2 * launch->comm.size; i++) {
        struct peer_queue queue = {transfers, positions[i], (uint32_t)i / 2, (uint32_t)i % 2};
        positions[i] = transfers;
        transfers += queue.count;
        if (queue.count > 0)
            memcpy(work + used + launch->peer_queues++ * sizeof queue, &queue, sizeof queue);
    }
    launch->peer_queues_at = (uint32_t)used;
    launch->transfers_at = (uint32_t)(used + launch->peer_queues * sizeof(struct peer_queue));
    for (const struct call *call = calls; call < calls + count; call++) {
        if (!call_is_pairwise(call))
            continue;
        struct transfer transfer = {call->send ? (char *)call->send : call->recv, call->hash,
                                    call->bytes};
        memcpy(work + launch->transfers_at + positions[peer_queue_of(call)]++ * sizeof transfer,
               &transfer, sizeof transfer);
        size_t pieces =
            divide_up(max_size(call->bytes, 1), transfer_piece(&launch->pipe_layout, call->bytes));
        launch->pipes =
            (uint32_t)max_size(launch->pipes, min_size(pieces, launch->pipe_layout.count));
    }
    return launch->transfers_at + transfers * sizeof(struct transfer);
}

/* The number of collective blocks must match the peers', so the pipes get what is left, and always
   at least one. */
static uint32_t count_blocks(const struct cuda_ipc *ipc, const struct launch *launch) {
    size_t channels = launch->comm.channels, cap = ipc->tuning.max_blocks;
    size_t spare =
        min_size(max_size(channels - launch->coll_blocks, channels / 4), cap - launch->coll_blocks);
    return launch->coll_blocks +
           (uint32_t)min_size((size_t)launch->peer_queues * launch->pipes, max_size(spare, 1));
}

/* No other launch runs on any of this launch's queues at the same time, so it may use the doorbell
   of any of them. */
static uint32_t choose_doorbell(const struct launch *launch, const struct call *first) {
    return launch->colls > 0 ? COLLECTIVES_DOORBELL : 1 + (uint32_t)peer_queue_of(first);
}

void batch_pack(const struct submission *submission, struct launch *launch, char *work) {
    const struct cuda_ipc *ipc = submission->ipc;
    *launch = (struct launch){.comm = ipc->comm, .pipe_layout = ipc->pipe_layout};
    size_t used = pack_plans(submission, launch, work);
    if (launch->colls < submission->count)
        used = pack_transfers(submission->calls, submission->count, launch, work, used);
    launch->work_bytes = (uint32_t)used;
    launch->blocks = count_blocks(ipc, launch);
    launch->comm.doorbell = choose_doorbell(launch, submission->calls);
}
