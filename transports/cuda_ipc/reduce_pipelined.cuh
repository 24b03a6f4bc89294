/* Large reductions. A tile has one piece for each rank, and passes through three turns: all push
   each piece to its rank; that rank reduces it and hands it out; all copy the results.

   A stage holds the pieces pushed to its rank, by sender, and then the results, by reducer. */
#pragma once

#include "pipeline.cuh"
#include "reduce/reduce.cuh"

template <tutti_type type> class PipelinedReduce {
    /* A thread reduces PACKS packs, from INPUTS ranks at a time: what the registers allow. */
    static constexpr int PACKS = 1;
    static constexpr int INPUTS = 4;
    static constexpr int ROW = WARP * sizeof(uint4);

    const reduce_args &args;
    const ipc_link &link;
    Lane lane;
    Tiles tiles;
    Others peers;

    DEVICE char *input_slot(int owner, uint32_t step, int sender) const {
        return lane.stage(owner, step) + sender * args.piece;
    }

    DEVICE char *result_slot(int owner, uint32_t step, int reducer) const {
        return lane.stage(owner, step) + link.stage_bytes / 2 + reducer * args.piece;
    }

    DEVICE void push_inputs(int turn, Dealer &dealer) const {
        const char *tile = args.send + tiles.start(turn);
        int length = tiles.length(turn);
        dealer.deal(peers.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
            int at = peers[part] * (int)args.piece + offset;
            copy_run<SCRATCH, CALLERS>(input_slot(peers[part], lane.step, link.rank) + offset,
                                       tile + at, length - at);
        });
    }

    /* `offset` is this thread's place in the piece. With `whole`, all its packs are aligned and
       inside the buffer. */
    template <int packs, bool whole>
    DEVICE void reduce_packs(const char *own, char *out, int offset, int available) const {
        Accumulator<type, uint4> results[packs];
        for (int first = 0; first < link.size; first += INPUTS) {
            uint4 inputs[INPUTS][packs];
#pragma unroll
            for (int i = 0; i < INPUTS; i++) {
                const char *slot = input_slot(link.rank, lane.step - 1, first + i) + offset;
#pragma unroll
                for (int p = 0; p < packs; p++)
                    if (first + i == link.rank)
                        inputs[i][p] = whole ? load_streaming((const uint4 *)(own + p * ROW))
                                             : load_pack(own, available);
                    else if (first + i < link.size)
                        inputs[i][p] = load_scratch((const uint4 *)(slot + p * ROW));
            }
#pragma unroll
            for (int i = 0; i < INPUTS; i++)
#pragma unroll
                for (int p = 0; p < packs; p++)
                    if (first + i < link.size)
                        results[p].add(first + i, args.op, inputs[i][p]);
        }
#pragma unroll
        for (int p = 0; p < packs; p++) {
            uint4 result = results[p].finish(args.op, link.size);
            whole ? store_streaming((uint4 *)(out + p * ROW), result)
                  : store_pack(out, result, available);
            for (int i = 0; i < (link.pull ? 1 : peers.count()); i++) {
                char *slot = result_slot(link.pull ? link.rank : peers[i], lane.step, link.rank);
                store_scratch((uint4 *)(slot + offset + p * ROW), result);
            }
        }
    }

    DEVICE void reduce_own_piece(int turn, Dealer &dealer) const {
        size_t start = tiles.start(turn) + link.rank * args.piece;
        const char *own = args.send + start;
        char *out = args.recv + start;
        int length = tiles.length(turn) - link.rank * (int)args.piece;
        bool aligned = is_aligned(own, 16) && is_aligned(out, 16);
        dealer.deal(1, args.piece, PACKS * ROW, [&](int, int offset) {
            int at = offset + (int)(threadIdx.x % WARP * sizeof(uint4)), end = offset + PACKS * ROW;
            if (aligned && end <= length)
                return reduce_packs<PACKS, true>(own + at, out + at, at, 0);
#pragma unroll 1
            for (; at < end && at < length; at += ROW)
                reduce_packs<1, false>(own + at, out + at, at, length - at);
        });
    }

    DEVICE void copy_results(int turn, Dealer &dealer) const {
        char *tile = args.recv + tiles.start(turn);
        int length = tiles.length(turn);
        dealer.deal(peers.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
            int reducer = peers[part], at = reducer * (int)args.piece + offset;
            const char *slot = result_slot(link.pull ? reducer : link.rank, lane.step - 1, reducer);
            copy_run<CALLERS, SCRATCH>(tile + at, slot + offset, length - at);
        });
    }

  public:
    DEVICE explicit PipelinedReduce(const reduce_args &args)
        : args(args), link(args.link),
          lane(link), tiles{args.bytes, args.piece * link.size}, peers{{0, link.size}, link.rank} {}

    DEVICE void run() {
        pipeline(lane, tiles, 2, [&](int turn, Dealer &dealer) {
            if (tiles.has(turn - 1))
                reduce_own_piece(turn - 1, dealer);
            if (tiles.has(turn))
                push_inputs(turn, dealer);
            if (tiles.has(turn - 2))
                copy_results(turn - 2, dealer);
        });
    }
};
