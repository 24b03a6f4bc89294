/* Small collectives, in one step with no fence: each word of data carries a mark in the same 64-bit
   store, so the receiver polls the data itself, in its own memory.

   The receiver zeroes each line that it has read, so no mark is ever stale. That is visible before
   the flag of its next step, which a peer needs before it reuses the line. The step's flags also
   tell a rank that only sends whether its call matched. */
#pragma once

#include "task.cuh"

class OneShot : Task {
    DEVICE size_t start() const {
        return (size_t)part * work.piece;
    }

    DEVICE uint64_t mark() const {
        return (work.hash | 1) << 32;
    }

    DEVICE bool has_mark(ulonglong2 line) const {
        return ((line.x ^ mark()) | (line.y ^ mark())) >> 32 == 0;
    }

    /* Calls `each` for every line of `parts` pieces, with the line's offset in its piece. */
    template <class Each> DEVICE void deal_lines(int parts, Each each) const {
        Dealer().deal<LINE_ROW_DATA>(
            parts, (uint32_t)bytes_at({0, flow.bytes}, start(), work.piece),
            [&](int index, int row) { each(index, row + thread_in_warp() * LINE_DATA); });
    }

    DEVICE void push() const {
        int fan_out = flow.same_to_all ? flow.receivers.count : 1;
        deal_lines(flow.same_to_all ? 1 : flow.receivers.count, [&](int first, int at) {
            extent source = outgoing(rank_at(flow.receivers, first));
            int available = bytes_at(source, start(), work.piece) - at;
            if (available <= 0)
                return;
            uint2 data = load_pair(flow.send + source.offset + start() + at, available);
#pragma unroll 1
            for (int position = first; position < first + fan_out; position++) {
                int to = rank_at(flow.receivers, position);
                if (to != link.rank)
                    store_flag_pair(lane.lines(to, link.rank) + at / LINE_DATA,
                                    {mark() | data.x, mark() | data.y});
                else if (char *place = own_copy_place(to))
                    store_pair(place + start() + at, data, available);
            }
        });
    }

    /* `seen` is what the line held when last loaded. */
    DEVICE bool take_line(int sender, int at, ulonglong2 seen, uint2 &data) const {
        ulonglong2 *line = lane.lines(link.rank, sender) + at / LINE_DATA;
        if (!has_mark(seen) && !spin_until(link, lane.call, sender,
                                           [&] { return has_mark(seen = load_flag_pair(line)); }))
            return false;
        store_flag_pair(line, {0, 0});
        data = {(uint32_t)seen.x, (uint32_t)seen.y};
        return true;
    }

    DEVICE bool deliver() const {
        bool ok = true;
        deal_lines(peer_count(flow.senders), [&](int index, int at) {
            int sender = peer_at(flow.senders, index);
            extent place = incoming(sender);
            int available = bytes_at(place, start(), work.piece) - at;
            uint2 data;
            if (available > 0 && ok && (ok = take_line(sender, at, {}, data)))
                store_pair(flow.recv + place.offset + start() + at, data, available);
        });
        return ok;
    }

    /* All ranks are senders. Only the arithmetic, and not the waiting, is compiled for each type.
     */
    template <class Known> DEVICE bool reduce_line(int at, uint2 own, uint2 &result) const {
        AnyAccumulator<uint2> sum;
#pragma unroll 1
        for (int first = 0; first < link.size; first += INPUT_BATCH) {
            ulonglong2 seen[INPUT_BATCH] = {};
            uint2 inputs[INPUT_BATCH] = {};
            bool ok = true;
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++)
                if (first + i < link.size && first + i != link.rank)
                    seen[i] = load_flag_pair(lane.lines(link.rank, first + i) + at / LINE_DATA);
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++) {
                inputs[i] = own;
                if (ok && first + i < link.size && first + i != link.rank)
                    ok = take_line(first + i, at, seen[i], inputs[i]);
            }
            if (!ok)
                return false;
            Known::with_type(flow.type, [&](auto type) {
                auto typed = sum.as<decltype(type)::value>();
                for_each_input(inputs, link.size - first, [&](int i, uint2 input) {
                    typed.add(first + i, flow.op, input, scalar_of(first + i));
                });
                if (first + INPUT_BATCH >= link.size)
                    result = typed.finish(flow.op, link.size);
                sum.keep(typed);
            });
        }
        return true;
    }

    template <class Known> DEVICE bool reduce() const {
        bool ok = true;
        extent place = incoming(link.rank);
        const char *own = flow.send + outgoing(link.rank).offset;
        deal_lines(1, [&](int, int at) {
            int available = bytes_at(place, start(), work.piece) - at;
            uint2 result = {};
            if (available > 0 && ok &&
                (ok = reduce_line<Known>(at, load_pair(own + start() + at, available), result)))
                store_pair(flow.recv + place.offset + start() + at, result, available);
        });
        return ok;
    }

  public:
    DEVICE explicit OneShot(const Task &task) : Task(task) {}

    /* `owes_fence`: the lane has used its scratch earlier in this kernel. A kernel's end would
       otherwise have released that. */
    template <class Known> DEVICE void run(bool owes_fence) const {
        if (!link.bells && lane.has_peer()) {
            /* Releases the last step's reads and zeroing. Pairs with the peer's await_flag. */
            if (owes_fence)
                fence_for_peers(link);
            lane.post_flag();
        }
        if (!lane.resumed && is_in(flow.senders))
            push();
        bool ok;
        if (link.bells) {
            /* The flag follows the data, so that a pause never comes between two lines. */
            ok = !__syncthreads_or(!lane.swap_flags());
        } else {
            __syncthreads(); /* in place, one thread's result lands on another's input */
            ok = !lane.has_peer() || lane.await_flag();
        }
        if (ok && is_in(flow.receivers))
            ok = Known::reduces && flow.reduces ? reduce<Known>() : deliver();
        lane.end_step(ok);
    }
};
