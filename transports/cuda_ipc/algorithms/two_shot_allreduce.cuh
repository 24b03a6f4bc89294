/* A medium allreduce in two trips, with no fence. A channel has a piece for each rank, which
   reduces it and puts the result to all. A thread handles one pack of every piece. */
#pragma once

#include "../coll_task.cuh"

template <class Traits> class TwoShotAllreduce : CollTask {
    static constexpr bool aligned = Traits::aligned;
    /* A thread past the piece has no data. */
    const int first = threadIdx.x * PACK_BYTES < coll.piece
                          ? (int)(part * comm.size * coll.piece + threadIdx.x * PACK_BYTES)
                          : (int)flow.bytes;
    unsigned owners = 0;                /* a bit for each rank in whose piece it has data */
    PackLoad loads[Traits::ranks] = {}; /* for the rank so far ahead */

    DEVICE int at(int owner) const {
        return first + owner * (int)coll.piece;
    }

    DEVICE int available(int owner) const {
        return !(owners >> owner & 1) ? 0 : aligned ? PACK_BYTES : (int)flow.bytes - at(owner);
    }

    /* The results' packets follow the inputs'. */
    DEVICE unsigned packet_of(int sender, bool is_result) const {
        return (is_result * comm.size + sender) * BLOCK_THREADS + threadIdx.x;
    }

    template <class Work> DEVICE void for_each_rank(int from, Work work) const {
#pragma unroll
        for (int i = from; i < Traits::ranks && i < comm.size; i++)
            work(i);
    }

    DEVICE void scatter() const {
        for_each_rank(1, [&](int i) {
            if (owners >> rank_ahead(i) & 1)
                channel.put(rank_ahead(i), packet_of(comm.rank, false),
                            finish_load<aligned>(loads[i], flow.send));
        });
    }

    DEVICE bool reduce_own(uint4 &result) const {
        Packs<Traits::ranks> inputs;
        if (!channel.take(inputs.at, finish_load<aligned>(loads[0], flow.send), peer_mask(),
                          packet_of(0, false), BLOCK_THREADS))
            return false;
        result = reduce_inputs<Traits>(inputs, comm.size, flow);
        for_each_rank(
            1, [&](int i) { channel.put(rank_ahead(i), packet_of(comm.rank, true), result); });
        return true;
    }

    DEVICE bool gather(uint4 own) const {
        uint4 results[Traits::ranks];
        if (!channel.take(results, own, owners & peer_mask(), packet_of(0, true), BLOCK_THREADS))
            return false;
        for_each_rank(0, [&](int owner) {
            store_pack<aligned>(flow.recv + at(owner), results[owner], available(owner));
        });
        return true;
    }

  public:
    DEVICE explicit TwoShotAllreduce(const CollTask &task) : CollTask(task) {
        for_each_rank(
            0, [&](int owner) { owners |= (unsigned)(at(owner) < (int)flow.bytes) << owner; });
        for_each_rank(0, [&](int i) {
            loads[i] = start_load<aligned>(flow.send + at(rank_ahead(i)), available(rank_ahead(i)));
        });
    }

    DEVICE void run() const {
        uint4 result = {};
        channel.packet_step([&] { scatter(); },
                            [&] {
                                return owners == 0 ||
                                       ((!(owners >> comm.rank & 1) || reduce_own(result)) &&
                                        gather(result));
                            });
    }
};
