/* cuda_host's route for large calls, which queues the copies and kernels of ring.h.

   If CPUs add the chunks of an allreduce, each byte crosses the link once each way. Where the GPU
   can add them with no more traffic, on two ranks and in a reduce-scatter, it does. */
#include <stdlib.h>

#include "../cuda_ipc.h"
#include "adder.h"
#include "device/cuda/launch.h"
#include "device/local.h"

extern const unsigned char cuda_host_fatbin[];

#define RING_BYTES (24 * MIB)
/* On the GPU, for the chunks that it adds. */
#define SCRATCH_BYTES (8 * MIB)
/* Up to this share of a rank, a kernel is faster. */
#define DEFAULT_LIMIT (10 * MIB)
/* Starting a copy takes as long as moving this much. */
#define COPY_COST (400 * KIB)

enum {
    /* Uploads are queued this many chunks before their downloads. */
    LEAD = 2,
    /* An upload then waits only for what earlier steps of queue_chunks have posted. */
    LEAST_SLOTS = LEAD + 3,
    MOST_SLOTS = 6,
    /* A stream holds about a thousand operations before it blocks its caller. */
    MOST_OPERATIONS = 900,
    PIECE_ALIGNMENT = 256,
    REDUCE_BLOCKS = 128,
};

struct copy_engines {
    const struct cuda_ipc *ipc;
    struct pinned rings;
    struct adder adder;
    struct local *local;
    CUfunction begin, pace, end;
};

struct plan {
    const struct copy_engines *engines;
    struct flow flow;
    const struct extent *table;
    size_t piece; /* of each extent, in a chunk */
    bool cpus_add, gpu_adds;
    int uploads, downloads; /* that this rank makes for a chunk */
    struct ring_args args;
};

static void plan_own_part(struct plan *plan, const struct dev_comm *comm) {
    const struct flow *flow = &plan->flow;
    int receivers = range_count_without(flow->receivers, comm->rank, comm->size);
    int senders = range_count_without(flow->senders, comm->rank, comm->size);
    if (range_holds(flow->senders, comm->rank, comm->size))
        plan->uploads = flow->same_to_all ? plan->cpus_add || receivers > 0 : receivers;
    if (range_holds(flow->receivers, comm->rank, comm->size))
        plan->downloads = plan->cpus_add ? 1 : senders;
}

/* Each chunk costs the start of its `copies`, and the pipeline takes `fill` pieces to fill. */
static size_t best_piece(size_t bytes, size_t copies, size_t fill) {
    size_t chunks = 1;
    while (chunks * chunks * copies * COPY_COST < fill * bytes)
        chunks++;
    return divide_up(bytes, chunks);
}

/* False leaves the call to the kernels. All ranks decide alike. */
static bool plan_call(const struct copy_engines *engines, const struct call *call,
                      struct plan *plan) {
    const struct cuda_ipc *ipc = engines->ipc;
    const struct dev_comm *comm = &ipc->comm;
    const size_t ranks = (size_t)comm->size;
    if (call->bytes <= setting_or(ipc->settings->copy_engine_limit, DEFAULT_LIMIT) ||
        call_is_pairwise(call) || call->norm)
        return false;
    const struct flow flow = call_lower(call, comm->size);
    if (flow.own_lengths || flow_has_scalars(&flow))
        return false;
    const bool cpus_add = flow.reduces && flow.same_to_all && ranks > 2;
    const bool gpu_adds = flow.reduces && !cpus_add;
    /* The most that any rank makes for a chunk. */
    const size_t uploads = flow.same_to_all ? 1 : ranks - 1;
    const size_t downloads = cpus_add || flow.senders.count == 1 ? 1 : ranks - 1;

    const size_t most_chunks = MOST_OPERATIONS / (uploads + downloads + gpu_adds + 2);
    const size_t room =
        min_size(RING_BYTES / LEAST_SLOTS / uploads, gpu_adds ? SCRATCH_BYTES / ranks : SIZE_MAX);
    const size_t best = best_piece(call->bytes, max_size(uploads, downloads),
                                   min_size(uploads, downloads) + cpus_add);
    const size_t wanted = max_size(setting_or(ipc->settings->chunk_size, best * uploads) / uploads,
                                   divide_up(call->bytes, most_chunks));
    const size_t piece =
        min_size(round_up(wanted, PIECE_ALIGNMENT), round_down(room, PIECE_ALIGNMENT));
    const size_t chunks = divide_up(call->bytes, piece);
    /* With many ranks, a slot may be too small for pieces that are worth a copy each. */
    if (chunks > most_chunks ||
        (room < 2 * COPY_COST && ipc->settings->copy_engine_limit == SETTING_AUTO))
        return false;

    *plan = (struct plan){engines, flow, call->table, piece, cpus_add, .gpu_adds = gpu_adds};
    plan_own_part(plan, comm);
    plan->args = (struct ring_args){
        .abort_page = comm->abort_page,
        .faults = comm->faults,
        .timeout_ns = (uint64_t)(ipc->settings->timeout_ms * MILLISECOND),
        .rank = comm->rank,
        .size = comm->size,
        .rings = engines->rings.on_gpu,
        .stride = engines->rings.stride,
        .state = (struct ring_state *)(ipc->header + 1),
        .hash = call->hash,
        .call = {.added_bytes = cpus_add ? call->bytes : 0,
                 .chunks = (uint32_t)chunks,
                 .slot_bytes = (uint32_t)(piece * uploads),
                 .slots = (uint32_t)min_size(RING_BYTES / (piece * uploads), MOST_SLOTS),
                 .type = (uint16_t)flow.type,
                 .op = (uint16_t)flow.op},
        .uploads = plan->uploads > 0,
        .downloads = plan->downloads > 0};
    return true;
}

static tutti_status launch(const struct plan *plan, CUfunction kernel, CUstream stream) {
    const struct launch_options options = {.blocks = 1, .threads = (unsigned)plan->args.size};
    return cuda_launch(plan->engines->ipc->device, kernel, options, &plan->args, stream);
}

static tutti_status pace(struct plan *plan, enum stage posted, size_t chunks, enum stage awaited,
                         size_t awaited_chunks, CUstream stream) {
    plan->args.posted = (struct ring_progress){posted, (uint32_t)chunks};
    plan->args.awaited = (struct ring_progress){awaited, (uint32_t)awaited_chunks};
    return launch(plan, plan->engines->pace, stream);
}

static tutti_status copy(void *to, const void *from, size_t bytes, CUstream stream) {
    return bytes > 0 ? CU(MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream)
                     : TUTTI_OK;
}

/* Where a piece from `sender` to `receiver` waits in host memory. */
static char *piece_address(const struct plan *plan, int sender, int receiver, size_t chunk) {
    const struct flow *flow = &plan->flow;
    int index = flow->same_to_all
                    ? 0
                    : range_index_without(flow->receivers, receiver, sender, plan->args.size);
    return ring_slot(&plan->engines->rings, &plan->args.call, sender, chunk) +
           (size_t)index * plan->piece;
}

static struct extent outgoing(const struct plan *plan, int receiver) {
    return flow_outgoing(&plan->flow, plan->table, receiver, plan->args.size);
}

static struct extent incoming(const struct plan *plan, int sender) {
    return flow_incoming(&plan->flow, plan->table, sender, plan->args.rank, plan->args.size);
}

static struct extent piece_of(const struct plan *plan, struct extent extent, size_t chunk) {
    return extent_part(extent, chunk * plan->piece, plan->piece);
}

/* Then it waits until the next chunk's slot is free. */
static tutti_status upload(struct plan *plan, size_t chunk, CUstream stream) {
    tutti_status status;
    const int rank = plan->args.rank;
    const struct ring_call *call = &plan->args.call;
    for (int i = 0; i < plan->uploads; i++) {
        int receiver = plan->cpus_add
                           ? plan->flow.receivers.first
                           : range_rank_without(plan->flow.receivers, i, rank, plan->args.size);
        struct extent source = piece_of(plan, outgoing(plan, receiver), chunk);
        TRY(copy(piece_address(plan, rank, receiver, chunk), plan->flow.send + source.offset,
                 source.bytes, stream));
    }
    const size_t next = chunk + 1;
    const bool reuses_slot = next >= call->slots && next < call->chunks;
    TRY(pace(plan, UPLOADED, next, reuses_slot ? DOWNLOADED : UPLOADED,
             reuses_slot ? next - call->slots + 1 : 0, stream));
done:
    return status;
}

static tutti_status add_on_gpu(const struct plan *plan, size_t chunk, CUstream stream) {
    struct local *local = plan->engines->local;
    const int rank = plan->args.rank;
    const struct extent target = piece_of(plan, incoming(plan, rank), chunk);
    const struct reduce_args args = {
        .out = plan->flow.recv + target.offset,
        .inputs = local->scratch,
        .own_input = plan->flow.send + piece_of(plan, outgoing(plan, rank), chunk).offset,
        .stride = plan->piece,
        .bytes = target.bytes,
        .count = plan->args.size,
        .own = rank,
        .divisor = plan->args.size,
        .type = plan->flow.type,
        .op = plan->flow.op};
    return target.bytes > 0 ? local->ops->reduce(local, &args, stream) : TUTTI_OK;
}

/* It waits for this rank's upload too, which in place reads what the download overwrites. */
static tutti_status download(struct plan *plan, size_t chunk, CUstream stream) {
    tutti_status status;
    const int rank = plan->args.rank, ranks = plan->args.size;
    TRY(pace(plan, DOWNLOADED, chunk, plan->cpus_add ? ADDED : UPLOADED, chunk + 1, stream));
    for (int i = 0; i < plan->downloads; i++) {
        int sender = plan->cpus_add ? ring_sum_holder(chunk, ranks)
                                    : range_rank_without(plan->flow.senders, i, rank, ranks);
        struct extent target =
            piece_of(plan, incoming(plan, plan->gpu_adds ? rank : sender), chunk);
        TRY(copy(plan->gpu_adds ? plan->engines->local->scratch + (size_t)sender * plan->piece
                                : plan->flow.recv + target.offset,
                 piece_address(plan, sender, rank, chunk), target.bytes, stream));
    }
    if (plan->gpu_adds)
        TRY(add_on_gpu(plan, chunk, stream));
done:
    return status;
}

static tutti_status copy_own_share(const struct plan *plan, CUstream stream) {
    const struct flow *flow = &plan->flow;
    const int rank = plan->args.rank, ranks = plan->args.size;
    if (flow->reduces || !range_holds(flow->senders, rank, ranks) ||
        !range_holds(flow->receivers, rank, ranks))
        return TUTTI_OK;
    const struct extent source = outgoing(plan, rank);
    char *target = flow->recv + incoming(plan, rank).offset;
    return copy(target, flow->send + source.offset,
                target == flow->send + source.offset ? 0 : source.bytes, stream);
}

/* The operations also finish if they run one by one in this order, as they may on streams that
   share a hardware queue. A graph could choose another order, unless it has edges for this one. */
static tutti_status queue_chunks(struct plan *plan, CUstream up, CUstream down) {
    tutti_status status = TUTTI_OK;
    struct device *device = plan->engines->ipc->device;
    const size_t chunks = plan->args.call.chunks;
    for (size_t step = 0; step < chunks + LEAD; step++) {
        if (device->is_capturing && step >= LEAD) {
            TRY(cuda_stream_join(device, down, up));
            TRY(cuda_stream_join(device, up, down));
        }
        if (step >= LEAD && plan->downloads > 0)
            TRY(download(plan, step - LEAD, down));
        if (step < chunks && plan->uploads > 0)
            TRY(upload(plan, step, up));
    }
done:
    return status;
}

static tutti_status queue_beside(struct copy_engines *engines, struct plan *plan, CUstream up,
                                 CUstream down) {
    tutti_status status;
    struct device *device = engines->ipc->device;
    TRY(launch(plan, engines->begin, down));
    TRY(cuda_stream_join(device, up, down));
    if (plan->cpus_add && device->is_capturing)
        TRY(CU(LaunchHostFunc, down, adder_expect_call, &engines->adder));
    else if (plan->cpus_add)
        adder_expect_call(&engines->adder);
    TRY(copy_own_share(plan, down));
    status = queue_chunks(plan, up, down);
    const tutti_status joined = cuda_stream_join(device, down, up);
    TRY(status == TUTTI_OK ? joined : status);
    TRY(launch(plan, engines->end, down));
done:
    return status;
}

/* The streams are joined after a failure too, or the copies that were queued would write to memory
   that the caller has got back. */
static tutti_status queue_call(struct copy_engines *engines, struct plan *plan, CUstream stream) {
    tutti_status status;
    struct device *device = engines->ipc->device;
    struct local *local = engines->local;
    tutti_stream up, down;
    TRY(local->ops->side_stream(local, SIDE_UPLOADS, stream, &up));
    TRY(local->ops->side_stream(local, SIDE_DOWNLOADS, stream, &down));
    TRY(cuda_stream_join(device, down, stream));
    const tutti_status queued = queue_beside(engines, plan, up, down);
    TRY(cuda_stream_join(device, stream, down));
    status = queued;
done:
    return status;
}

static tutti_status engines_submit(void *state, const struct call *calls, size_t count,
                                   tutti_stream stream) {
    struct plan plan;
    for (const struct call *call = calls; call < calls + count; call++)
        /* Part of the call may be queued, so an error is fatal. */
        if (!plan_call(state, call, &plan) || queue_call(state, &plan, stream) != TUTTI_OK)
            return TUTTI_ERR_BACKEND;
    return TUTTI_OK;
}

/* It takes every call that it can. */
static struct estimate engines_cost(const void *state, const struct call *call) {
    struct plan plan;
    if (!plan_call(state, call, &plan))
        return ESTIMATE_DECLINED;
    return (struct estimate){0, plan.cpus_add ? "copy engines, and CPUs add" : "copy engines"};
}

static tutti_status open_own_part(struct copy_engines *engines) {
    tutti_status status;
    const struct cuda_ipc *ipc = engines->ipc;
    const size_t blocks = min_size(setting_or(ipc->settings->max_blocks, SIZE_MAX), REDUCE_BLOCKS);
    const struct local_needs needs = {.scratch_bytes = SCRATCH_BYTES,
                                      .max_blocks = (unsigned)blocks};
    CUmodule module;
    /* One rank's waiting kernels would keep another's from running. */
    if (ipc->colocated || ipc->tuning.is_time_sliced || ipc->comm.size == 1)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "the ranks cannot run side by side");
    TRY(gpu_module(cuda_device_of(ipc->device)->gpu, cuda_host_fatbin, &module));
    TRY(cuda_load_kernel(module, "ring_begin", &engines->begin));
    TRY(cuda_load_kernel(module, "ring_pace", &engines->pace));
    TRY(cuda_load_kernel(module, "ring_end", &engines->end));
    TRY(device_local_open(ipc->device, &needs, &engines->local));
done:
    return status;
}

static tutti_status engines_open(const struct services *services, void **state) {
    tutti_status status;
    const reduce_level most = (reduce_level)setting_or(services->settings->simd, REDUCE_AVX512);
    struct copy_engines *engines = *state = malloc(sizeof *engines);
    if (!engines)
        return oob_abort(services->oob, error_from_errno("allocate the cuda_host transport"));
    *engines =
        (struct copy_engines){.ipc = services->owner,
                              .adder = {&engines->rings, services->abort_page, services->rank,
                                        services->size, .level = reduce_level_up_to(most)}};
    TRY(oob_node_vote(services->oob, open_own_part(engines)));
    TRY(pinned_open(&engines->rings, services->oob, services->device,
                    RING_HEADER_BYTES + RING_BYTES));
    if (services->size > 2)
        TRY(oob_node_vote(services->oob, adder_open(&engines->adder)));
done:
    return status;
}

static void engines_close(void *state) {
    struct copy_engines *engines = state;
    adder_close(&engines->adder);
    pinned_close(&engines->rings, engines->ipc->device);
    if (engines->local)
        engines->local->ops->close(engines->local);
    free(engines);
}

static size_t engines_scratch_bytes(const void *state) {
    const struct copy_engines *engines = state;
    return engines->local->scratch_bytes;
}

static size_t engines_pinned_bytes(const void *state) {
    const struct copy_engines *engines = state;
    return engines->rings.stride;
}

const struct transport copy_engines_transport = {
    .name = "cuda_host",
    .serves_gpus = true,
    .declines = true,
    .fills_streams = true,
    .open = engines_open,
    .close = engines_close,
    .scratch_bytes = engines_scratch_bytes,
    .pinned_bytes = engines_pinned_bytes,
    .cost = engines_cost,
    .submit = engines_submit,
};
