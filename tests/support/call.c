/* The table of collectives, and random calls. */
#include "support/call.h"

#include <stdio.h>

#include "support/random.h"
#include "support/reference.h"

static struct shape allreduce_shape(const struct call *call, const struct rank *rank) {
    return (struct shape){.send_shares = 1, .recv_shares = 1};
}

static struct origin allreduce_origin(const struct call *call, const struct rank *rank, int share) {
    return (struct origin){.rank = EVERY_RANK, .share = share};
}

static tutti_status allreduce_issue(const struct call *call, tutti_comm *comm, const void *send,
                                    void *recv, tutti_stream stream) {
    return tutti_allreduce(comm, send, recv, call->count, call->type, call->op, stream);
}

static struct shape broadcast_shape(const struct call *call, const struct rank *rank) {
    return (struct shape){.send_shares = rank->index == call->root, .recv_shares = 1};
}

static struct origin broadcast_origin(const struct call *call, const struct rank *rank, int share) {
    return (struct origin){.rank = call->root, .share = share};
}

static tutti_status broadcast_issue(const struct call *call, tutti_comm *comm, const void *send,
                                    void *recv, tutti_stream stream) {
    return tutti_broadcast(comm, send, recv, call->count, call->type, call->root, stream);
}

static struct shape gather_shape(const struct call *call, const struct rank *rank) {
    if (rank->index != call->root)
        return (struct shape){.send_shares = 1};
    return (struct shape){.send_shares = 1, .recv_shares = rank->size, .send_place = rank->index};
}

static struct origin gather_origin(const struct call *call, const struct rank *rank, int share) {
    return (struct origin){.rank = share};
}

static tutti_status gather_issue(const struct call *call, tutti_comm *comm, const void *send,
                                 void *recv, tutti_stream stream) {
    return tutti_gather(comm, send, recv, call->count, call->type, call->root, stream);
}

#define FUNCTIONS_OF(collective)                                                                   \
    .name = #collective, .shape = collective##_shape, .origin = collective##_origin,               \
    .issue = collective##_issue

const struct collective collectives[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {FUNCTIONS_OF(allreduce), .reduces = true, .same_on_every_rank = true},
    [BROADCAST] = {FUNCTIONS_OF(broadcast), .rooted = true, .same_on_every_rank = true},
    [GATHER] = {FUNCTIONS_OF(gather), .rooted = true},
};

bool call_only_sends(const struct call *call, const struct rank *rank) {
    const struct collective *collective = &collectives[call->collective];
    for (int share = 0; share < collective->shape(call, rank).recv_shares; share++)
        if (collective->origin(call, rank, share).rank != rank->index)
            return false;
    return true;
}

void call_scatter(struct call *call, struct rank *rank) {
    /* Often all ranks are aligned, since that may select the fastest code. */
    const bool skewed = random_one_in(&rank->shared_random, 2);
    call->send_skew = skewed ? random_below(&rank->own_random, 18) : 0;
    call->recv_skew = skewed ? random_below(&rank->own_random, 18) : 0;
    call->in_place = random_one_in(&rank->own_random, 3);
}

/* Every magnitude is as likely as any other, and counts next to a power of two are common. */
static size_t random_count(uint64_t *random, size_t most) {
    const size_t magnitudes = 64 - (size_t)__builtin_clzll(most | 1);
    const size_t power = (size_t)1 << random_below(random, magnitudes);
    const size_t count = random_one_in(random, 3) ? power - 1 + random_below(random, 3)
                                                  : power + random_below(random, power);
    return count < most ? count : most;
}

struct call call_random(struct rank *rank, size_t max_bytes) {
    uint64_t *random = &rank->shared_random;
    struct call call = {.collective = (enum collective_id)random_below(random, COLLECTIVE_COUNT)};
    do {
        call.type = (tutti_type)random_below(random, TYPE_COUNT);
        call.op = (tutti_op)random_below(random, OP_COUNT);
    } while (!reference_takes(call.type, call.op));
    call.root = (int)random_below(random, (size_t)rank->size);
    call.count = random_count(random, max_bytes / tutti_type_size(call.type));
    call_scatter(&call, rank);
    return call;
}

const char *call_text(const struct call *call) {
    static _Thread_local char text[160];
    const struct collective *collective = &collectives[call->collective];
    char root[24] = "";
    if (collective->rooted)
        snprintf(root, sizeof root, ", root %d", call->root);
    snprintf(text, sizeof text, "%s(%zu x %s%s%s%s)", collective->name, call->count,
             tutti_type_name(call->type), collective->reduces ? ", " : "",
             collective->reduces ? tutti_op_name(call->op) : "", root);
    return text;
}
