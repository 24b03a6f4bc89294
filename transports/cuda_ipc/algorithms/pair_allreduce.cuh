/* A medium allreduce of two ranks in one trip. A second trip would save them no bytes, and the one
   peer can have all of a channel's packets, so each thread exchanges several packs. */
#pragma once

#include "../coll_task.cuh"

template <class Traits> class PairAllreduce : CollTask {
    static constexpr bool aligned = Traits::aligned;
    static constexpr int STRIDE = BLOCK_THREADS * PACK_BYTES;
    const int first = (int)(part * coll.piece + threadIdx.x * PACK_BYTES);
    const int end = (int)extent_part({0, flow.bytes}, (part + 1) * coll.piece, 0).offset;
    const int count = first < end ? (end - first + STRIDE - 1) / STRIDE : 0;
    PackLoad loads[PAIR_PACKS];

    DEVICE uint4 own(int i) const {
        return finish_load<aligned>(loads[i], flow.send);
    }

    DEVICE void send() const {
#pragma unroll
        for (int i = 0; i < PAIR_PACKS; i++)
            if (i < count)
                channel.put(1 - comm.rank, threadIdx.x + i * BLOCK_THREADS, own(i));
    }

    DEVICE bool receive() const {
        uint4 theirs[PAIR_PACKS];
        if (count == 0)
            return true;
        if (count == PAIR_PACKS)
            channel.expect(threadIdx.x + (PAIR_PACKS - 1) * BLOCK_THREADS);
        if (!channel.take(theirs, {}, (1U << count) - 1, threadIdx.x, BLOCK_THREADS, 1 - comm.rank,
                          0))
            return false;
        Packs<2 * PAIR_PACKS> inputs;
#pragma unroll
        for (int i = 0; i < PAIR_PACKS; i++) {
            inputs.at[2 * i] = comm.rank == 0 ? own(i) : theirs[i];
            inputs.at[2 * i + 1] = comm.rank == 0 ? theirs[i] : own(i);
        }
        const auto results = reduce_rows<Traits, PAIR_PACKS, 2>(inputs, 2, flow.type, flow.op);
#pragma unroll
        for (int i = 0, at = first; i < PAIR_PACKS; i++, at += STRIDE)
            store_pack<aligned>(flow.recv + at, results.at[i], end - at);
        return true;
    }

  public:
    DEVICE explicit PairAllreduce(const CollTask &task) : CollTask(task) {
#pragma unroll
        for (int i = 0, at = first; i < PAIR_PACKS; i++, at += STRIDE)
            loads[i] = start_load<aligned>(flow.send + at, end - at);
    }

    DEVICE void run() const {
        channel.packet_step([&] { send(); }, [&] { return receive(); });
    }
};
