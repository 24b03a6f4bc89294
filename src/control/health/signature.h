/* What must match between the ranks' calls, its hash, and its description. */
#ifndef CONTROL_HEALTH_SIGNATURE_H
#define CONTROL_HEALTH_SIGNATURE_H

#include <tutti/mixed.h>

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
        uint64_t counts_digest, width; /* the second of a norm's rows */
        uint64_t tag;                  /* of a send or receive: the caller's int, as unsigned */
        struct {                       /* of a mixed call, whose `type` is that of `send` */
            tutti_type recv_type;
            tutti_wire wire;
        };
        struct { /* of a dispatch or combine, whose `count` is the width and `root` max_tokens */
            uint16_t num_experts, alignment, scales;
            uint8_t choices, reuses_plan;
        };
    };
};

/* Folds one more count into a digest, which starts as 0. */
static inline uint64_t digest_add(uint64_t digest, uint64_t count) {
    uint64_t bits = digest + count + 1;
    bits = (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 29) * UINT64_C(0xd1b54a32d192ed03);
    return bits ^ bits >> 32;
}

static inline uint64_t signature_shape(const struct signature *signature) {
    uint64_t shape = (uint64_t)signature->type << 8;
    if (collectives[signature->kind].pairwise)
        return shape | SEND | signature->tag << 32;
    return shape | (uint64_t)signature->kind | (uint64_t)signature->op << 16 |
           (uint64_t)signature->root << 32;
}

/* The factors put two shapes, or two widths, further apart than two counts are. */
static inline uint64_t signature_hash_of(uint64_t shape, uint64_t count, uint64_t counts_digest) {
    uint64_t mixed = shape * 0x9e3779b97f4a7c15U + counts_digest * 0xd1b54a32d192ed03U;
    return FLAG_HASH(digest_add(mixed, count));
}

/* Gives the hash, which fits in a flag. A send and its receive have the same one. */
static inline uint64_t signature_hash(const struct signature *signature) {
    return signature_hash_of(signature_shape(signature), signature->count,
                             signature->counts_digest);
}

/* The inverse of signature_shape, but for a tag. */
static inline struct signature signature_of(uint64_t shape, uint64_t count) {
    collective kind = shape & 0xff;
    return (struct signature){kind, .type = shape >> 8 & 0xff, .op = (uint16_t)(shape >> 16),
                              .root = kind == SEND ? 0 : (int)(shape >> 32), .count = count};
}

/* The word of a fusion, from the shape and the count of each call. It fits in a flag. */
static inline uint64_t signature_fusion(const uint64_t *calls, size_t count) {
    uint64_t digest = 0;
    for (size_t i = 0; i < 2 * count; i++)
        digest = digest_add(digest, calls[i]);
    return FLAG_HASH(digest) >> 8 << 8 | count;
}

/* Such as "allreduce(409600 x f32, sum)". `counts` is NULL, or words for the variable counts. A
   send gets only "8 x f32" from the first, and "send(8 x f32, peer 1)" from the second. */
struct phrase signature_name(const struct signature *call, const char *counts);
void text_add_call(struct text *text, const struct signature *call);

#endif
