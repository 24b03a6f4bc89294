/* What must match between the ranks' calls, its hash, and the way back from a hash to words. */
#ifndef CONTROL_JOURNAL_H
#define CONTROL_JOURNAL_H

#include <stdatomic.h>
#include <stdbool.h>

#include <tutti/types.h>

#include "base/text.h"

typedef enum { ALLREDUCE, BROADCAST, GATHER, COLLECTIVE_COUNT } collective;

struct collective_facts {
    const char *name;
    bool reduces, rooted;
};
extern const struct collective_facts collectives[COLLECTIVE_COUNT];

/* Fields that a collective does not take are 0. */
struct signature {
    collective kind;
    tutti_type type;
    tutti_op op;
    int root;
    size_t count;
};

/* A rank's recent signatures, by hash. Peers read it only to explain a failure. */
enum { JOURNAL_ENTRIES = 512 };
struct journal {
    struct {
        _Atomic uint64_t shape, count;
    } entries[JOURNAL_ENTRIES];
};

/* Gives the hash, which fits in a flag. */
uint64_t journal_record(struct journal *journal, const struct signature *signature);

/* Such as "allreduce(409600 x f32, sum)". */
void journal_describe(const struct journal *journal, uint64_t hash, struct text *text);

#endif
