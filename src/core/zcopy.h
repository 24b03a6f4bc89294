/* Zero-copy collectives, which run in the ranks' own buffers. C and the kernels read this.

   A rank whose buffers lie in regions opens a large call by posting a descriptor of them. If all do
   so, and name the same regions, each runs its operations in the peers' buffers. Otherwise all
   stage the call. Naming the same regions shows that each still has the others' parts mapped. */
#ifndef CORE_ZCOPY_H
#define CORE_ZCOPY_H

#include "core/flow.h"

struct zcopy_desc {
    uint64_t send_serial, recv_serial; /* of the regions; 0 for a side that no peer touches */
    size_t send_at, recv_at;           /* in the rank's parts of them */
};

/* One rank's parts of those regions, as this rank addresses them. */
struct part_bases {
    char *send, *recv;
};

/* Where this rank reads a rank's input, and writes its output. */
struct peer_buffers {
    const char *send;
    char *recv;
};

/* Reads the inputs of `from`, combines them if they are several, and writes to each of `to`. */
struct zcopy_op {
    struct rank_range from, to;
    size_t bytes;
};

/* Senders write, since remote reads are the slow direction; but a lone sender would leave the
   other ranks idle. */
FLOW_FUNCTION bool flow_pushes(const struct flow *flow) {
    return !flow->reduces && flow->senders.count > 1;
}

FLOW_FUNCTION bool zcopy_descs_match(struct zcopy_desc a, struct zcopy_desc b) {
    return a.send_serial == b.send_serial && a.recv_serial == b.recv_serial;
}

/* Narrows this rank's descriptor to the extents that `worker` touches. */
FLOW_FUNCTION struct zcopy_desc zcopy_desc_for(struct zcopy_desc desc, const struct flow *flow,
                                               const struct extent *table, int worker, int rank,
                                               int ranks) {
    desc.send_at += flow_outgoing(flow, table, worker, ranks).offset;
    desc.recv_at += flow->collectors.count > 0
                        ? flow_share(flow, worker, ranks).offset
                        : flow_incoming(flow, table, worker, rank, ranks).offset;
    return desc;
}

/* By integers, since a side that is not used may be NULL. */
FLOW_FUNCTION char *address_at(const char *base, size_t offset) {
    return (char *)((uintptr_t)base + offset);
}

/* Where this rank works in the buffers of `owner`, which posted the narrowed descriptor. When
   pushing, `send` is this rank's own input for the owner. */
FLOW_FUNCTION struct peer_buffers
zcopy_peer_buffers(const struct flow *flow, const struct extent *table, struct part_bases bases,
                   struct zcopy_desc desc, int owner, int rank, int ranks) {
    struct peer_buffers buffers = {address_at(bases.send, desc.send_at),
                                   address_at(bases.recv, desc.recv_at)};
    /* A relayed broadcast's root has no share, and copies its whole buffer for itself. */
    bool has_no_share = flow->collectors.count > 0 && !range_holds(flow->receivers, rank, ranks);
    if (owner == rank || flow_pushes(flow))
        buffers.send = address_at(
            flow->send, has_no_share ? 0 : flow_outgoing(flow, table, owner, ranks).offset);
    if (owner == rank)
        buffers.recv = address_at(
            flow->recv, has_no_share ? 0 : flow_incoming(flow, table, rank, rank, ranks).offset);
    return buffers;
}

FLOW_FUNCTION int zcopy_op_count(const struct flow *flow, int rank, int ranks) {
    return flow_pushes(flow) && !flow->same_to_all ? flow->receivers.count : 1;
}

FLOW_FUNCTION struct zcopy_op zcopy_op_at(const struct flow *flow, const struct extent *table,
                                          int index, int rank, int ranks) {
    struct rank_range own = {rank, 1};
    struct zcopy_op op = {own, own, flow->whole_bytes};
    if (flow_pushes(flow)) {
        /* Each rank starts with another receiver, which keeps all the links busy. */
        struct rank_range one = {(rank + 1 + index) % ranks, 1};
        op.from = flow->same_to_all ? own : one;
        op.to = flow->same_to_all ? flow->receivers : one;
        op.bytes = flow_outgoing(flow, table, op.to.first, ranks).bytes;
    } else if (range_holds(flow->receivers, rank, ranks)) {
        op.from = flow->senders;
        op.to = flow->collectors.count > 0 ? flow->collectors : own;
        op.bytes = flow_incoming(flow, table, rank, rank, ranks).bytes;
    }
    return op;
}

#endif
