/* A batch's insides, which batch.c fills and verify.c checks. */
#ifndef SUPPORT_BATCH_INTERNAL_H
#define SUPPORT_BATCH_INTERNAL_H

#include "support/batch.h"
#include "support/pattern.h"

enum { GUARD_BYTES = 256, GUARD = 0xc3, POISON = 0x5a };

/* Calls write only to WRITTEN, which also holds the inputs of those in place. READ_ONLY starts with
   a word for each call's scalar. */
enum arena { READ_ONLY, WRITTEN, ARENA_COUNT };

struct span {
    enum arena arena;
    size_t offset, bytes;
};

struct entry {
    struct call call;
    struct span send, recv;
    struct span buffers[ARENA_COUNT]; /* what the call owns in each arena */
    struct seeds seeds;
};

struct batch {
    struct rank *rank;
    struct memory arenas[ARENA_COUNT];
    size_t count;
    struct entry entries[];
};

static inline unsigned char *image_of(const struct batch *batch, struct span span) {
    return batch->arenas[span.arena].image + span.offset;
}

static inline size_t scalars_bytes(const struct batch *batch) {
    return batch->count * sizeof(uint64_t);
}

#endif
