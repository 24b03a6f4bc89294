/* The way back from a call's hash to its description. */
#include "control/health/journal.h"

#include <inttypes.h>

bool journal_find(const struct journal *journal, uint64_t hash, struct signature *signature) {
    size_t index = hash % JOURNAL_ENTRIES;
    uint64_t shape = atomic_load(&journal->entries[index].shape);
    *signature =
        (struct signature){.kind = shape & 0xff,
                           .type = shape >> 8 & 0xff,
                           .op = (tutti_op)(shape >> 16 & 0xffff),
                           .root = (shape & 0xff) == SEND ? 0 : (int)(shape >> 32),
                           .count = atomic_load(&journal->entries[index].count),
                           .counts_digest = atomic_load(&journal->entries[index].counts_digest)};
    return journal_hash_of(shape, signature->count, signature->counts_digest) == hash;
}

void signature_describe(const struct signature *call, const char *counts, struct text *text) {
    if ((unsigned)call->kind >= COLLECTIVE_COUNT || (unsigned)call->type >= TYPE_COUNT ||
        (unsigned)call->op > OP_SCALED_SUM) {
        text_add(text, "something that was garbled on its way");
        return;
    }
    const struct collective_facts *facts = &collectives[call->kind];
    const char *type = tutti_type_name(call->type);
    if (facts->pairwise) {
        text_add(text, "%zu x %s", call->count, type);
        if (call->tag)
            text_add(text, ", tag %d", (int)call->tag);
        return;
    }
    text_add(text, "%s(", facts->name);
    if (call->kind == ALLTOALLV)
        text_add(text, "%s", type);
    else if (call->kind != BARRIER)
        text_add(text, "%zu x %s", call->count, type);
    if (counts)
        text_add(text, " in all, %s", counts);
    else if (facts->variable && call->kind != ALLTOALLV)
        text_add(text, " in all, counts with checksum %08" PRIx32, (uint32_t)call->counts_digest);
    if (facts->reduces)
        text_add(text, ", %s", call->op == OP_SCALED_SUM ? "scaled sum" : tutti_op_name(call->op));
    if (facts->from_root || facts->to_root)
        text_add(text, ", root %d", call->root);
    text_add(text, ")");
}

void journal_describe(const struct journal *journal, uint64_t hash, struct text *text) {
    struct signature call;
    if (journal_find(journal, hash, &call))
        signature_describe(&call, NULL, text);
    else
        text_add(text, "a call that is no longer on record (hash %" PRIx64 ")", hash);
}
