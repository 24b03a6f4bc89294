/* allreduce_rms_norm in two trips, with no fence. Each rank sums the packs of a share of the
   block's threads, and puts them to all. A pack is summed by another thread than the one that
   normalises it, so a rank puts to itself too. */
#pragma once

#include "norm_packets.cuh"

template <class Traits> struct NormTwoShot : NormPacketTask {
    using NormPacketTask::NormPacketTask;
    static constexpr tutti_type TYPE = Traits::type;
    static constexpr int HELD_FOR_EACH = 1;
    static constexpr bool MAY_SPREAD = false;

    DEVICE int owner() const {
        return (int)(threadIdx.x / work.share_threads);
    }

    /* The sums' packets follow the inputs', which have a block's worth for each sender. */
    DEVICE unsigned sum_packet(int i, unsigned thread) const {
        return (comm.size + i) * BLOCK_THREADS + thread;
    }

    DEVICE void send(int i, uint4 pack) const {
        channel.put(owner(),
                    comm.rank * BLOCK_THREADS + (i - owner()) * work.share_threads.value +
                        threadIdx.x,
                    pack);
    }

    /* Between the two trips: this rank's share of the sums. */
    DEVICE bool relay() const {
        const unsigned i = threadIdx.x / work.share_threads;
        const unsigned thread = (comm.rank - i) * work.share_threads.value + threadIdx.x;
        if (i >= work.packs || thread >= threads())
            return true;
        Packs<Traits::ranks> inputs;
        if (!channel.take(inputs.at, {}, (1U << comm.size) - 1, threadIdx.x, BLOCK_THREADS))
            return false;
        const uint4 sum = reduce_inputs<Traits>(inputs, comm.size, flow);
#pragma unroll 1
        for (int distance = 0; distance < comm.size; distance++)
            channel.put(rank_ahead(distance), sum_packet(i, thread), sum);
        return true;
    }

    /* The sums, from the thread's pack `first` on. */
    template <int count> DEVICE bool receive(int first, Packs<count> &packs) const {
        return channel.take(packs.at, {}, (1U << count) - 1, sum_packet(first, threadIdx.x),
                            BLOCK_THREADS, owner(), 0);
    }

    DEVICE void run() const {
        run_in_batch(*this);
    }
};
