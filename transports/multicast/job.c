/* Which calls the switch takes, at what cost, and the kernel's job for each. */
#include "base/numbers.h"
#include "multicast.h"

/* From published figures, and not measured: NCCL's peak allreduce loads a link about 16% less
   through the switch than without it, and a call takes one step more than one of cuda_ipc. */
#define CALL_US 12.0
#define LINK_BYTES_PER_US 210e3

enum { MOST_LANES = 32, STAGE_BYTES = 256 * KIB, LEAST_PIECE = BLOCK_THREADS * PACK_BYTES };

const struct reduction_facts reductions[REDUCTION_COUNT] = {
#define REDUCTION_ROW(type, op) {TUTTI_##type, TUTTI_##op},
    SWITCH_REDUCTIONS(REDUCTION_ROW)};

size_t job_plan_scratch(struct multicast *multicast, size_t room) {
    const struct settings *settings = multicast->settings;
    struct multicast_link *link = &multicast->link;
    size_t lanes = min_size(min_size(MOST_LANES, room), setting_or(settings->max_blocks, SIZE_MAX));
    size_t stage = setting_or(settings->chunk_size, STAGE_BYTES * lanes) / lanes;
    link->lanes = (uint32_t)lanes;
    link->stage_bytes =
        (uint32_t)max_size(round_down(stage, RUN_BYTES), (size_t)link->size * RUN_BYTES);
    return lanes * lane_bytes(link);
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

struct estimate job_cost(const void *state, const struct call *call) {
    const struct multicast *multicast = state;
    const struct signature *signature = &call->signature;
    double load = link_load(signature->kind, multicast->link.size);
    if (load == 0 || multicast->link.size == 1)
        return ESTIMATE_DECLINED;
    if (collectives[signature->kind].reduces &&
        (reduction_for(signature->type, signature->op) == REDUCTION_COUNT ||
         (type_is_float(signature->type) && multicast->settings->deterministic)))
        return ESTIMATE_DECLINED;
    return (struct estimate){CALL_US + load * (double)call->bytes / LINK_BYTES_PER_US,
                             "through the switch"};
}

static void cut_into_shares(struct job *job, const struct call *call) {
    const struct collective_facts *facts = &collectives[call->signature.kind];
    const struct multicast_link *link = &job->link;
    bool rooted = facts->from_root || facts->to_root;
    job->reduces = facts->reduces;
    job->spreads = !facts->to_root && !facts->send_shares;
    job->shares = rooted ? 1 : link->size;
    job->own_share = !rooted ? link->rank : link->rank == call->signature.root ? 0 : NO_SHARE;
    job->share_bytes = call->bytes;
    job->whole_bytes = call->bytes * (size_t)job->shares;
    if (call->signature.kind == ALLREDUCE) {
        job->share_bytes = round_up(divide_up(call->bytes, (size_t)link->size), RUN_BYTES);
        job->whole_bytes = call->bytes;
    }
}

/* Takes the fewest turns that a stage allows, and then the smallest pieces that still do. Gives the
   number of lanes. */
static unsigned cut_into_pieces(struct job *job) {
    size_t lanes = job->link.lanes, bytes = job->share_bytes;
    size_t room = round_down(job->link.stage_bytes / (size_t)job->shares, RUN_BYTES);
    size_t turns = divide_up(bytes, lanes * room);
    size_t piece = round_up(divide_up(bytes, max_size(turns, 1) * lanes), RUN_BYTES);
    job->turns = (int)turns;
    job->piece = (uint32_t)max_size(piece, min_size(LEAST_PIECE, room));
    return (unsigned)max_size(min_size(divide_up(bytes, job->piece), lanes), 1);
}

static bool locate(const struct multicast *multicast, const struct region *region,
                   const char *pointer, struct spot *spot, struct bound *bound) {
    if (!region || !pointer)
        return false;
    for (int64_t i = 0; i < multicast->settings->multicast_objects; i++) {
        const struct region_window *entry = &multicast->regions[i];
        if (atomic_load_explicit(&entry->serial, memory_order_acquire) != region->serial)
            continue;
        const struct bound *start = &entry->window.start;
        size_t offset = (size_t)(pointer - region->parts[multicast->link.rank]);
        *spot = (struct spot){region->serial, offset};
        *bound = (struct bound){start->multicast + offset, start->first + offset, start->stride};
        return true;
    }
    return false;
}

static void find_spots(const struct multicast *multicast, const struct call *call,
                       struct job *job) {
    struct note note = {0};
    if (job->reduces &&
        !locate(multicast, call->send_region, call->send, &note.send, &job->bound_send))
        return;
    if (job->spreads &&
        !locate(multicast, call->recv_region, call->recv, &note.recv, &job->bound_recv))
        return;
    if (!job->reduces || !job->spreads || (note.send.offset - note.recv.offset) % PACK_BYTES == 0)
        job->note = note;
}

tutti_status job_submit(void *state, const struct call *calls, size_t count, tutti_stream stream) {
    const struct multicast *multicast = state;
    tutti_status status = TUTTI_OK;
    for (const struct call *call = calls; call < calls + count && status == TUTTI_OK; call++) {
        struct job job = {.link = multicast->link,
                          .hash = call->hash,
                          .send = call->send,
                          .recv = call->recv,
                          .reduction = reduction_for(call->signature.type, call->signature.op),
                          .averages = call->signature.op == TUTTI_AVG};
        cut_into_shares(&job, call);
        find_spots(multicast, call, &job);
        status = launch_blocks(multicast->call_kernel, cut_into_pieces(&job), &job, stream);
        /* Once a call is queued, this can no longer be a mere refusal. */
        if (status != TUTTI_OK && call > calls && !tutti_status_is_fatal(status))
            status = TUTTI_ERR_BACKEND;
    }
    return status;
}
