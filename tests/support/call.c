/* The table of collectives, and random calls. */
#include "support/call.h"

#include <stdio.h>

#include "support/layout.h"
#include "support/random.h"
#include "support/reference.h"

#define FROM_ROOT .users[SENDING] = THE_ROOT
#define TO_ROOT .users[RECEIVING] = THE_ROOT
#define SENDS_SHARES .shared_out[SENDING] = true
#define RECEIVES_SHARES .shared_out[RECEIVING] = true

const struct collective collective_specs[CALL_KIND_COUNT] = {
    [ALLREDUCE] = {"allreduce", .reduces = true},
    [REDUCE] = {"reduce", TO_ROOT, .reduces = true},
    [BROADCAST] = {"broadcast", FROM_ROOT},
    [GATHER] = {"gather", TO_ROOT, RECEIVES_SHARES},
    [ALLGATHER] = {"allgather", RECEIVES_SHARES},
    [SCATTER] = {"scatter", FROM_ROOT, SENDS_SHARES},
    [REDUCE_SCATTER] = {"reduce_scatter", SENDS_SHARES, .reduces = true},
    [ALLTOALL] = {"alltoall", SENDS_SHARES, RECEIVES_SHARES},
    [GATHERV] = {"gatherv", TO_ROOT, RECEIVES_SHARES, .variable = true},
    [ALLGATHERV] = {"allgatherv", RECEIVES_SHARES, .variable = true},
    [SCATTERV] = {"scatterv", FROM_ROOT, SENDS_SHARES, .variable = true},
    [REDUCE_SCATTERV] = {"reduce_scatterv", SENDS_SHARES, .reduces = true, .variable = true},
    [ALLTOALLV] = {"alltoallv", SENDS_SHARES, RECEIVES_SHARES, .variable = true},
    [BARRIER] = {"barrier", .users = {NOBODY, NOBODY}},
    [SEND] = {"send", .users[RECEIVING] = NOBODY},
    [RECV] = {"recv", .users[SENDING] = NOBODY},
};

/* The arrays die on return, before a group or a GPU runs the call. */
static tutti_status issue_variable(const struct call *call, const struct rank *rank,
                                   const void *send, void *recv, tutti_stream stream) {
    const struct layout out = layout_of(call, rank, SENDING), in = layout_of(call, rank, RECEIVING);
    const size_t *out_offsets = call->offset_seed ? out.offsets : NULL;
    const size_t *in_offsets = call->offset_seed ? in.offsets : NULL;
    tutti_comm *comm = rank->comm;
    const tutti_type type = call->type;
    switch (call->collective) {
    case GATHERV:
        return tutti_gatherv(comm, send, recv, in.counts, in_offsets, type, call->root, stream);
    case ALLGATHERV: return tutti_allgatherv(comm, send, recv, in.counts, in_offsets, type, stream);
    case SCATTERV:
        return tutti_scatterv(comm, send, recv, out.counts, out_offsets, type, call->root, stream);
    case REDUCE_SCATTERV:
        return tutti_reduce_scatterv(comm, send, recv, out.counts, out_offsets, type, call->op,
                                     stream);
    default:
        return tutti_alltoallv(comm, send, out.counts, out_offsets, recv, in.counts, in_offsets,
                               type, stream);
    }
}

tutti_status call_issue(const struct call *call, const struct rank *rank, const void *send,
                        void *recv, tutti_stream stream) {
    tutti_comm *comm = rank->comm;
    const size_t count = call->count;
    const tutti_type type = call->type;
    switch (call->collective) {
    case ALLREDUCE: return tutti_allreduce(comm, send, recv, count, type, call->op, stream);
    case REDUCE: return tutti_reduce(comm, send, recv, count, type, call->op, call->root, stream);
    case BROADCAST: return tutti_broadcast(comm, send, recv, count, type, call->root, stream);
    case GATHER: return tutti_gather(comm, send, recv, count, type, call->root, stream);
    case ALLGATHER: return tutti_allgather(comm, send, recv, count, type, stream);
    case SCATTER: return tutti_scatter(comm, send, recv, count, type, call->root, stream);
    case REDUCE_SCATTER:
        return tutti_reduce_scatter(comm, send, recv, count, type, call->op, stream);
    case ALLTOALL: return tutti_alltoall(comm, send, recv, count, type, stream);
    case BARRIER: return tutti_barrier(comm, stream);
    case SEND: return tutti_send(comm, send, count, type, call->root, stream);
    case RECV: return tutti_recv(comm, recv, count, type, call->root, stream);
    default: return issue_variable(call, rank, send, recv, stream);
    }
}

struct call call_of(struct rank *rank, size_t collective, size_t count, tutti_type type) {
    struct call call = {(enum collective_id)(collective % COLLECTIVE_COUNT), count, .type = type};
    if (call_shares_out(&call, SENDING) || call_shares_out(&call, RECEIVING))
        call.count = (count + (size_t)rank->size - 1) / (size_t)rank->size;
    call.root = (int)random_below(&rank->shared_random, (size_t)rank->size);
    call.length_seed = random_next(&rank->shared_random);
    call.offset_seed =
        random_one_in(&rank->own_random, 3) ? 0 : (uint32_t)random_next(&rank->own_random);
    return call;
}

void call_scatter(struct call *call, struct rank *rank) {
    /* Often all ranks are aligned, since that may select the fastest code. */
    const bool skewed = random_one_in(&rank->shared_random, 2);
    call->send_skew = skewed ? random_below(&rank->own_random, 18) : 0;
    call->recv_skew = skewed ? random_below(&rank->own_random, 18) : 0;
    call->in_place = random_one_in(&rank->own_random, 3);
}

size_t call_random_count(uint64_t *random, size_t most) {
    const size_t magnitudes = 64 - (size_t)__builtin_clzll(most | 1);
    const size_t power = (size_t)1 << random_below(random, magnitudes);
    const size_t count = random_one_in(random, 3) ? power - 1 + random_below(random, 3)
                                                  : power + random_below(random, power);
    return count < most ? count : most;
}

struct call call_random(struct rank *rank, size_t max_bytes) {
    uint64_t *random = &rank->shared_random;
    const tutti_type type = (tutti_type)random_below(random, TYPE_COUNT);
    const size_t collective = random_below(random, COLLECTIVE_COUNT);
    struct call call = call_of(rank, collective, max_bytes / tutti_type_size(type), type);
    call.count = call_random_count(random, call.count);
    do
        call.op = (tutti_op)random_below(random, OP_COUNT);
    while (!reference_takes(call.type, call.op));
    if (collective_specs[collective].reduces && random_one_in(random, 4))
        call.scaling = (enum scaling)random_below(random, SCALING_COUNT);
    call_scatter(&call, rank);
    return call;
}

const char *call_text(const struct call *call) {
    static _Thread_local char text[160];
    const struct collective *collective = &collective_specs[call->collective];
    char amount[48] = "", operation[24] = "", root[24] = "";
    if (call->collective != BARRIER)
        snprintf(amount, sizeof amount, "%zu x %s", call->count, tutti_type_name(call->type));
    if (collective->reduces)
        snprintf(operation, sizeof operation, ", %s",
                 call->scaling ? "scaled sum" : tutti_op_name(call->op));
    if (collective_is_rooted(call->collective) || call->collective >= SEND)
        snprintf(root, sizeof root, ", %s %d", call->collective >= SEND ? "peer" : "root",
                 call->root);
    snprintf(text, sizeof text, "%s(%s%s%s)", collective->name, amount, operation, root);
    return text;
}
