/* A small allreduce, reduce or reduce-scatter in one trip. Each thread puts one pack to every
   receiver, and reduces the packs that it gets. */
#pragma once

#include "../coll_task.cuh"

template <class Traits> class OneShotReduce : CollTask {
    static constexpr bool aligned = Traits::aligned;
    const int at = (int)(part * coll.piece + threadIdx.x * PACK_BYTES);
    PackLoad loads[Traits::ranks] = {}; /* for the rank so far ahead, or the first for all */

    DEVICE int available(extent whole) const {
        return threadIdx.x * PACK_BYTES < coll.piece ? (int)whole.bytes - at : 0;
    }

    DEVICE uint4 input_for(int distance) const {
        const char *from = flow.send + outgoing(rank_ahead(distance)).offset;
        return finish_load<aligned>(loads[distance], from);
    }

    DEVICE void send() const {
        const uint4 own = input_for(0);
#pragma unroll
        for (int i = 1; i < Traits::ranks && i < comm.size; i++)
            if (int to = rank_ahead(i); receives(to) && available(outgoing(to)) > 0)
                channel.put(to, comm.rank * BLOCK_THREADS + threadIdx.x,
                            flow.same_to_all ? uint4(own) : input_for(i));
    }

    DEVICE bool receive() const {
        extent target = incoming(comm.rank);
        Packs<Traits::ranks> inputs;
        if (!receives(comm.rank) || available(target) <= 0)
            return true;
        if (!channel.take(inputs.at, input_for(0), peer_mask(), threadIdx.x, BLOCK_THREADS))
            return false;
        store_pack<aligned>(flow.recv + target.offset + at,
                            reduce_inputs<Traits>(inputs, comm.size, flow), available(target));
        return true;
    }

  public:
    DEVICE explicit OneShotReduce(const CollTask &task) : CollTask(task) {
#pragma unroll
        for (int i = 0; i < Traits::ranks && i < (flow.same_to_all ? 1 : comm.size); i++) {
            extent source = outgoing(rank_ahead(i));
            loads[i] = start_load<aligned>(flow.send + source.offset + at, available(source));
        }
    }

    DEVICE void run() const {
        channel.packet_step([&] { send(); }, [&] { return receive(); });
    }
};
