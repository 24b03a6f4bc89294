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

size_t batch_bytes(const struct ipc_link *link, const struct call *calls, size_t count) {
    size_t bytes = 0;
    uint64_t channels[2] = {0};
    for (const struct call *call = calls; call < calls + count; call++) {
        if (call_is_pairwise(call))
            channels[call->signature.kind == SEND] |= UINT64_C(1) << call->signature.root;
        bytes += call_is_pairwise(call) ? sizeof(struct transfer)
                                        : sizeof(struct job) + table_bytes(link, call);
    }
    for (int sends = 0; sends < 2; sends++)
        for (uint64_t rest = channels[sends]; rest; rest &= rest - 1)
            bytes += sizeof(struct channel);
    return bytes;
}

static bool writes_into(const struct call *writer, const void *start, size_t bytes) {
    return (uintptr_t)start < (uintptr_t)writer->recv + writer->recv_bytes &&
           (uintptr_t)writer->recv < (uintptr_t)start + bytes;
}

static bool touches_result_of(const struct call *call, const struct call *writer) {
    return writes_into(writer, call->send, call->send_bytes) ||
           writes_into(writer, call->recv, call->recv_bytes) ||
           (call->scalar.address &&
            writes_into(writer, call->scalar.address, tutti_type_size(call->signature.type)));
}

static bool depends_on_any(const struct call *call, const struct call *first) {
    if (call - first > DEPENDENCY_WINDOW)
        return true;
    for (const struct call *earlier = first; earlier < call; earlier++)
        if (!call_is_pairwise(earlier) &&
            (touches_result_of(call, earlier) || touches_result_of(earlier, call)))
            return true;
    return false;
}

/* The jobs come first, and then their tables. Gives the bytes used. */
static size_t pack_jobs(const struct cuda_ipc *ipc, const struct call *calls, size_t count,
                        struct launch *launch, char *work) {
    const struct call *unordered_from = NULL;
    size_t used = 0;
    for (const struct call *call = calls; call < calls + count; call++)
        used += call_is_pairwise(call) ? 0 : sizeof(struct job);
    for (const struct call *call = calls; call < calls + count; call++) {
        if (call_is_pairwise(call))
            continue;
        struct job job = plan_job(ipc, call);
        job.after_earlier = unordered_from && depends_on_any(call, unordered_from);
        if (job.after_earlier || !unordered_from)
            unordered_from = call;
        if (call->table) {
            job.table_at = (uint32_t)used;
            memcpy(work + used, call->table, table_bytes(&ipc->link, call));
            used += table_bytes(&ipc->link, call);
        }
        size_t reach = min_size((size_t)launch->jobs + job.lanes, ipc->link.lanes);
        launch->job_blocks = (uint32_t)max_size(launch->job_blocks, reach);
        memcpy(work + launch->jobs++ * sizeof job, &job, sizeof job);
    }
    return used;
}

/* The channels come at `used`, and then their transfers. */
static void pack_transfers(const struct call *calls, size_t count, struct launch *launch,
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
}

void batch_pack(const struct cuda_ipc *ipc, const struct call *calls, size_t count,
                struct launch *launch, char *work) {
    *launch = (struct launch){.link = ipc->link};
    size_t used = pack_jobs(ipc, calls, count, launch, work);
    if (launch->jobs < count)
        pack_transfers(calls, count, launch, work, used);
}
