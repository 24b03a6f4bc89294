/* Which calls the switch takes, what they cost, and the kernel's arguments for each. */
#include "base/clock.h"
#include "base/numbers.h"
#include "multicast.h"

/* From published figures, and not measured: NCCL's peak allreduce loads a link about 16% less
   through the switch than without it, and a call takes one step more than one of cuda_ipc. */
#define CALL_US 12.0
#define LINK_BYTES_PER_US 210e3

enum { MOST_CHANNELS = 32, STAGING_BYTES = 256 * KIB, MIN_PIECE = BLOCK_THREADS * PACK_BYTES };

const struct reduction_info reductions[REDUCTION_COUNT] = {
#define REDUCTION_ROW(type, op) {TUTTI_##type, TUTTI_##op},
    SWITCH_REDUCTIONS(REDUCTION_ROW)};

size_t coll_plan_scratch(struct multicast *multicast, size_t room) {
    const struct settings *settings = multicast->settings;
    struct dev_comm *comm = &multicast->comm;
    size_t channels =
        min_size(min_size(MOST_CHANNELS, room), setting_or(settings->max_blocks, SIZE_MAX));
    size_t staging = setting_or(settings->chunk_size, STAGING_BYTES * channels) / channels;
    comm->channels = (uint32_t)channels;
    comm->staging_bytes =
        2 * (uint32_t)max_size(round_down(staging, RUN_BYTES), (size_t)comm->size * RUN_BYTES);
    return dev_comm_lay_out(comm);
}

/* REDUCTION_COUNT if the switch has none. */
static enum reduction reduction_for(tutti_type type, tutti_op op) {
    size_t width = tutti_type_size(type);
    if (type_is_float(type))
        op = op == TUTTI_AVG ? TUTTI_SUM : op;
    else if (width >= sizeof(uint32_t) && op_is_bitwise(op))
        type = TUTTI_U64;
    else if (width >= sizeof(uint32_t) && op == TUTTI_SUM)
        type = width == sizeof(uint32_t) ? TUTTI_U32 : TUTTI_U64;
    enum reduction which = 0;
    while (which < REDUCTION_COUNT &&
           (reductions[which].type != type || reductions[which].op != op))
        which++;
    return which;
}

/* The bytes on the busiest link, for each byte of the call; 0 if the switch has no part in it. A
   rank's own data goes to the switch and back as well. */
static double link_load(collective kind, int ranks) {
    switch (kind) {
    case ALLREDUCE: return 1 + 1.0 / ranks;
    case REDUCE:
    case BROADCAST: return 1;
    case REDUCE_SCATTER:
    case ALLGATHER: return ranks;
    default: return 0;
    }
}

struct estimate coll_cost(const void *state, const struct call *call) {
    const struct multicast *multicast = state;
    const struct signature *signature = &call->signature;
    double load = link_load(signature->kind, multicast->comm.size);
    if (load == 0 || multicast->comm.size == 1)
        return ESTIMATE_DECLINED;
    if (collectives[signature->kind].reduces &&
        (reduction_for(signature->type, signature->op) == REDUCTION_COUNT ||
         (type_is_float(signature->type) && multicast->settings->deterministic)))
        return ESTIMATE_DECLINED;
    return (struct estimate){CALL_US + load * (double)call->bytes / LINK_BYTES_PER_US,
                             "through the switch"};
}

static void cut_into_shares(struct coll_work *coll, const struct call *call) {
    const struct collective_facts *facts = &collectives[call->signature.kind];
    const struct dev_comm *comm = &coll->comm;
    bool rooted = facts->from_root || facts->to_root;
    coll->reduces = facts->reduces;
    coll->broadcasts = !facts->to_root && !facts->send_shares;
    coll->shares = rooted ? 1 : comm->size;
    coll->own_share = !rooted ? comm->rank : comm->rank == call->signature.root ? 0 : NO_SHARE;
    coll->share_bytes = call->bytes;
    coll->whole_bytes = call->bytes * (size_t)coll->shares;
    if (call->signature.kind == ALLREDUCE) {
        coll->share_bytes = round_up(divide_up(call->bytes, (size_t)comm->size), RUN_BYTES);
        coll->whole_bytes = call->bytes;
    }
}

/* Uses the fewest iterations that the staging buffer allows, and then the smallest pieces for that
   number. Returns the number of channels. */
static unsigned cut_into_pieces(struct coll_work *coll) {
    size_t channels = coll->comm.channels, bytes = coll->share_bytes;
    size_t room = round_down(coll->comm.staging_bytes / 2 / (size_t)coll->shares, RUN_BYTES);
    size_t iterations = divide_up(bytes, channels * room);
    size_t piece = round_up(divide_up(bytes, max_size(iterations, 1) * channels), RUN_BYTES);
    coll->iterations = (int)iterations;
    coll->piece = (uint32_t)max_size(piece, min_size(MIN_PIECE, room));
    return (unsigned)max_size(min_size(divide_up(bytes, coll->piece), channels), 1);
}

static bool locate(const struct multicast *multicast, const struct region *region,
                   const char *pointer, struct region_offset *location,
                   struct bound_address *bound) {
    if (!region || !pointer)
        return false;
    for (int64_t i = 0; i < multicast->settings->multicast_objects; i++) {
        const struct region_mapping *entry = &multicast->regions[i];
        if (atomic_load_explicit(&entry->serial, memory_order_acquire) != region->serial)
            continue;
        const struct bound_address *start = &entry->mapping.start;
        size_t offset = (size_t)(pointer - region->parts[multicast->comm.rank]);
        *location = (struct region_offset){region->serial, offset};
        *bound =
            (struct bound_address){start->multicast + offset, start->first + offset, start->stride};
        return true;
    }
    return false;
}

static void locate_buffers(const struct multicast *multicast, const struct call *call,
                           struct coll_work *coll) {
    struct locations locations = {0};
    if (coll->reduces &&
        !locate(multicast, call->send_region, call->send, &locations.send, &coll->bound_send))
        return;
    if (coll->broadcasts &&
        !locate(multicast, call->recv_region, call->recv, &locations.recv, &coll->bound_recv))
        return;
    if (!coll->reduces || !coll->broadcasts ||
        (locations.send.offset - locations.recv.offset) % PACK_BYTES == 0)
        coll->locations = locations;
}

tutti_status coll_submit(void *state, const struct call *calls, size_t count, tutti_stream stream) {
    const struct multicast *multicast = state;
    tutti_status status = TUTTI_OK;
    for (const struct call *call = calls; call < calls + count && status == TUTTI_OK; call++) {
        struct coll_work coll = {.comm = multicast->comm,
                                 .scratch = multicast->scratch.start,
                                 .hash = call->hash,
                                 .send = call->send,
                                 .recv = call->recv,
                                 .reduction =
                                     reduction_for(call->signature.type, call->signature.op),
                                 .averages = call->signature.op == TUTTI_AVG};
        coll.comm.timeout_ns = (uint64_t)(multicast->settings->timeout_ms * MILLISECOND);
        cut_into_shares(&coll, call);
        locate_buffers(multicast, call, &coll);
        status =
            launch_blocks(multicast, multicast->call_kernel, cut_into_pieces(&coll), &coll, stream);
        /* Once a call is queued, an error is fatal. */
        if (status != TUTTI_OK && call > calls && !tutti_status_is_fatal(status))
            status = TUTTI_ERR_BACKEND;
    }
    return status;
}
