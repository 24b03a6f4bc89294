/* allreduce_rms_norm in one trip: each rank puts its rows to all, and sums them itself. */
#pragma once

#include "norm_packets.cuh"

template <class Traits> struct NormOneShot : NormPacketTask {
    using NormPacketTask::NormPacketTask;
    static constexpr tutti_type TYPE = Traits::type;
    static constexpr int HELD_FOR_EACH = Traits::ranks; /* packs, as a thread receives one */
    static constexpr bool MAY_SPREAD = Traits::ranks > 2;

    /* Of a thread's i-th pack. Only the threads of a pair have more than one, and they have one
     * sender. */
    DEVICE unsigned packet_of(int sender, int i) const {
        return (comm.size == 2 ? i : sender) * BLOCK_THREADS + threadIdx.x;
    }

    DEVICE void send(int i, uint4 pack) const {
#pragma unroll 1
        for (int distance = 1; distance < comm.size; distance++)
            channel.put(rank_ahead(distance), packet_of(comm.rank, i), pack);
    }

    DEVICE bool relay() const {
        return true;
    }

    /* Adds the peers' inputs to this rank's, from the thread's pack `first` on. */
    template <int count> DEVICE bool receive(int first, Packs<count> &packs) const {
        if constexpr (Traits::ranks == 2) {
            Packs<count> theirs;
            const int peer = 1 - comm.rank;
            bool ok = channel.take(theirs.at, {}, (1U << count) - 1, packet_of(peer, first),
                                   BLOCK_THREADS, peer, 0);
            /* The order of two does not matter. */
#pragma unroll
            for (int i = 0; i < count; i++)
                packs.at[i] = add_packs<TYPE>(packs.at[i], theirs.at[i]);
            return ok;
        } else {
            static_assert(count == 1);
            const unsigned stride = comm.size == 2 ? 0 : BLOCK_THREADS;
            Packs<Traits::ranks> inputs;
            bool ok =
                channel.take(inputs.at, packs.at[0], peer_mask(), packet_of(0, first), stride);
            packs.at[0] = reduce_inputs<Traits>(inputs, comm.size, flow);
            return ok;
        }
    }

    DEVICE void run() const {
        run_in_batch(*this);
    }
};
