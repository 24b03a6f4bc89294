/* One channel's part in one collective: the base class of every algorithm.

   An algorithm is a class template on KernelTraits. Its constructor may start loading inputs, but
   must not use the channel, which may not be open yet. `run` does the rest. */
#pragma once

#include "block.cuh"
#include "device/cuda/channel.cuh"
#include "sums.cuh"

/* What is known about a kernel's collectives at compile time: their type, if they are sums; that
   coll_work.is_aligned holds; and the most ranks of an algorithm on packets. */
constexpr int ANY = -1, MOVES = -2;
template <int element = ANY, bool is_aligned = false, int most_ranks = MAX_PACKET_RANKS>
struct KernelTraits {
    static constexpr bool reduces = element != MOVES, any_type = element == ANY,
                          aligned = is_aligned;
    static constexpr tutti_type type = element < 0 ? TUTTI_U8 : (tutti_type)element;
    static constexpr int ranks = most_ranks;

    static DEVICE tutti_op op(tutti_op given) {
        return any_type || given == TUTTI_AVG ? given : TUTTI_SUM;
    }

    template <class Work> static DEVICE void with_type(tutti_type given, Work work) {
        if constexpr (any_type)
            ::with_type(given, work);
        else
            work(std::integral_constant<tutti_type, type>());
    }
};

/* The bytes of an extent from `from` on, up to `most`. */
DEVICE int bytes_at(extent whole, size_t from, uint32_t most) {
    return (int)extent_part(whole, from, most).bytes;
}

/* References, so that a batch kernel can leave all this in shared memory. */
struct CollTask {
    const dev_comm &comm;
    const coll_work &coll;
    const struct flow &flow;
    const extent *const &table;
    const char *const &args; /* from the algorithm's pack_args, or NULL */
    Channel &channel;
    const uint32_t &part;  /* which of the collective's channels this is */
    const size_t &longest; /* extent between any two ranks */

    DEVICE bool is_in(rank_range range) const {
        return range_holds(range, comm.rank, comm.size);
    }

    DEVICE bool receives(int rank) const {
        return flow.receivers.count == comm.size || range_holds(flow.receivers, rank, comm.size);
    }

    DEVICE int rank_at(rank_range range, int position) const {
        return range_rank(range, position, comm.size);
    }

    /* Ranks that each start with their next one keep all the links busy. */
    DEVICE int rank_ahead(int distance) const {
        return rank_at({comm.rank, comm.size}, distance);
    }

    /* A bit for each, of at most MAX_PACKET_RANKS. */
    DEVICE unsigned peer_mask() const {
        return ((1U << comm.size) - 1) ^ 1U << comm.rank;
    }

    DEVICE int peer_count(rank_range range) const {
        return range_count_without(range, comm.rank, comm.size);
    }

    DEVICE int peer_at(rank_range range, int index) const {
        return range_rank_without(range, index, comm.rank, comm.size);
    }

    DEVICE extent outgoing(int receiver) const {
        return flow_outgoing(&flow, table, receiver, comm.size);
    }

    DEVICE extent incoming(int sender) const {
        return flow_incoming(&flow, table, sender, comm.rank, comm.size);
    }

    /* Where in this rank's own recv its data for `receiver` must also be copied, or NULL. */
    DEVICE char *own_copy_target(int receiver) const {
        char *target =
            flow.recv +
            (flow.collectors.count > 0 ? outgoing(receiver) : incoming(comm.rank)).offset;
        return flow.reduces || target == flow.send + outgoing(receiver).offset ? nullptr : target;
    }
};
