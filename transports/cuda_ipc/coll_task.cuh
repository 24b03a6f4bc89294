/* One channel's part in one collective. */
#pragma once

#include "block.cuh"
#include "channel.cuh"
#include "reduce/reduce.cuh"

/* What is known about a kernel's collectives at compile time. Code that this rules out is never
   instantiated, which saves most of the build time. */
constexpr int ANY = -1, MOVES = -2;
template <int single = ANY, int element = ANY> struct KernelTraits {
    static constexpr bool one_shot = single == ANY || single == SINGLE_ONE_SHOT,
                          zcopy = single == ANY || single == SINGLE_ZCOPY,
                          large = single != SINGLE_ONE_SHOT, reduces = element != MOVES,
                          any_type = element == ANY;

    template <class Work> static DEVICE void with_type(tutti_type type, Work work) {
        if constexpr (any_type)
            ::with_type(type, work);
        else if constexpr (reduces)
            work(std::integral_constant<tutti_type, (tutti_type)element>());
    }
};

struct CollTask {
    const ipc_dev_comm &comm;
    const coll_work &coll;
    const struct flow &flow;
    const extent *table;
    Channel &channel;
    uint32_t part; /* which of the collective's channels this is */

    DEVICE bool is_in(rank_range range) const {
        return range_holds(range, comm.rank, comm.size);
    }

    DEVICE int rank_at(rank_range range, int position) const {
        return range_rank(range, position, comm.size);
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

    DEVICE const uint64_t &scalar_of(int rank) const {
        return block_shared<Shared>().preambles[rank].value;
    }
};

/* The bytes of an extent from `from` on, up to `most`. */
DEVICE int bytes_at(extent whole, size_t from, uint32_t most) {
    return (int)extent_part(whole, from, most).bytes;
}

/* A thread holds the inputs of this many ranks in flight. */
constexpr int INPUT_BATCH = 4;

/* Passes `take` the first `count` of a batch. Rotating the registers lets the loop stay rolled,
   which keeps a reduction's code to a quarter. */
template <class Pack, int size, class Take>
DEVICE void for_each_input(Pack (&batch)[size], int count, Take take) {
#pragma unroll 1
    for (int i = 0; i < count && i < size; i++) {
        take(i, batch[0]);
#pragma unroll
        for (int j = 1; j < size; j++)
            batch[j - 1] = batch[j];
    }
}
