/* A small collective that only moves data, in one trip. Each thread exchanges one pack with one
   rank. */
#pragma once

#include "../coll_task.cuh"

template <class Traits> class OneShotMove : CollTask {
    const unsigned packs = coll.piece / PACK_BYTES, pack = threadIdx.x % packs;
    const int other = (int)(threadIdx.x / packs), at = (int)(part * coll.piece + pack * PACK_BYTES);
    int sent = 0;
    const char *from = nullptr;
    PackLoad own = {};

    DEVICE bool has_data(int sender, int receiver) const {
        return other < comm.size && range_holds(flow.senders, sender, comm.size) &&
               range_holds(flow.receivers, receiver, comm.size);
    }

    DEVICE void send() const {
        if (sent > 0 && other != comm.rank)
            channel.put(other, comm.rank * packs + pack, finish_load(own, from));
    }

    DEVICE bool receive() const {
        if (!has_data(other, comm.rank))
            return true;
        extent target = incoming(other);
        int available = (int)target.bytes - at;
        uint4 taken[] = {finish_load(own, from)};
        if (available <= 0 || (other == comm.rank && !own_copy_target(other)))
            return true;
        if (other != comm.rank && !channel.take(taken, {}, 1, threadIdx.x, 0, other))
            return false;
        store_pack(flow.recv + target.offset + at, taken[0], available);
        return true;
    }

  public:
    DEVICE explicit OneShotMove(const CollTask &task) : CollTask(task) {
        if (!has_data(comm.rank, other))
            return;
        extent source = outgoing(other);
        sent = (int)source.bytes - at;
        from = flow.send + source.offset + at;
        own = start_load(from, sent);
    }

    DEVICE void run() const {
        channel.packet_step([&] { send(); }, [&] { return receive(); });
    }
};
