/* The one table of calls. Argument checks, lowering and messages all follow from it. */
#ifndef BASE_COLLECTIVE_H
#define BASE_COLLECTIVE_H

#include <stdbool.h>

#include <tutti/types.h>

#include "base/text.h"

typedef enum {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLTOALL,
    GATHERV,
    SCATTERV,
    ALLGATHERV,
    REDUCE_SCATTERV,
    ALLTOALLV,
    ALLREDUCE_RMS_NORM,
    ALLREDUCE_MIXED,
    REDUCE_SCATTER_MIXED,
    ALLGATHER_MIXED,
    DISPATCH,
    COMBINE,
    ALLTOALLV_DEVICE,
    BARRIER,
    SEND,
    RECV,
    COLLECTIVE_COUNT
} collective;

struct collective_facts {
    const char *name;
    bool reduces;
    bool from_root, to_root;       /* or else every rank sends, or receives */
    bool send_shares, recv_shares; /* that buffer holds a share for each rank */
    bool variable;                 /* the shares have lengths of their own */
    bool pairwise;                 /* only two ranks take part */
    bool mixed;                    /* it has two types and a wire */
    bool routed;                   /* only the device knows its lengths */
};

extern const struct collective_facts collectives[COLLECTIVE_COUNT];

static inline bool collective_has_root(collective kind) {
    return collectives[kind].from_root || collectives[kind].to_root;
}

/* Such as "8 x f32". Only a norm has a `width`. */
struct phrase collective_shape(collective kind, size_t count, size_t width, tutti_type type);

#endif
