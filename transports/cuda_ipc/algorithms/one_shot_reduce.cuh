/* A small allreduce, reduce or reduce-scatter in one trip. Each thread puts one pack to every
   receiver, and reduces the packs that it gets. */
#pragma once

#include "../coll_task.cuh"

template <class Traits> class OneShotReduce : CollTask {
    static constexpr bool aligned = Traits::aligned;
    const int at = (int)(part * coll.piece + threadIdx.x * PACK_BYTES);
    const PackLoad own = start_load<aligned>(input_for(comm.rank), available(comm.rank));

    DEVICE const char *input_for(int receiver) const {
        return flow.send + outgoing(receiver).offset + at;
    }

    DEVICE int available(int receiver) const {
        return threadIdx.x * PACK_BYTES < coll.piece ? (int)outgoing(receiver).bytes - at : 0;
    }

    DEVICE void put(int receiver, uint4 pack) const {
        if (receives(receiver) && available(receiver) > 0)
            channel.put(receiver, comm.rank * BLOCK_THREADS + threadIdx.x, pack);
    }

    DEVICE void send_own() const {
#pragma unroll 1
        for (int i = 1; i < comm.size && available(comm.rank) > 0; i++)
            put(rank_ahead(i), finish_load<aligned>(own, input_for(comm.rank)));
    }

    /* For a reduce-scatter, with several loads in flight. */
    DEVICE void send_shares() const {
        constexpr int BATCH = 4;
#pragma unroll 1
        for (int first = 1; first < comm.size; first += BATCH) {
            int count = comm.size - first < BATCH ? comm.size - first : BATCH;
            uint4 packs[BATCH];
            load_packs(
                packs, count, [&](int i) { return input_for(rank_ahead(first + i)); },
                [&](int i) { return available(rank_ahead(first + i)); });
            for_each_pack(packs, count,
                          [&](int i, uint4 pack) { put(rank_ahead(first + i), pack); });
        }
    }

    DEVICE bool receive() const {
        Packs<Traits::ranks> inputs;
        if (!receives(comm.rank) || available(comm.rank) <= 0)
            return true;
        if (!channel.take(inputs.at, finish_load<aligned>(own, input_for(comm.rank)), peer_mask(),
                          threadIdx.x, BLOCK_THREADS))
            return false;
        store_pack<aligned>(flow.recv + incoming(comm.rank).offset + at,
                            reduce_inputs<Traits>(inputs, comm.size, flow), available(comm.rank));
        return true;
    }

  public:
    DEVICE explicit OneShotReduce(const CollTask &task) : CollTask(task) {}

    DEVICE void run() const {
        channel.packet_step([&] { flow.same_to_all ? send_own() : send_shares(); },
                            [&] { return receive(); });
    }
};
