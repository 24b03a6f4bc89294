/* Hashes of calls, and their descriptions. */
#include "control/journal.h"

#include <inttypes.h>

#include "device/flag.h"

const struct collective_facts collectives[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"allreduce", .reduces = true},
    [BROADCAST] = {"broadcast", .rooted = true},
    [GATHER] = {"gather", .rooted = true},
};

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return bits ^ bits >> 29;
}

static uint64_t hash_of(uint64_t shape, uint64_t count) {
    return FLAG_HASH(mix(mix(mix(shape + 1) + count)));
}

uint64_t journal_record(struct journal *journal, const struct signature *signature) {
    uint64_t shape = (uint64_t)signature->kind | (uint64_t)signature->type << 8 |
                     (uint64_t)signature->op << 16 | (uint64_t)signature->root << 32;
    uint64_t hash = hash_of(shape, signature->count);
    /* A torn entry no longer gives its hash, so the two stores need no order. */
    size_t index = hash % JOURNAL_ENTRIES;
    atomic_store_explicit(&journal->entries[index].shape, shape, memory_order_relaxed);
    atomic_store_explicit(&journal->entries[index].count, signature->count, memory_order_relaxed);
    return hash;
}

void journal_describe(const struct journal *journal, uint64_t hash, struct text *text) {
    uint64_t shape = atomic_load(&journal->entries[hash % JOURNAL_ENTRIES].shape);
    uint64_t count = atomic_load(&journal->entries[hash % JOURNAL_ENTRIES].count);
    if (hash_of(shape, count) != hash) {
        text_add(text, "a collective that is no longer on record (hash %" PRIx64 ")", hash);
        return;
    }
    const struct collective_facts *facts = &collectives[shape & 0xff];
    text_add(text, "%s(%" PRIu64 " x %s", facts->name, count, tutti_type_name(shape >> 8 & 0xff));
    if (facts->reduces)
        text_add(text, ", %s", tutti_op_name((tutti_op)(shape >> 16 & 0xffff)));
    if (facts->rooted)
        text_add(text, ", root %d", (int)(shape >> 32));
    text_add(text, ")");
}
