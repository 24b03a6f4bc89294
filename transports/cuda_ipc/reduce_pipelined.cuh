/* Large reductions. A tile has one piece for each rank, and passes through three turns: all push
   each piece to its rank; that rank reduces it and hands it out; all copy the results.

   A stage holds the pieces pushed to its rank, by sender, and then the results, by reducer. */
#pragma once

#include "pipeline.cuh"
#include "reduce/reduce.cuh"

template <tutti_type type> class PipelinedReduce {
    /* How many ranks' packs a thread has in flight. */
    static constexpr int INPUTS = 4;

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

    DEVICE uint4 reduce_pack(uint4 own, int offset) const {
        Accumulator<type, uint4> result;
        const char *slots = input_slot(link.rank, lane.step - 1, 0) + offset;
#pragma unroll 1
        for (int first = 0; first < link.size; first += INPUTS) {
            uint4 inputs[INPUTS] = {};
#pragma unroll
            for (int i = 0; i < INPUTS; i++)
                if (first + i < link.size && first + i != link.rank)
                    inputs[i] = load_scratch((const uint4 *)(slots + (first + i) * args.piece));
#pragma unroll
            for (int i = 0; i < INPUTS; i++)
                if (first + i < link.size)
                    result.add(first + i, args.op, first + i == link.rank ? own : inputs[i]);
        }
        return result.finish(args.op, link.size);
    }

    DEVICE void reduce_own_piece(int turn, Dealer &dealer) const {
        size_t start = tiles.start(turn) + link.rank * args.piece;
        int length = tiles.length(turn) - link.rank * (int)args.piece;
        dealer.deal(1, args.piece, WARP * sizeof(uint4), [&](int, int row) {
            int at = row + (int)(threadIdx.x % WARP * sizeof(uint4));
            if (at >= length)
                return;
            uint4 result = reduce_pack(load_pack(args.send + start + at, length - at), at);
#pragma unroll 1
            for (int i = 0; i < (link.pull ? 1 : peers.count()); i++) {
                char *slot = result_slot(link.pull ? link.rank : peers[i], lane.step, link.rank);
                store_scratch((uint4 *)(slot + at), result);
            }
            store_pack(args.recv + start + at, result, length - at);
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
            if (link.x_prefetch & 1) tiles.prefetch(args.send, turn + 1); // TUNE
        });
    }
};
