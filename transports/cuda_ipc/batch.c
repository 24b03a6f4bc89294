/* Packs calls into launches. */
#include <string.h>

#include "base/numbers.h"
#include "cuda_ipc.h"

enum {
    MOST_CHANNELS = 2 * TUTTI_MAX_NODE_RANKS,
    /* A group with more transfers than this is split. Each launch then takes the same number from
       every channel, on every rank, so the launches of a ring or an all-pairs exchange match up. */
    MOST_TRANSFERS = 1024,
};

_Static_assert(MOST_TRANSFERS * sizeof(struct transfer) +
                       MOST_CHANNELS * (sizeof(struct channel) + sizeof(struct extent)) +
                       sizeof(struct job) <=
                   MOST_WORK_BYTES,
               "every launch has room for a job");
_Static_assert(offsetof(struct lone_launch, job) == offsetof(struct largest_launch, work),
               "one buffer serves all sizes of launch");

struct batch {
    struct cuda_ipc *ipc;
    const struct call *calls, *end;
    const struct call *next_job;           /* the first collective that no launch has yet */
    size_t first_transfer, transfers_each; /* of each channel, in this launch */
    size_t used;                           /* bytes of the launch's work */
};

static int channel_of(const struct call *call) {
    return 2 * call->signature.root + (call->signature.kind == SEND);
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static bool touches_result_of(const struct call *call, const struct call *writer) {
    return overlap(call->send, call->send_bytes, writer->recv, writer->recv_bytes) ||
           overlap(call->recv, call->recv_bytes, writer->recv, writer->recv_bytes) ||
           (call->scalar.address &&
            overlap(call->scalar.address, tutti_type_size(call->signature.type), writer->recv,
                    writer->recv_bytes));
}

static bool depends_on_any(const struct call *call, const struct call *first) {
    for (const struct call *earlier = first; earlier < call; earlier++)
        if (!call_is_pairwise(earlier) &&
            (touches_result_of(call, earlier) || touches_result_of(earlier, call)))
            return true;
    return false;
}

/* Takes as many collectives as fit in `room`. Their tables follow them. */
static void pack_jobs(struct batch *batch, size_t room) {
    struct largest_launch *args = &batch->ipc->args;
    size_t table_bytes = 2 * (size_t)args->launch.link.size * sizeof(struct extent), jobs = 0;
    const struct call *stop = batch->next_job, *unordered_from = batch->next_job;
    for (; stop < batch->end; stop++) {
        if (call_is_pairwise(stop))
            continue;
        size_t bytes = sizeof(struct job) + (stop->table ? table_bytes : 0);
        if (bytes > room)
            break;
        room -= bytes;
        jobs++;
    }
    batch->used = jobs * sizeof(struct job);
    for (const struct call *call = batch->next_job; call < stop; call++) {
        if (call_is_pairwise(call))
            continue;
        struct job job = plan_job(batch->ipc, call);
        if ((job.after_earlier = depends_on_any(call, unordered_from)))
            unordered_from = call;
        if (call->table) {
            job.table_at = (uint16_t)batch->used;
            memcpy(args->work + batch->used, call->table, table_bytes);
            batch->used += table_bytes;
        }
        size_t reach = min_size(args->launch.jobs + job.lanes, args->launch.link.lanes);
        args->launch.job_blocks = (uint16_t)max_size(args->launch.job_blocks, reach);
        memcpy(args->work + args->launch.jobs++ * sizeof job, &job, sizeof job);
    }
    batch->next_job = stop;
}

static size_t share_of_launch(const struct batch *batch, size_t channel_length) {
    return extent_part((struct extent){0, channel_length}, batch->first_transfer,
                       batch->transfers_each)
        .bytes;
}

static void pack_transfers(struct batch *batch, const size_t *lengths) {
    struct largest_launch *args = &batch->ipc->args;
    struct launch *launch = &args->launch;
    int channels = 2 * launch->link.size;
    size_t first[MOST_CHANNELS], seen[MOST_CHANNELS], transfers = 0;
    launch->channels_at = (uint16_t)batch->used;
    for (int i = 0; i < channels; i++) {
        struct channel channel = {(uint16_t)transfers, (uint16_t)share_of_launch(batch, lengths[i]),
                                  (uint16_t)(i / 2), (uint16_t)(i % 2)};
        first[i] = transfers;
        seen[i] = 0;
        transfers += channel.count;
        if (channel.count > 0)
            memcpy(args->work + batch->used + launch->channels++ * sizeof channel, &channel,
                   sizeof channel);
    }
    launch->transfers_at = (uint16_t)(batch->used + launch->channels * sizeof(struct channel));
    batch->used = launch->transfers_at + transfers * sizeof(struct transfer);
    for (const struct call *call = batch->calls; call < batch->end; call++) {
        if (!call_is_pairwise(call))
            continue;
        size_t place = seen[channel_of(call)]++ - batch->first_transfer;
        if (place >= batch->transfers_each)
            continue;
        struct transfer transfer = {call->send ? (char *)call->send : call->recv, call->hash,
                                    call->bytes};
        memcpy(args->work + launch->transfers_at +
                   (first[channel_of(call)] + place) * sizeof transfer,
               &transfer, sizeof transfer);
        size_t pieces =
            divide_up(max_size(call->bytes, 1), transfer_piece(&launch->link, call->bytes));
        launch->pipes = (uint16_t)max_size(launch->pipes, min_size(pieces, launch->link.pipes));
    }
}

/* The peers fix the jobs' blocks, so the pipes get the rest: at least one, whatever the cap. */
static size_t count_pipe_blocks(const struct cuda_ipc *ipc, const struct launch *launch) {
    size_t lanes = launch->link.lanes, cap = ipc->tuning.most_blocks;
    size_t spare =
        min_size(max_size(lanes - launch->job_blocks, lanes / 4), cap - launch->job_blocks);
    return min_size((size_t)launch->channels * launch->pipes, max_size(spare, 1));
}

/* NULL if none is large enough. */
static CUfunction smallest_for(const struct sized_kernel *kernel, size_t work_bytes) {
    while (kernel->function && kernel->work_bytes < work_bytes)
        kernel++;
    return kernel->function;
}

static CUfunction choose_kernel(const struct batch *batch) {
    const struct kernels *kernels = &batch->ipc->kernels;
    const struct largest_launch *args = &batch->ipc->args;
    CUfunction pipes = args->launch.jobs == 0 ? smallest_for(kernels->pipes, batch->used) : NULL;
    if (pipes)
        return pipes;
    if (args->launch.jobs != 1 || args->launch.channels > 0 || batch->used > TABLE_JOB_WORK_BYTES)
        return smallest_for(kernels->batch, batch->used);
    struct job job;
    memcpy(&job, args->work, sizeof job);
    if (job.table_at)
        return kernels->job;
    if (!job.flow.reduces)
        return kernels->move[job.one_shot];
    CUfunction sum = kernels->sum[job.flow.type][job.one_shot];
    return sum && (job.flow.op == TUTTI_SUM || job.flow.op == TUTTI_AVG) ? sum : kernels->job;
}

static tutti_status launch_next(struct batch *batch, const size_t *lengths, CUstream stream) {
    struct cuda_ipc *ipc = batch->ipc;
    struct launch *launch = &ipc->args.launch;
    size_t transfer_bytes = 0;
    *launch = (struct launch){.link = ipc->link};
    for (int i = 0; i < 2 * ipc->link.size; i++) {
        size_t transfers = share_of_launch(batch, lengths[i]);
        transfer_bytes +=
            transfers > 0 ? sizeof(struct channel) + transfers * sizeof(struct transfer) : 0;
    }
    pack_jobs(batch, MOST_WORK_BYTES - transfer_bytes);
    if (transfer_bytes > 0)
        pack_transfers(batch, lengths);
    return kernel_launch(choose_kernel(batch),
                         (unsigned)(launch->job_blocks + count_pipe_blocks(ipc, launch)),
                         &ipc->args, stream);
}

tutti_status batch_submit(struct cuda_ipc *ipc, const struct call *calls, size_t count,
                          CUstream stream) {
    struct batch batch = {ipc, calls, calls + count, .next_job = calls};
    size_t lengths[MOST_CHANNELS], transfers = 0, longest = 0,
                                   channels = 2 * (size_t)ipc->link.size;
    memset(lengths, 0, channels * sizeof lengths[0]);
    for (const struct call *call = calls; call < batch.end; call++)
        if (call_is_pairwise(call)) {
            longest = max_size(longest, ++lengths[channel_of(call)]);
            transfers++;
        }
    batch.transfers_each = MOST_TRANSFERS / (transfers <= MOST_TRANSFERS ? 1 : channels);
    tutti_status status = launch_next(&batch, lengths, stream);
    while (status == TUTTI_OK &&
           ((batch.first_transfer += batch.transfers_each) < longest || batch.next_job < batch.end))
        /* Part of the group is queued, so a failure can no longer be a mere refusal. */
        status = launch_next(&batch, lengths, stream) == TUTTI_OK ? TUTTI_OK : TUTTI_ERR_BACKEND;
    return status;
}
