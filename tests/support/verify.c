/* Checks what a batch's calls did to their buffers, and around them. */
#include <string.h>

#include "support/batch_internal.h"
#include "support/check.h"
#include "support/layout.h"
#include "support/reference.h"

#define FAIL_ENTRY(batch, entry, format, ...)                                                      \
    FAIL("entry %td, %s%s, skews %zu and %zu: " format, (entry) - (batch)->entries,                \
         call_text(&(entry)->call), (entry)->call.in_place ? " in place" : "",                     \
         (entry)->call.send_skew, (entry)->call.recv_skew, __VA_ARGS__)

static void verify_guards(const struct batch *batch, enum arena arena) {
    const struct memory *memory = &batch->arenas[arena];
    size_t start = arena == READ_ONLY ? scalars_bytes(batch) : 0;
    for (size_t i = 0; i <= batch->count; i++) {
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

static void verify_gaps(const struct batch *batch, const struct entry *entry,
                        enum direction direction) {
    const struct layout layout = layout_of(&entry->call, batch->rank, direction);
    const unsigned char *start = image_of(batch, direction == SENDING ? entry->send : entry->recv);
    const size_t width = tutti_type_size(entry->call.type);
    for (int share = 0; share < layout.shares; share++) {
        const size_t bytes = layout.gaps[share] * width;
        if (memory_first_other(start + layout.offsets[share] * width - bytes, bytes, GUARD) < bytes)
            FAIL_ENTRY(batch, entry, "the gap before share %d of %s was written", share,
                       direction == SENDING ? "send" : "recv");
    }
}

static void verify_input(const struct batch *batch, const struct entry *entry) {
    const struct call *call = &entry->call;
    const struct rank *rank = batch->rank;
    const struct layout layout = layout_of(call, rank, SENDING);
    const bool in_place = entry->send.arena == WRITTEN;
    struct pattern input;
    if (in_place && (!call_shares_out(call, SENDING) || call_shares_out(call, RECEIVING)))
        return;
    pattern_of_input(&input, call, entry->seeds, rank->index, layout.extent);
    for (int share = 0; share < layout.shares; share++) {
        if (in_place && share == rank->index)
            continue;
        const char *difference = pattern_compare(
            &input, layout_first_for(call, rank->index, share, rank->size),
            image_of(batch, entry->send) + layout.offsets[share] * tutti_type_size(call->type),
            layout.counts[share]);
        if (difference)
            FAIL_ENTRY(batch, entry, "share %d of send was changed: %s", share, difference);
    }
}

static void verify_output(const struct batch *batch, const struct entry *entry) {
    const struct call *call = &entry->call;
    const struct rank *rank = batch->rank;
    const struct layout layout = layout_of(call, rank, RECEIVING);
    struct pattern expected;
    for (int share = 0; share < layout.shares; share++) {
        const int sender = layout_sender_of(call, share);
        const size_t first = layout_first_for(call, sender, rank->index, rank->size);
        const size_t count = layout.counts[share];
        if (sender == EVERY_RANK)
            pattern_of_reduction(&expected, call, entry->seeds, rank->size, first + count);
        else
            pattern_of_input(&expected, call, entry->seeds, sender, first + count);
        const char *difference = pattern_compare(
            &expected, first,
            image_of(batch, entry->recv) + layout.offsets[share] * tutti_type_size(call->type),
            count);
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
    if (entry->call.collective == ALLREDUCE && reference_is_float(entry->call.type) &&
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
        verify_gaps(batch, &batch->entries[i], SENDING);
        verify_gaps(batch, &batch->entries[i], RECEIVING);
        verify_input(batch, &batch->entries[i]);
        verify_output(batch, &batch->entries[i]);
    }
    for (size_t i = 0; i < batch->count; i++)
        verify_agreement(batch, &batch->entries[i]);
}
