/* Small collectives, in one step with no fence, as in NCCL's LL protocol: each 64-bit store holds 4
   bytes of data and a flag, so the receiver polls the data itself, in its own memory.

   The receiver zeroes each packet after reading it, so no packet flag is ever stale. The zeroing is
   visible before its next step flag, which a peer waits for before it reuses the packet. The step
   flags also tell a rank that only sends whether its call matched. */
#pragma once

#include "coll_task.cuh"

class OneShot : CollTask {
    DEVICE size_t start() const {
        return (size_t)part * coll.piece;
    }

    DEVICE uint64_t packet_flag() const {
        return (coll.hash | 1) << 32;
    }

    DEVICE bool has_arrived(ulonglong2 packet) const {
        return ((packet.x ^ packet_flag()) | (packet.y ^ packet_flag())) >> 32 == 0;
    }

    /* Calls `each` for every packet of `parts` pieces, with the packet's offset in its piece. */
    template <class Each> DEVICE void for_each_packet(int parts, Each each) const {
        WarpScheduler().distribute<LL_ROW_DATA>(
            parts, (uint32_t)bytes_at({0, flow.bytes}, start(), coll.piece),
            [&](int index, int row) { each(index, row + thread_in_warp() * LL_PACKET_DATA); });
    }

    DEVICE void push() const {
        int fan_out = flow.same_to_all ? flow.receivers.count : 1;
        for_each_packet(flow.same_to_all ? 1 : flow.receivers.count, [&](int first, int at) {
            extent source = outgoing(rank_at(flow.receivers, first));
            int available = bytes_at(source, start(), coll.piece) - at;
            if (available <= 0)
                return;
            uint2 data = load_pair(flow.send + source.offset + start() + at, available);
#pragma unroll 1
            for (int position = first; position < first + fan_out; position++) {
                int to = rank_at(flow.receivers, position);
                if (to != comm.rank)
                    store_flag_pair(channel.packets(to, comm.rank) + at / LL_PACKET_DATA,
                                    {packet_flag() | data.x, packet_flag() | data.y});
                else if (char *target = own_copy_target(to))
                    store_pair(target + start() + at, data, available);
            }
        });
    }

    /* `seen` is what the packet held when last loaded. */
    DEVICE bool take_packet(int sender, int at, ulonglong2 seen, uint2 &data) const {
        ulonglong2 *packet = channel.packets(comm.rank, sender) + at / LL_PACKET_DATA;
        if (!has_arrived(seen) && !spin_until(comm, channel.call, sender, [&] {
                return has_arrived(seen = load_flag_pair(packet));
            }))
            return false;
        store_flag_pair(packet, {0, 0});
        data = {(uint32_t)seen.x, (uint32_t)seen.y};
        return true;
    }

    DEVICE bool deliver() const {
        bool ok = true;
        for_each_packet(peer_count(flow.senders), [&](int index, int at) {
            int sender = peer_at(flow.senders, index);
            extent target = incoming(sender);
            int available = bytes_at(target, start(), coll.piece) - at;
            uint2 data;
            if (available > 0 && ok && (ok = take_packet(sender, at, {}, data)))
                store_pair(flow.recv + target.offset + start() + at, data, available);
        });
        return ok;
    }

    /* All ranks are senders. Only the arithmetic, and not the waiting, is compiled for each
       type. */
    template <class Traits> DEVICE bool reduce_packet(int at, uint2 own, uint2 &result) const {
        AnyAccumulator<uint2> sum;
#pragma unroll 1
        for (int first = 0; first < comm.size; first += INPUT_BATCH) {
            ulonglong2 seen[INPUT_BATCH] = {};
            uint2 inputs[INPUT_BATCH] = {};
            bool ok = true;
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++)
                if (first + i < comm.size && first + i != comm.rank)
                    seen[i] =
                        load_flag_pair(channel.packets(comm.rank, first + i) + at / LL_PACKET_DATA);
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++) {
                inputs[i] = own;
                if (ok && first + i < comm.size && first + i != comm.rank)
                    ok = take_packet(first + i, at, seen[i], inputs[i]);
            }
            if (!ok)
                return false;
            Traits::with_type(flow.type, [&](auto type) {
                auto typed = sum.as<decltype(type)::value>();
                for_each_input(inputs, comm.size - first, [&](int i, uint2 input) {
                    typed.add(first + i, flow.op, input, scalar_of(first + i));
                });
                if (first + INPUT_BATCH >= comm.size)
                    result = typed.finish(flow.op, comm.size);
                sum.keep(typed);
            });
        }
        return true;
    }

    template <class Traits> DEVICE bool reduce() const {
        bool ok = true;
        extent target = incoming(comm.rank);
        const char *own = flow.send + outgoing(comm.rank).offset;
        for_each_packet(1, [&](int, int at) {
            int available = bytes_at(target, start(), coll.piece) - at;
            uint2 result = {};
            if (available > 0 && ok &&
                (ok = reduce_packet<Traits>(at, load_pair(own + start() + at, available), result)))
                store_pair(flow.recv + target.offset + start() + at, result, available);
        });
        return ok;
    }

  public:
    DEVICE explicit OneShot(const CollTask &task) : CollTask(task) {}

    /* `needs_fence`: the channel has already used its scratch in this kernel. Otherwise the end of
       the previous kernel has released those accesses. */
    template <class Traits> DEVICE void run(bool needs_fence) const {
        if (!comm.doorbells && channel.has_peer()) {
            /* Releases the last step's reads and zeroing. Pairs with the peer's await_flag. */
            if (needs_fence)
                fence_for_peers(comm);
            channel.post_flag();
        }
        if (!channel.resumed && is_in(flow.senders))
            push();
        bool ok;
        if (comm.doorbells) {
            /* The flag follows the data, so that a pause never comes between two packets. */
            ok = !__syncthreads_or(!channel.exchange_flags());
        } else {
            __syncthreads(); /* in place, one thread's result lands on another's input */
            ok = !channel.has_peer() || channel.await_flag();
        }
        if (ok && is_in(flow.receivers))
            ok = Traits::reduces && flow.reduces ? reduce<Traits>() : deliver();
        channel.end_step(ok);
    }
};
