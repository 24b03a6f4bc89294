/* What must match between the ranks' calls, its hash, and the way back from a hash to words. */
#ifndef CONTROL_HEALTH_JOURNAL_H
#define CONTROL_HEALTH_JOURNAL_H

#include <stdatomic.h>

#include "base/collective.h"
#include "base/text.h"
#include "base/types.h"
#include "device/flag.h"

/* Fields that a collective does not take are 0. */
struct signature {
    collective kind;
    tutti_type type;
    tutti_op op;
    int root;     /* the peer of a send or receive */
    size_t count; /* the sum of variable counts; 0 where ranks know only their own */
    union {
        uint64_t counts_digest;
        uint64_t tag; /* of a send or receive: the caller's int, as unsigned */
    };
};

/* A rank's recent signatures, by hash. Peers read it only to explain a failure. */
enum { JOURNAL_ENTRIES = 512 };
struct journal {
    struct journal_entry {
        _Atomic uint64_t shape, count, counts_digest;
    } entries[JOURNAL_ENTRIES];
};

/* Folds one more count into a digest, which starts as 0. */
static inline uint64_t journal_digest(uint64_t digest, uint64_t count) {
    uint64_t bits = digest + count + 1;
    bits = (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 29) * UINT64_C(0xd1b54a32d192ed03);
    return bits ^ bits >> 32;
}

static inline uint64_t journal_shape_of(const struct signature *signature) {
    uint64_t shape = (uint64_t)signature->type << 8;
    if (collectives[signature->kind].pairwise)
        return shape | SEND | signature->tag << 32;
    return shape | (uint64_t)signature->kind | (uint64_t)signature->op << 16 |
           (uint64_t)signature->root << 32;
}

/* The factor puts two shapes further apart than two counts are. */
static inline uint64_t journal_hash_of(uint64_t shape, uint64_t count, uint64_t counts_digest) {
    return FLAG_HASH(journal_digest(counts_digest + shape * UINT64_C(0x9e3779b97f4a7c15), count));
}

/* Gives the hash, which fits in a flag. A send and its receive have the same one. */
static inline uint64_t journal_hash(const struct signature *signature) {
    return journal_hash_of(journal_shape_of(signature), signature->count, signature->counts_digest);
}

/* Gives the hash too. A torn entry no longer gives its hash, so the stores need no order. */
static inline uint64_t journal_record(struct journal *journal, const struct signature *signature) {
    uint64_t shape = journal_shape_of(signature), count = signature->count,
             digest = signature->counts_digest, hash = journal_hash_of(shape, count, digest);
    struct journal_entry *entry = &journal->entries[hash % JOURNAL_ENTRIES];
    atomic_store_explicit(&entry->shape, shape, memory_order_relaxed);
    atomic_store_explicit(&entry->count, count, memory_order_relaxed);
    atomic_store_explicit(&entry->counts_digest, digest, memory_order_relaxed);
    return hash;
}

/* False if the entry has been overwritten since. */
bool journal_find(const struct journal *journal, uint64_t hash, struct signature *signature);

/* Such as "allreduce(409600 x f32, sum)". `counts` is NULL, or words for the variable counts. */
void signature_describe(const struct signature *call, const char *counts, struct text *text);
void journal_describe(const struct journal *journal, uint64_t hash, struct text *text);

#endif
