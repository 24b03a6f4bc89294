/* Small calls, in one step with no fence: each word of data carries a mark in the same 64-bit
   store, so the receiver polls the data itself, in its own memory.

   The receiver zeroes each line that it has read, so no mark is ever stale. The end of its kernel
   orders that before the flag of its next step, which a peer needs before it reuses the line. The
   step's flags also tell a rank that only sends whether its call matched. */
#pragma once

#include "device/cuda/access.cuh"
#include "lane.cuh"
#include "reduce/reduce.cuh"

/* How many senders' lines a thread has in flight. */
constexpr int LINE_BATCH = 4;

DEVICE uint64_t mark_of(const ipc_link &link) {
    return (link.hash | 1) << 32;
}

DEVICE void push_line(const ipc_link &link, ulonglong2 *line, uint2 data) {
    store_flag_pair(line, {mark_of(link) | data.x, mark_of(link) | data.y});
}

/* Hands `take` line `index` of each sender, in rank order, except that it has no data for this
   rank. */
template <class Take>
DEVICE bool take_lines(const ipc_link &link, const Lane &lane, rank_range senders, int index,
                       Take take) {
    int end = senders.first + senders.count;
    for (int first = senders.first; first < end; first += LINE_BATCH) {
        ulonglong2 seen[LINE_BATCH] = {};
        auto is_peer = [&](int i) { return first + i < end && first + i != link.rank; };
        auto line_of = [&](int i) { return lane.lines(link.rank, first + i) + index; };
        /* Loads again only the lines that are missing. Gives the first such sender, or -1. */
        auto poll = [&] {
            int late = -1;
            auto has_mark = [&](int i) {
                return ((seen[i].x ^ mark_of(link)) | (seen[i].y ^ mark_of(link))) >> 32 == 0;
            };
#pragma unroll
            for (int i = 0; i < LINE_BATCH; i++)
                if (is_peer(i) && !has_mark(i))
                    seen[i] = load_flag_pair(line_of(i));
#pragma unroll
            for (int i = LINE_BATCH - 1; i >= 0; i--)
                if (is_peer(i) && !has_mark(i))
                    late = first + i;
            return late;
        };
        for (int late = poll(); late >= 0;)
            if (!spin_until(link, late, [&, awaited = late] { return (late = poll()) != awaited; }))
                return false;
#pragma unroll
        for (int i = 0; i < LINE_BATCH; i++) {
            if (is_peer(i))
                store_flag_pair(line_of(i), {0, 0});
            if (first + i < end)
                take(first + i, uint2{(uint32_t)seen[i].x, (uint32_t)seen[i].y});
        }
    }
    return true;
}

/* `push` and `take` get a line's index in the lane, its offset in the caller's buffer, and the
   bytes available from there. */
template <class Push, class Take>
DEVICE void one_shot(const ipc_link &link, Lane &lane, size_t bytes, uint32_t piece, Push push,
                     Take take) {
    if (lane.failed)
        return;
    size_t start = (size_t)blockIdx.x * piece;
    int length = (int)(bytes - start < piece ? bytes - start : piece);
    int peer = lane.peer();
    if (peer >= 0)
        lane.post_flag(peer);
    for (int index = (int)threadIdx.x; index * LINE_DATA < length; index += (int)blockDim.x)
        push(index, start + index * LINE_DATA, length - index * LINE_DATA);
    bool ok = peer < 0 || lane.await_flag(peer);
    for (int index = (int)threadIdx.x; ok && index * LINE_DATA < length; index += (int)blockDim.x)
        ok = take(index, start + index * LINE_DATA, length - index * LINE_DATA);
    lane.end_step(ok);
    lane.finish();
}

DEVICE void push_to_all(const ipc_link &link, const Lane &lane, rank_range receivers, int index,
                        uint2 data) {
    for (int to = receivers.first; to < receivers.first + receivers.count; to++)
        if (to != link.rank)
            push_line(link, lane.lines(to, link.rank) + index, data);
}

template <tutti_type type> DEVICE void reduce_one_shot(const reduce_args &args) {
    const ipc_link &link = args.link;
    Lane lane(link);
    rank_range all = {0, link.size};
    auto push = [&](int index, size_t offset, int available) {
        push_to_all(link, lane, all, index, load_pair(args.send + offset, available));
    };
    auto take = [&](int index, size_t offset, int available) {
        Accumulator<type, uint2> result;
        uint2 own = load_pair(args.send + offset, available);
        if (!take_lines(link, lane, all, index, [&](int rank, uint2 data) {
                result.add(rank, args.op, rank == link.rank ? own : data);
            }))
            return false;
        store_pair(args.recv + offset, result.finish(args.op, link.size), available);
        return true;
    };
    one_shot(link, lane, args.bytes, args.piece, push, take);
}

DEVICE void move_one_shot(const move_args &args) {
    const ipc_link &link = args.link;
    const struct move &move = args.move;
    Lane lane(link);
    bool receives = RANGE_HOLDS(move.receivers, link.rank);
    auto place_for = [&](int sender) { return move.recv + (size_t)sender * move.recv_stride; };
    auto push = [&](int index, size_t offset, int available) {
        if (!RANGE_HOLDS(move.senders, link.rank))
            return;
        uint2 data = load_pair(move.send + offset, available);
        push_to_all(link, lane, move.receivers, index, data);
        if (receives && place_for(link.rank) != move.send)
            store_pair(place_for(link.rank) + offset, data, available);
    };
    auto take = [&](int index, size_t offset, int available) {
        return !receives ||
               take_lines(link, lane, move.senders, index, [&](int sender, uint2 data) {
                   if (sender != link.rank)
                       store_pair(place_for(sender) + offset, data, available);
               });
    };
    one_shot(link, lane, move.bytes, args.piece, push, take);
}
