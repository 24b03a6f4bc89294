/* Lays out the buffers of a batch of calls, fills them, and checks them. */
#include "support/batch.h"

#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/pattern.h"
#include "support/random.h"
#include "support/reference.h"

enum { GUARD_BYTES = 256, GUARD = 0xc3, POISON = 0x5a };

/* Calls write only to WRITTEN, which also holds the inputs of those in place. */
enum arena { READ_ONLY, WRITTEN, ARENA_COUNT };

struct span {
    enum arena arena;
    size_t offset, bytes;
};

struct entry {
    struct call call;
    struct span send, recv;
    struct span buffers[ARENA_COUNT]; /* what the call owns in each arena */
    uint64_t seed;
};

struct batch {
    struct rank *rank;
    struct memory arenas[ARENA_COUNT];
    size_t count;
    struct entry entries[];
};

static unsigned char *image_of(const struct batch *batch, struct span span) {
    return batch->arenas[span.arena].image + span.offset;
}

static void *address_of(const struct batch *batch, struct span span) {
    return span.bytes ? batch->arenas[span.arena].address + span.offset : NULL;
}

static struct span reserve(size_t *ends, enum arena arena, size_t skew, size_t bytes) {
    const size_t offset = round_up(ends[arena], GUARD_BYTES) + GUARD_BYTES + skew;
    ends[arena] = offset + bytes;
    return (struct span){arena, offset, bytes};
}

static void place(struct entry *entry, const struct rank *rank, size_t *ends) {
    const struct call *call = &entry->call;
    const struct shape shape = collectives[call->collective].shape(call, rank);
    const size_t width = tutti_type_size(call->type), share = call->count * width;
    const size_t sent = shape.send_shares * share, received = shape.recv_shares * share;
    const bool in_place = call->in_place && received > 0;

    entry->send = entry->buffers[READ_ONLY] =
        reserve(ends, READ_ONLY, call->send_skew * width, in_place ? 0 : sent);
    entry->recv = entry->buffers[WRITTEN] = reserve(ends, WRITTEN, call->recv_skew * width,
                                                    in_place && sent > received ? sent : received);
    if (in_place) {
        const size_t start = entry->recv.offset;
        entry->send = (struct span){WRITTEN, start + shape.send_place * share, sent};
        entry->recv = (struct span){WRITTEN, start + shape.recv_place * share, received};
    }
}

struct batch *batch_create(struct rank *rank, const struct memory_kind *kind,
                           const struct call *calls, size_t count) {
    struct batch *batch = calloc(1, sizeof *batch + count * sizeof *batch->entries);
    size_t ends[ARENA_COUNT] = {0};
    CHECK(batch);
    batch->rank = rank;
    batch->count = count;
    for (size_t i = 0; i < count; i++) {
        batch->entries[i].call = calls[i];
        place(&batch->entries[i], rank, ends);
    }
    for (int arena = 0; arena < ARENA_COUNT; arena++) {
        const bool to_the_fence = kind->fenced && count == 1;
        const size_t guarded = round_up(ends[arena], GUARD_BYTES) + GUARD_BYTES;
        batch->arenas[arena] = memory_create(kind, to_the_fence ? ends[arena] : guarded);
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

void batch_load(struct batch *batch) {
    struct pattern input;
    for (int arena = 0; arena < ARENA_COUNT; arena++)
        memset(batch->arenas[arena].image, GUARD, batch->arenas[arena].bytes);
    for (struct entry *entry = batch->entries; entry < batch->entries + batch->count; entry++) {
        const size_t count = entry->send.bytes / tutti_type_size(entry->call.type);
        entry->seed = random_next(&batch->rank->shared_random);
        memset(image_of(batch, entry->recv), POISON, entry->recv.bytes);
        pattern_of_input(&input, &entry->call, entry->seed, batch->rank->index, count);
        pattern_write(&input, image_of(batch, entry->send), count);
    }
    for (int arena = 0; arena < ARENA_COUNT; arena++)
        memory_upload(&batch->arenas[arena]);
    /* So that a rank is late only where a trial makes it so. */
    rank_barrier(batch->rank);
}

tutti_status batch_issue(const struct batch *batch, size_t index, tutti_stream stream) {
    const struct entry *entry = &batch->entries[index];
    return call_issue(&entry->call, batch->rank->comm, address_of(batch, entry->send),
                      address_of(batch, entry->recv), stream);
}

void batch_issue_all(const struct batch *batch, tutti_stream stream) {
    for (size_t i = 0; i < batch->count; i++)
        CHECK_OK(batch_issue(batch, i, stream));
}

#define FAIL_ENTRY(batch, entry, format, ...)                                                      \
    FAIL("entry %td, %s%s, skews %zu and %zu: " format, (entry) - (batch)->entries,                \
         call_text(&(entry)->call), (entry)->call.in_place ? " in place" : "",                     \
         (entry)->call.send_skew, (entry)->call.recv_skew, __VA_ARGS__)

static void verify_guards(const struct batch *batch, enum arena arena) {
    const struct memory *memory = &batch->arenas[arena];
    for (size_t i = 0, start = 0; i <= batch->count; i++) {
        const struct span next = i < batch->count ? batch->entries[i].buffers[arena]
                                                  : (struct span){arena, memory->bytes, 0};
        const size_t bytes = next.offset - start;
        const size_t bad = memory_first_other(memory->image + start, bytes, GUARD);
        if (bad < bytes)
            FAIL_ENTRY(batch, &batch->entries[i > 0 ? i - 1 : 0],
                       "byte %zu of the %zu guard bytes %s its %s buffer was written", bad, bytes,
                       i > 0 ? "after" : "before", arena == WRITTEN ? "recv" : "send");
        start = next.offset + next.bytes;
    }
}

static void verify_input(const struct batch *batch, const struct entry *entry) {
    const size_t count = entry->buffers[READ_ONLY].bytes / tutti_type_size(entry->call.type);
    struct pattern input;
    pattern_of_input(&input, &entry->call, entry->seed, batch->rank->index, count);
    const char *difference = pattern_compare(&input, 0, image_of(batch, entry->send), count);
    if (difference)
        FAIL_ENTRY(batch, entry, "send was changed: %s", difference);
}

static void verify_output(const struct batch *batch, const struct entry *entry) {
    const struct call *call = &entry->call;
    const size_t share_bytes = call->count * tutti_type_size(call->type);
    struct pattern expected;
    for (int share = 0; share * share_bytes < entry->recv.bytes; share++) {
        const struct origin origin = collectives[call->collective].origin(call, batch->rank, share);
        const size_t first = origin.share * call->count, end = first + call->count;
        if (origin.rank == EVERY_RANK)
            pattern_of_reduction(&expected, call, entry->seed, batch->rank->size, end);
        else
            pattern_of_input(&expected, call, entry->seed, origin.rank, end);
        const char *difference = pattern_compare(
            &expected, first, image_of(batch, entry->recv) + share * share_bytes, call->count);
        if (difference)
            FAIL_ENTRY(batch, entry, "in share %d of recv, %s", share, difference);
    }
}

static uint64_t digest(const unsigned char *bytes, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i += sizeof sum) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, count - i < sizeof word ? count - i : sizeof word);
        sum = (sum ^ sum >> 29 ^ word) * 0x9e3779b97f4a7c15;
    }
    return sum;
}

/* The reference leaves a NaN's payload open, but all ranks must get the same one. */
static void verify_agreement(const struct batch *batch, const struct entry *entry) {
    const struct collective *collective = &collectives[entry->call.collective];
    if (collective->reduces && collective->same_on_every_rank &&
        reference_is_float(entry->call.type) &&
        !rank_all_agree(batch->rank, digest(image_of(batch, entry->recv), entry->recv.bytes)))
        FAIL_ENTRY(batch, entry, "the %d ranks did not all get the same bits", batch->rank->size);
}

void batch_verify(struct batch *batch) {
    CHECK_OK(tutti_comm_wait(batch->rank->comm));
    for (enum arena arena = READ_ONLY; arena < ARENA_COUNT; arena++) {
        memory_download(&batch->arenas[arena]);
        verify_guards(batch, arena);
    }
    for (size_t i = 0; i < batch->count; i++) {
        verify_input(batch, &batch->entries[i]);
        verify_output(batch, &batch->entries[i]);
    }
    for (size_t i = 0; i < batch->count; i++)
        verify_agreement(batch, &batch->entries[i]);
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

void batch_run_sample(struct rank *rank) {
    const struct call calls[] = {
        {ALLREDUCE, .count = 25, .type = TUTTI_F32},
        call_random(rank, 4096),
        {ALLREDUCE, .count = 70001, .type = TUTTI_I32},
    };
    batch_run(rank, calls, sizeof calls / sizeof *calls);
}
