/* Packs calls into the work of one launch. However many they are, they must share a launch: a
   second one would wait for the first, which may be waiting for a peer that needs the second. */
#include <string.h>

#include "base/numbers.h"
#include "cuda_ipc.h"

enum {
    MOST_CHANNELS = 2 * TUTTI_MAX_NODE_RANKS,
    /* A job is compared with at most this many earlier calls; past that it waits for them all. */
    DEPENDENCY_WINDOW = 512,
};

static int channel_of(const struct call *call) {
    return 2 * call->signature.root + (call->signature.kind == SEND);
}

static size_t table_bytes(const struct ipc_link *link, const struct call *call) {
    return call->table ? 2 * (size_t)link->size * sizeof *call->table : 0;
}

static bool make_offer(const struct ipc_link *link, const struct call *call, const struct job *job,
                       struct zcopy_desc *offer) {
    return !job->one_shot && !job_is_staged_one_shot(job) &&
           call_zcopy_desc(call, &job->flow, link->rank, link->size, offer);
}

static size_t offer_bytes(const struct cuda_ipc *ipc, const struct call *call) {
    struct zcopy_desc offer;
    if (!call->send_region && !call->recv_region)
        return 0;
    struct job job = plan_job(ipc, call);
    return make_offer(&ipc->link, call, &job, &offer)
               ? sizeof offer + (size_t)ipc->link.size * sizeof(struct part_bases)
               : 0;
}

size_t batch_bytes(const struct submission *submission) {
    const struct cuda_ipc *ipc = submission->ipc;
    const struct call *calls = submission->calls;
    size_t bytes = 0;
    uint64_t channels[2] = {0};
    for (const struct call *call = calls; call < calls + submission->count; call++) {
        if (call_is_pairwise(call))
            channels[call->signature.kind == SEND] |= UINT64_C(1) << call->signature.root;
        bytes += call_is_pairwise(call)
                     ? sizeof(struct transfer)
                     : sizeof(struct job) + table_bytes(&ipc->link, call) + offer_bytes(ipc, call);
    }
    for (int sends = 0; sends < 2; sends++)
        for (uint64_t rest = channels[sends]; rest; rest &= rest - 1)
            bytes += sizeof(struct channel);
    return bytes;
}

struct span {
    uintptr_t start, end;
};

struct footprint {
    struct span send, scalar, recv;
};

static struct span span_of(const void *start, size_t bytes) {
    return start ? (struct span){(uintptr_t)start, (uintptr_t)start + bytes}
                 : (struct span){UINTPTR_MAX, 0};
}

static struct footprint footprint_of(const struct call *call) {
    return (struct footprint){span_of(call->send, call->send_bytes),
                              span_of(call->scalar.address, tutti_type_size(call->signature.type)),
                              span_of(call->recv, call->recv_bytes)};
}

static struct span hull(struct span a, struct span b) {
    return (struct span){min_size(a.start, b.start), max_size(a.end, b.end)};
}

static bool overlap(struct span a, struct span b) {
    return a.start < b.end && b.start < a.end;
}

static bool conflict(struct footprint a, struct footprint b) {
    return overlap(a.recv, b.recv) || overlap(a.recv, b.send) || overlap(a.recv, b.scalar) ||
           overlap(b.recv, a.send) || overlap(b.recv, a.scalar);
}

/* The jobs since the last one that had to wait, which may all run at once. */
struct unordered {
    const struct call *first;
    struct footprint hulls; /* calls that walk through their buffers need no more than this */
};

static bool depends_on(const struct call *call, struct footprint own,
                       const struct unordered *jobs) {
    if (!conflict(own, jobs->hulls))
        return false;
    if (call - jobs->first > DEPENDENCY_WINDOW)
        return true;
    for (const struct call *earlier = jobs->first; earlier < call; earlier++)
        if (!call_is_pairwise(earlier) && conflict(own, footprint_of(earlier)))
            return true;
    return false;
}

/* Gives whether the call must wait for those before it. */
static bool add_job(struct unordered *jobs, const struct call *call) {
    struct footprint own = footprint_of(call), *hulls = &jobs->hulls;
    bool waits = jobs->first && depends_on(call, own, jobs);
    if (waits || !jobs->first)
        *jobs = (struct unordered){call, own};
    else
        *hulls = (struct footprint){hull(hulls->send, own.send), hull(hulls->scalar, own.scalar),
                                    hull(hulls->recv, own.recv)};
    return waits;
}

/* Adds the job's table and offer to the work at `used`, and gives the new end. */
static size_t pack_extras(const struct ipc_link *link, const struct call *call, struct job *job,
                          char *work, size_t used) {
    struct zcopy_desc offer;
    if (call->table) {
        job->table_at = (uint32_t)used;
        memcpy(work + used, call->table, table_bytes(link, call));
        used += table_bytes(link, call);
    }
    if (!make_offer(link, call, job, &offer))
        return used;
    job->offer_at = (uint32_t)used;
    memcpy(work + used, &offer, sizeof offer);
    used += sizeof offer;
    for (int rank = 0; rank < link->size; rank++, used += sizeof(struct part_bases)) {
        struct part_bases bases = call_bases(call, rank);
        memcpy(work + used, &bases, sizeof bases);
    }
    return used;
}

/* The jobs come first, and then their extras. Gives the bytes used. */
static size_t pack_jobs(const struct cuda_ipc *ipc, const struct call *calls, size_t count,
                        struct launch *launch, char *work) {
    struct unordered unordered = {0};
    size_t used = 0;
    for (const struct call *call = calls; call < calls + count; call++)
        used += call_is_pairwise(call) ? 0 : sizeof(struct job);
    for (const struct call *call = calls; call < calls + count; call++) {
        if (call_is_pairwise(call))
            continue;
        struct job job = plan_job(ipc, call);
        job.after_earlier = add_job(&unordered, call);
        used = pack_extras(&ipc->link, call, &job, work, used);
        size_t reach = min_size((size_t)launch->jobs + job.lanes, ipc->link.lanes);
        launch->job_blocks = (uint32_t)max_size(launch->job_blocks, reach);
        memcpy(work + launch->jobs++ * sizeof job, &job, sizeof job);
    }
    return used;
}

/* The channels come at `used`, and then their transfers. Gives the new end. */
static size_t pack_transfers(const struct call *calls, size_t count, struct launch *launch,
                             char *work, size_t used) {
    uint32_t places[MOST_CHANNELS] = {0}, transfers = 0;
    for (const struct call *call = calls; call < calls + count; call++)
        if (call_is_pairwise(call))
            places[channel_of(call)]++;
    for (int i = 0; i < 2 * launch->link.size; i++) {
        struct channel channel = {transfers, places[i], (uint32_t)i / 2, (uint32_t)i % 2};
        places[i] = transfers;
        transfers += channel.count;
        if (channel.count > 0)
            memcpy(work + used + launch->channels++ * sizeof channel, &channel, sizeof channel);
    }
    launch->channels_at = (uint32_t)used;
    launch->transfers_at = (uint32_t)(used + launch->channels * sizeof(struct channel));
    for (const struct call *call = calls; call < calls + count; call++) {
        if (!call_is_pairwise(call))
            continue;
        struct transfer transfer = {call->send ? (char *)call->send : call->recv, call->hash,
                                    call->bytes};
        memcpy(work + launch->transfers_at + places[channel_of(call)]++ * sizeof transfer,
               &transfer, sizeof transfer);
        size_t pieces =
            divide_up(max_size(call->bytes, 1), transfer_piece(&launch->link, call->bytes));
        launch->pipes = (uint32_t)max_size(launch->pipes, min_size(pieces, launch->link.pipes));
    }
    return launch->transfers_at + transfers * sizeof(struct transfer);
}

/* The peers fix the jobs' blocks, so the pipes get the rest: at least one, whatever the cap. */
static uint32_t count_blocks(const struct cuda_ipc *ipc, const struct launch *launch) {
    size_t lanes = launch->link.lanes, cap = ipc->tuning.max_blocks;
    size_t spare =
        min_size(max_size(lanes - launch->job_blocks, lanes / 4), cap - launch->job_blocks);
    return launch->job_blocks +
           (uint32_t)min_size((size_t)launch->channels * launch->pipes, max_size(spare, 1));
}

/* A launch has all of its queues to itself, so it may use the bell of any. */
static uint32_t choose_bell(const struct launch *launch, const struct call *first) {
    return launch->jobs > 0 ? COLLECTIVES_BELL : 1 + (uint32_t)channel_of(first);
}

void batch_pack(const struct submission *submission, struct launch *launch, char *work) {
    const struct cuda_ipc *ipc = submission->ipc;
    *launch = (struct launch){.link = ipc->link};
    size_t used = pack_jobs(ipc, submission->calls, submission->count, launch, work);
    if (launch->jobs < submission->count)
        used = pack_transfers(submission->calls, submission->count, launch, work, used);
    launch->work_bytes = (uint32_t)used;
    launch->blocks = count_blocks(ipc, launch);
    launch->link.bell = choose_bell(launch, submission->calls);
}
