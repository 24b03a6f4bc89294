/* A medium allreduce in two trips, with no fence. A channel has a piece for each rank, its owner,
   which reduces it and puts the result to all. Each warp sends rows of one owner's piece, and later
   takes their results. In between, each thread reduces one pack of this rank's piece. */
#pragma once

#include "../coll_task.cuh"

/* A thread has BATCH packs in flight. */
template <class Traits, int BATCH> class TwoShot : CollTask {
    static constexpr bool aligned = Traits::aligned;

    const int owner = (int)(threadIdx.x / WARP % comm.size);
    /* The first pack of that piece that this thread sends, and the distance to its next. */
    const int first = (int)(threadIdx.x / WARP / comm.size * WARP) + thread_in_warp(),
              stride = (int)(BLOCK_THREADS / WARP / comm.size * WARP);
    const int bytes = owner == comm.rank || first >= stride ? 0 : bytes_of(owner);
    PackLoad loads[BATCH];

    DEVICE int start_of(int rank) const {
        return (int)((part * comm.size + rank) * coll.piece);
    }

    DEVICE int bytes_of(int rank) const {
        int rest = (int)flow.bytes - start_of(rank);
        return rest < (int)coll.piece ? rest : (int)coll.piece;
    }

    /* The results' packets follow the inputs'. */
    DEVICE unsigned packets_of(int sender, bool are_results) const {
        return (are_results * comm.size + sender) * BLOCK_THREADS;
    }

    /* How many packs there are in the batch that starts at `pack`. */
    DEVICE int count_from(int pack) const {
        int count = 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            count += (pack + i * stride) * PACK_BYTES < bytes;
        return count;
    }

    DEVICE void start_loads(int pack) {
#pragma unroll
        for (int i = 0, at = pack * PACK_BYTES; i < BATCH; i++, at += stride * PACK_BYTES)
            loads[i] = start_load<aligned>(flow.send + start_of(owner) + at, bytes - at);
    }

    DEVICE void scatter() {
#pragma unroll 1
        for (int pack = first; pack * PACK_BYTES < bytes; pack += BATCH * stride) {
            uint4 packs[BATCH];
            if (pack > first)
                start_loads(pack);
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                packs[i] = finish_load<aligned>(loads[i], flow.send);
            for_each_pack(packs, count_from(pack), [&](int i, uint4 input) {
                channel.put(owner, packets_of(comm.rank, false) + pack + i * stride, input);
            });
        }
    }

    DEVICE bool reduce() const {
        int at = start_of(comm.rank) + (int)threadIdx.x * PACK_BYTES,
            available = bytes_of(comm.rank) - (int)threadIdx.x * PACK_BYTES;
        if (available <= 0)
            return true;
        Packs<Traits::ranks> inputs;
        uint4 own = finish_load<aligned>(start_load<aligned>(flow.send + at, available), flow.send);
        if (!channel.take<true>(inputs.at, own, peer_mask(), threadIdx.x, BLOCK_THREADS))
            return false;
        const uint4 result = reduce_inputs<Traits>(inputs, comm.size, flow);
#pragma unroll 1
        for (int i = 1; i < comm.size; i++)
            channel.put(rank_ahead(i), packets_of(comm.rank, true) + threadIdx.x, result);
        store_pack<aligned>(flow.recv + at, result, available);
        return true;
    }

    DEVICE bool gather() const {
#pragma unroll 1
        for (int pack = first; pack * PACK_BYTES < bytes; pack += BATCH * stride) {
            uint4 results[BATCH];
            int count = count_from(pack);
            if (!channel.take<true>(results, {}, (1U << count) - 1, packets_of(owner, true) + pack,
                                    stride, owner, 0))
                return false;
            for_each_pack(results, count, [&](int i, uint4 result) {
                int at = (pack + i * stride) * PACK_BYTES;
                store_pack<aligned>(flow.recv + start_of(owner) + at, result, bytes - at);
            });
        }
        return true;
    }

  public:
    DEVICE explicit TwoShot(const CollTask &task) : CollTask(task) {
        start_loads(first);
    }

    DEVICE void run() {
        channel.packet_step([&] { scatter(); }, [&] { return reduce() && gather(); });
    }
};

template <class Traits>
using TwoShotAllreduce = TwoShot<Traits, (Traits::ranks < 4 ? Traits::ranks : 4)>;
/* With fewer instructions, for pieces that give each thread two packs at most. */
template <class Traits> using ShortTwoShotAllreduce = TwoShot<Traits, 2>;
