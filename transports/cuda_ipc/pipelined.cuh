/* Large collectives. The job's lanes take the pieces of each extent in turn, and a piece passes
   through up to three turns, with an exchange after each: its sender puts it in a stage; its
   receiver delivers or reduces it; and, in shares, the collectors copy that result.

   A stage holds a slot for each sender, and then one for each receiver's result. When pulling, a
   rank's own stage has just one of each. */
#pragma once

#include "task.cuh"

class Pipelined : Task {
    size_t longest;

    DEVICE size_t start(int turn) const {
        return ((size_t)turn * work.lanes + part) * work.piece;
    }

    /* `turn` may be negative, while the pipeline fills. */
    DEVICE bool has(int turn) const {
        return turn >= 0 && start(turn) < longest;
    }

    DEVICE uint32_t most_bytes(int turn) const {
        return (uint32_t)bytes_at({0, longest}, start(turn), work.piece);
    }

    DEVICE bool pulls_inputs() const {
        return link.pull && flow.same_to_all;
    }

    DEVICE char *input_slot(int sender, int receiver, uint32_t step) const {
        if (pulls_inputs())
            return lane.stage(sender, step);
        return lane.stage(receiver, step) +
               range_index_without(flow.senders, sender, receiver, link.size) * work.piece;
    }

    DEVICE char *result_slot(int receiver, int collector, uint32_t step) const {
        int index =
            link.pull ? 0 : range_index_without(flow.receivers, receiver, collector, link.size);
        return lane.stage(link.pull ? receiver : collector, step) +
               (link.stage_bytes - (index + 1) * work.piece);
    }

    DEVICE void send_pieces(int turn, Dealer &dealer) const {
        int peers = peer_count(flow.receivers);
        dealer.deal<RUN_BYTES>(
            pulls_inputs() && peers > 1 ? 1 : peers, most_bytes(turn), [&](int index, int at) {
                int to = peer_at(flow.receivers, index);
                extent piece = extent_part(outgoing(to), start(turn), work.piece);
                warp_copy<RUN_PACKS, SCRATCH, CALLERS>(input_slot(link.rank, to, lane.step) + at,
                                                       flow.send + piece.offset + at,
                                                       (int)piece.bytes - at);
            });
    }

    /* A broadcast in shares has no share for its root, which copies them all. */
    DEVICE void copy_own_pieces(int turn, Dealer &dealer) const {
        bool in_shares = flow.collectors.count > 0;
        dealer.deal<RUN_BYTES>(
            in_shares ? flow.receivers.count : is_in(flow.receivers), most_bytes(turn),
            [&](int position, int at) {
                int receiver = in_shares ? rank_at(flow.receivers, position) : link.rank;
                extent source = outgoing(receiver);
                if (char *place = own_copy_place(receiver))
                    warp_copy<RUN_PACKS, CALLERS, CALLERS>(
                        place + start(turn) + at, flow.send + source.offset + start(turn) + at,
                        bytes_at(source, start(turn), work.piece) - at);
            });
    }

    /* Copies into recv either the senders' pieces or, with `results`, the receivers' shares. */
    DEVICE void deliver_pieces(int turn, Dealer &dealer, bool results) const {
        rank_range sources = results ? flow.receivers : flow.senders;
        dealer.deal<RUN_BYTES>(peer_count(sources), most_bytes(turn), [&](int index, int at) {
            int from = peer_at(sources, index);
            extent piece =
                extent_part(results ? flow_share(&flow, from, link.size) : incoming(from),
                            start(turn), work.piece);
            const char *slot = results ? result_slot(from, link.rank, lane.step - 1)
                                       : input_slot(from, link.rank, lane.step - 1);
            warp_copy<RUN_PACKS, CALLERS, SCRATCH>(flow.recv + piece.offset + at, slot + at,
                                                   (int)piece.bytes - at);
        });
    }

    DEVICE int result_copies() const {
        int collectors = peer_count(flow.collectors);
        return link.pull && collectors > 1 ? 1 : collectors;
    }

    DEVICE void relay_piece(int turn, Dealer &dealer) const {
        const char *slot = input_slot(flow.senders.first, link.rank, lane.step - 1);
        int bytes = bytes_at(incoming(flow.senders.first), start(turn), work.piece);
        dealer.deal<RUN_BYTES>(result_copies(), (uint32_t)bytes, [&](int index, int at) {
            warp_copy<RUN_PACKS, SCRATCH, SCRATCH>(
                result_slot(link.rank, peer_at(flow.collectors, index), lane.step) + at, slot + at,
                bytes - at);
        });
    }

    /* All ranks are senders, and push. */
    template <tutti_type type> DEVICE uint4 reduce_pack(uint4 own, const char *slots) const {
        Accumulator<type, uint4> result;
#pragma unroll 1
        for (int first = 0; first < link.size; first += INPUT_BATCH) {
            uint4 inputs[INPUT_BATCH] = {};
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++) {
                int index = first + i - link.rank - 1 + (first + i < link.rank ? link.size : 0);
                if (first + i < link.size && index >= 0)
                    inputs[i] = load_scratch((const uint4 *)(slots + index * work.piece));
            }
            for_each_input(inputs, link.size - first, [&](int i, uint4 input) {
                result.add(first + i, flow.op, first + i == link.rank ? own : input,
                           scalar_of(first + i));
            });
        }
        return result.finish(flow.op, link.size);
    }

    DEVICE void reduce_piece(int turn, Dealer &dealer) const {
        extent place = extent_part(incoming(link.rank), start(turn), work.piece);
        const char *own = flow.send + outgoing(link.rank).offset + start(turn);
        const char *slots = lane.stage(link.rank, lane.step - 1);
        bool keeps = flow.collectors.count == 0 || is_in(flow.collectors);
        dealer.deal<WARP * sizeof(uint4)>(1, (uint32_t)place.bytes, [&](int, int row) {
            int at = row + thread_in_warp() * (int)sizeof(uint4), available = (int)place.bytes - at;
            if (available <= 0)
                return;
            uint4 pack = load_pack(own + at, available);
            with_type(flow.type, [&](auto type) {
                pack = reduce_pack<decltype(type)::value>(pack, slots + at);
            });
#pragma unroll 1
            for (int i = 0; i < result_copies(); i++)
                store_scratch(
                    (uint4 *)(result_slot(link.rank, peer_at(flow.collectors, i), lane.step) + at),
                    pack);
            if (keeps)
                store_pack(flow.recv + place.offset + at, pack, available);
        });
    }

    DEVICE void take_turn(int turn) const {
        Dealer dealer;
        if (has(turn - 1) && is_in(flow.receivers)) {
            if (flow.reduces) {
                reduce_piece(turn - 1, dealer);
            } else {
                relay_piece(turn - 1, dealer);
                deliver_pieces(turn - 1, dealer, false);
            }
        }
        if (has(turn) && is_in(flow.senders)) {
            send_pieces(turn, dealer);
            if (!flow.reduces)
                copy_own_pieces(turn, dealer);
        }
        if (has(turn - 2) && is_in(flow.collectors))
            deliver_pieces(turn - 2, dealer, true);
    }

  public:
    /* `longest` is the longest extent between any two ranks. */
    DEVICE Pipelined(const Task &task, size_t longest) : Task(task), longest(longest) {}

    DEVICE void run() const {
        int depth = flow.collectors.count > 0 ? 2 : 1;
#pragma unroll 1
        for (int turn = 0; has(0) && !lane.failed; turn++) {
            take_turn(turn);
            if (turn >= depth && !has(turn - depth + 1))
                break;
            lane.exchange();
        }
    }
};
