/* Lays out the buffers of a batch of calls, fills them, and issues the calls. */
#include <stdlib.h>
#include <string.h>

#include "support/batch_internal.h"
#include "support/buffer_mode.h"
#include "support/check.h"
#include "support/layout.h"
#include "support/random.h"

static void *address_of(const struct batch *batch, struct span span) {
    return span.bytes ? batch->arenas[span.arena].address + span.offset : NULL;
}

static struct span reserve(size_t *ends, enum arena arena, size_t skew, size_t bytes) {
    const size_t offset = round_up(ends[arena], GUARD_BYTES) + GUARD_BYTES + skew;
    ends[arena] = offset + bytes;
    return (struct span){arena, offset, bytes};
}

static bool may_be_in_place(const struct call *call) {
    return call->in_place && call->collective != ALLTOALLV;
}

/* In place, a buffer of one share lies on this rank's share of the other. */
static size_t place_within(const struct call *call, enum direction direction,
                           const struct layout *other, int rank) {
    return call_shares_out(call, direction) ? 0 : other->offsets[rank];
}

static void place(struct entry *entry, const struct rank *rank, size_t *ends) {
    const struct call *call = &entry->call;
    const struct layout out = layout_of(call, rank, SENDING), in = layout_of(call, rank, RECEIVING);
    const size_t width = tutti_type_size(call->type);
    const size_t sent = out.extent * width, received = in.extent * width;
    const bool in_place = may_be_in_place(call) && sent > 0 && received > 0;

    entry->send = entry->buffers[READ_ONLY] =
        reserve(ends, READ_ONLY, call->send_skew * width, in_place ? 0 : sent);
    entry->recv = entry->buffers[WRITTEN] = reserve(ends, WRITTEN, call->recv_skew * width,
                                                    in_place && sent > received ? sent : received);
    if (in_place) {
        entry->send = (struct span){WRITTEN, entry->recv.offset, sent};
        entry->recv.bytes = received;
        entry->send.offset += place_within(call, SENDING, &in, rank->index) * width;
        entry->recv.offset += place_within(call, RECEIVING, &out, rank->index) * width;
    }
}

struct batch *batch_create(struct rank *rank, const struct memory_kind *kind,
                           const struct call *calls, size_t count) {
    struct batch *batch = calloc(1, sizeof *batch + count * sizeof *batch->entries);
    CHECK(batch);
    batch->rank = rank;
    batch->count = count;
    size_t ends[ARENA_COUNT] = {[READ_ONLY] = scalars_bytes(batch)};
    for (size_t i = 0; i < count; i++) {
        batch->entries[i].call = calls[i];
        place(&batch->entries[i], rank, ends);
    }
    for (int arena = 0; arena < ARENA_COUNT; arena++) {
        const bool to_the_fence = kind->fenced && count == 1;
        const size_t guarded = round_up(ends[arena], GUARD_BYTES) + GUARD_BYTES;
        batch->arenas[arena] =
            buffer_mode_allocate(rank, kind, to_the_fence ? ends[arena] : guarded);
    }
    batch_load(batch);
    return batch;
}

struct batch *batch_create_random(struct rank *rank, const struct memory_kind *kind, size_t count,
                                  size_t max_bytes) {
    struct call *calls = calloc(count, sizeof *calls);
    CHECK(calls);
    for (size_t i = 0; i < count; i++)
        calls[i] = call_random(rank, max_bytes);
    struct batch *batch = batch_create(rank, kind, calls, count);
    free(calls);
    return batch;
}

void batch_destroy(struct batch *batch) {
    for (int arena = 0; arena < ARENA_COUNT; arena++)
        memory_destroy(&batch->arenas[arena]);
    free(batch);
}

static void load_entry(const struct batch *batch, const struct entry *entry) {
    const struct call *call = &entry->call;
    const struct rank *rank = batch->rank;
    const struct layout out = layout_of(call, rank, SENDING), in = layout_of(call, rank, RECEIVING);
    const size_t width = tutti_type_size(call->type);
    uint64_t *scalars = (uint64_t *)batch->arenas[READ_ONLY].image;
    struct pattern input;

    for (int share = 0; share < in.shares; share++)
        memset(image_of(batch, entry->recv) + in.offsets[share] * width, POISON,
               in.counts[share] * width);
    pattern_of_input(&input, call, entry->seeds, rank->index, out.extent);
    for (int share = 0; share < out.shares; share++)
        pattern_write(&input, layout_first_for(call, rank->index, share, rank->size),
                      image_of(batch, entry->send) + out.offsets[share] * width, out.counts[share]);
    if (call->scaling)
        memcpy(&scalars[entry - batch->entries],
               &(uint64_t){pattern_scalar(call, entry->seeds, rank->index)}, sizeof *scalars);
}

/* The ranks that take part in a call agree on its queue and on its place in that queue. */
static uint64_t name_of(const struct call *call, int rank, uint32_t counts[2][TUTTI_MAX_NODE_RANKS],
                        uint32_t *collective_count) {
    if (call->collective < SEND)
        return (*collective_count)++;
    const bool sends = call->collective == SEND;
    const uint64_t sender = sends ? rank : call->root, receiver = sends ? call->root : rank;
    return (sender + 1) << 48 | receiver << 32 | counts[sends][call->root]++;
}

void batch_load(struct batch *batch) {
    const uint64_t seed = random_next(&batch->rank->shared_random);
    uint32_t transfer_counts[2][TUTTI_MAX_NODE_RANKS] = {0}, collective_count = 0;
    for (int arena = 0; arena < ARENA_COUNT; arena++)
        memset(batch->arenas[arena].image, GUARD, batch->arenas[arena].bytes);
    for (struct entry *entry = batch->entries; entry < batch->entries + batch->count; entry++) {
        entry->seeds.current = random_derive(
            seed, name_of(&entry->call, batch->rank->index, transfer_counts, &collective_count));
        if (!entry->seeds.first)
            entry->seeds.first = entry->seeds.current;
        load_entry(batch, entry);
    }
    for (int arena = 0; arena < ARENA_COUNT; arena++)
        memory_upload(&batch->arenas[arena]);
    /* So that a rank is late only where a test makes it so. */
    rank_barrier(batch->rank);
}

static tutti_op create_scaled_sum(const struct batch *batch, size_t index) {
    const struct entry *entry = &batch->entries[index];
    const uint64_t on_host = pattern_scalar(&entry->call, entry->seeds, batch->rank->index);
    const tutti_scalar_place place = pattern_scalar_place(&entry->call, batch->rank->index);
    const void *on_device = batch->arenas[READ_ONLY].address + index * sizeof on_host;
    tutti_op op = TUTTI_SUM;
    CHECK_OK(tutti_op_create_scaled_sum(batch->rank->comm,
                                        place == TUTTI_SCALAR_HOST ? &on_host : on_device,
                                        entry->call.type, place, &op));
    return op;
}

tutti_status batch_issue(const struct batch *batch, size_t index, tutti_stream stream) {
    const struct entry *entry = &batch->entries[index];
    struct call call = entry->call;
    void *send = address_of(batch, entry->send), *recv = address_of(batch, entry->recv);
    if (may_be_in_place(&call)) {
        send = send ? send : recv;
        recv = recv ? recv : send;
    }
    if (call.scaling)
        call.op = create_scaled_sum(batch, index);
    const tutti_status status = call_issue(&call, batch->rank, send, recv, stream);
    if (call.scaling)
        CHECK_OK(tutti_op_destroy(batch->rank->comm, call.op));
    return status;
}

void batch_issue_all(const struct batch *batch, tutti_stream stream) {
    for (size_t i = 0; i < batch->count; i++)
        CHECK_OK(batch_issue(batch, i, stream));
}

void batch_issue_group(const struct batch *batch, tutti_stream stream) {
    CHECK_OK(tutti_group_begin());
    batch_issue_all(batch, stream);
    CHECK_OK(tutti_group_end());
}

const void *batch_recv_address(const struct batch *batch, size_t index) {
    return address_of(batch, batch->entries[index].recv);
}

const void *batch_result(const struct batch *batch, size_t index) {
    return image_of(batch, batch->entries[index].recv);
}

void batch_finish(struct batch *batch) {
    batch_issue_all(batch, batch->rank->stream);
    batch_verify(batch);
    batch_destroy(batch);
}

void batch_run(struct rank *rank, const struct call *calls, size_t count) {
    batch_finish(batch_create(rank, memory_plain(rank->device), calls, count));
}

void batch_run_group(struct rank *rank, const struct call *calls, size_t count) {
    struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, count);
    batch_issue_group(batch, rank->stream);
    batch_verify(batch);
    batch_destroy(batch);
}

void batch_run_sample(struct rank *rank) {
    const struct call calls[] = {
        {ALLREDUCE, .count = 25, .type = TUTTI_F32},
        call_random(rank, 4096),
        {ALLREDUCE, .count = 70001, .type = TUTTI_I32},
    };
    batch_run(rank, calls, sizeof calls / sizeof *calls);
}

void check_sum(tutti_comm *comm, int step) {
    const int size = tutti_comm_size(comm);
    int value = step + tutti_comm_rank(comm);
    CHECK_OK(tutti_allreduce(comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, NULL));
    CHECK_THAT(value == size * step + size * (size - 1) / 2, "step %d gave %d", step, value);
}
