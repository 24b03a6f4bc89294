/* Any collective, lowered to the two verbs of the direct transports. C and the kernels read this.

   Move: each sender has an extent of its `send` for each receiver, which puts it in its `recv`.
   Reduce: the same, but a receiver combines what it gets, in rank order, into one result.

   A large flow that gives every receiver the same result is cheaper in shares: each receiver gets,
   and works on, only its own share of the buffer, and then passes that to the collectors. */
#ifndef CORE_FLOW_H
#define CORE_FLOW_H

#include <stdbool.h>
#include <stddef.h>

#include "base/types.h"

#ifdef __CUDACC__
#define FLOW_FUNCTION __host__ __device__ __forceinline__
#else
#define FLOW_FUNCTION static inline
#endif

struct extent {
    size_t offset, bytes;
};

/* It wraps around from the last rank to rank 0. */
struct rank_range {
    int first, count;
};

/* An element of the call's type: in the low `bits`, or at `address` when the call runs. */
struct scalar {
    uint64_t bits;
    const void *address;
};

struct flow {
    const char *send;
    char *recv;
    size_t bytes; /* of the longest extent */
    size_t send_stride, recv_stride;
    size_t whole_bytes; /* of the buffer that the shares divide */
    struct rank_range senders, receivers;
    struct rank_range collectors; /* empty unless it is in shares */
    tutti_type type;
    tutti_op op;
    bool reduces;
    bool same_to_all; /* a sender has one extent for all receivers */
    bool own_lengths; /* a rank knows only its own extents, so `bytes` differs between ranks */
};

FLOW_FUNCTION bool flow_has_scalars(const struct flow *flow) {
    return flow->reduces && (int)flow->op == OP_SCALED_SUM;
}

FLOW_FUNCTION int range_position(struct rank_range range, int rank, int ranks) {
    return rank - range.first + (rank < range.first ? ranks : 0);
}

FLOW_FUNCTION bool range_holds(struct rank_range range, int rank, int ranks) {
    return range_position(range, rank, ranks) < range.count;
}

FLOW_FUNCTION int range_rank(struct rank_range range, int position, int ranks) {
    return range.first + position - (range.first + position >= ranks ? ranks : 0);
}

FLOW_FUNCTION int range_count_without(struct rank_range range, int skipped, int ranks) {
    return range.count - range_holds(range, skipped, ranks);
}

/* The range's ranks other than `skipped`, starting after it, so that ranks spread their traffic. */
FLOW_FUNCTION int range_rank_without(struct rank_range range, int index, int skipped, int ranks) {
    int position = range_position(range, skipped, ranks);
    position = position < range.count ? position + 1 + index : index;
    return range_rank(range, position - (position >= range.count ? range.count : 0), ranks);
}

/* The inverse: which of those `rank` is. */
FLOW_FUNCTION int range_index_without(struct rank_range range, int rank, int skipped, int ranks) {
    int position = range_position(range, skipped, ranks);
    int index = range_position(range, rank, ranks) - (position < range.count ? position + 1 : 0);
    return index + (index < 0 ? range.count : 0);
}

/* The part of `extent` that starts `from` bytes in, up to `most` bytes. It may be empty. */
FLOW_FUNCTION struct extent extent_part(struct extent extent, size_t from, size_t most) {
    from = from < extent.bytes ? from : extent.bytes;
    struct extent part = {extent.offset + from,
                          extent.bytes - from < most ? extent.bytes - from : most};
    return part;
}

FLOW_FUNCTION struct extent flow_share(const struct flow *flow, int receiver, int ranks) {
    struct extent whole = {0, flow->whole_bytes};
    return extent_part(
        whole, (size_t)range_position(flow->receivers, receiver, ranks) * flow->bytes, flow->bytes);
}

/* In the next two, `table` is NULL for extents of one length. Otherwise it holds this rank's extent
   for each receiver, and then its extent for each sender. */

/* What this rank sends to `receiver`. */
FLOW_FUNCTION struct extent flow_outgoing(const struct flow *flow, const struct extent *table,
                                          int receiver, int ranks) {
    if (flow->collectors.count > 0)
        return flow_share(flow, receiver, ranks);
    struct extent strided = {(size_t)receiver * flow->send_stride, flow->bytes};
    return table ? table[receiver] : strided;
}

/* Where this rank, `rank`, puts what it gets from `sender`, or its result. */
FLOW_FUNCTION struct extent flow_incoming(const struct flow *flow, const struct extent *table,
                                          int sender, int rank, int ranks) {
    if (flow->collectors.count > 0)
        return flow_share(flow, rank, ranks);
    struct extent strided = {(size_t)sender * flow->recv_stride, flow->bytes};
    return table ? table[ranks + sender] : strided;
}

#endif
