/* Reduces one piece of a pipelined collective: this rank's own input with the peers' from their
   slots. */
#pragma once

#include "coll_task.cuh"

struct Reducer {
    int rank, ranks;
    tutti_type element;
    tutti_op op;
    const char *own;
    char *out; /* NULL if this rank keeps no result */
    uint32_t read_staging, written_staging;
    int copies; /* of the result, for the collectors */

    DEVICE const uint4 *input(int sender, int at) const {
        return (const uint4 *)(block_shared<Shared>().input_slots[sender] + (read_staging + at));
    }

    DEVICE uint4 *result(int copy, int at) const {
        return (uint4 *)(block_shared<Shared>().result_slots[copy] + (written_staging + at));
    }

    template <tutti_type type> DEVICE uint4 reduce_pack(uint4 own_pack, int at) const {
        Accumulator<type, uint4> sum;
#pragma unroll 1
        for (int first = 0; first < ranks; first += INPUT_BATCH) {
            uint4 inputs[INPUT_BATCH] = {};
#pragma unroll
            for (int i = 0; i < INPUT_BATCH; i++)
                if (first + i < ranks && first + i != rank)
                    inputs[i] = load_scratch(input(first + i, at));
            for_each_input(inputs, ranks - first, [&](int i, uint4 pack) {
                sum.add(first + i, op, first + i == rank ? own_pack : pack,
                        block_shared<Shared>().preambles[first + i].value);
            });
        }
        return sum.finish(op, ranks);
    }

    /* Any type, operation, alignment and number of ranks, one pack at a time. */
    template <class Traits>
    DEVICE void reduce_rest(int from, int bytes, WarpScheduler &warps) const {
        warps.distribute<PACK_ROW_BYTES>(1, (uint32_t)(bytes - from), [&](int, int row) {
            int at = from + row + thread_in_warp() * (int)sizeof(uint4);
            if (at >= bytes)
                return;
            uint4 pack = load_pack(own + at, bytes - at);
            Traits::with_type(
                element, [&](auto type) { pack = reduce_pack<decltype(type)::value>(pack, at); });
#pragma unroll 1
            for (int i = 0; i < copies; i++)
                store_scratch(result(i, at), pack);
            if (out)
                store_pack(out + at, pack, bytes - at);
        });
    }

    /* Sums whole runs of more than half of `max_ranks` inputs, over as many rows as keep
       COPY_PACKS loads in flight. */
    template <tutti_type type, int max_ranks>
    DEVICE void sum_runs_of(int bytes, WarpScheduler &warps) const {
        constexpr int rows = COPY_PACKS / max_ranks;
        auto has = [&](int input) { return input <= max_ranks / 2 || input < ranks; };
        warps.distribute<rows * PACK_ROW_BYTES>(1, (uint32_t)bytes, [&](int, int start) {
            int at = start + thread_in_warp() * (int)sizeof(uint4);
            uint4 inputs[max_ranks][rows] = {}, sums[rows];
#pragma unroll
            for (int i = 0; i < max_ranks; i++) {
                bool is_own = i == rank;
                const uint4 *from = is_own ? (const uint4 *)(own + at) : input(i, at);
#pragma unroll
                for (int row = 0; row < rows; row++)
                    if (has(i))
                        inputs[i][row] = is_own ? load_streaming(from + row * WARP)
                                                : load_scratch(from + row * WARP);
            }
#pragma unroll
            for (int row = 0; row < rows; row++) {
                Accumulator<type, uint4> sum;
#pragma unroll
                for (int i = 0; i < max_ranks; i++)
                    if (has(i))
                        sum.add(i, TUTTI_SUM, inputs[i][row], 0);
                sums[row] = sum.finish(op, ranks);
            }
#pragma unroll 1
            for (int i = 0; i < copies; i++)
#pragma unroll
                for (int row = 0; row < rows; row++)
                    store_scratch(result(i, at) + row * WARP, sums[row]);
#pragma unroll
            for (int row = 0; row < rows; row++)
                if (out)
                    store_streaming((uint4 *)(out + at) + row * WARP, sums[row]);
        });
    }

    template <tutti_type type> DEVICE void sum_runs(int bytes, WarpScheduler &warps) const {
        if (ranks == 2)
            sum_runs_of<type, 2>(bytes, warps);
        else if (ranks <= 4)
            sum_runs_of<type, 4>(bytes, warps);
        else
            sum_runs_of<type, 8>(bytes, warps);
    }

    /* For kernels of any type, where a function of its own gets the registers that it needs. */
    static DEVICE_COLD void sum_runs_not_inlined(Reducer reducer, int bytes) {
        WarpScheduler warps;
#define SUM_RUNS(type, name)                                                                       \
    if (reducer.element == type)                                                                   \
        reducer.sum_runs<type>(bytes, warps);
        SPECIALISED_TYPES(SUM_RUNS)
    }

    DEVICE bool can_sum_runs() const {
#define IS_TYPE(type, name) element == type ||
        return (SPECIALISED_TYPES(IS_TYPE) false) && (op == TUTTI_SUM || op == TUTTI_AVG) &&
               ranks > 1 && ranks <= COPY_PACKS && is_aligned(own, 16) && is_aligned(out, 16);
    }

    template <class Traits> DEVICE void run(int bytes, WarpScheduler &warps) const {
        /* The zero-copy kernels seldom fall back to staging, so they leave out the fast path. */
        int summed =
            (Traits::any_type || !Traits::zcopy) && can_sum_runs() ? bytes & -RUN_BYTES : 0;
        if constexpr (Traits::any_type) {
            if (summed > 0)
                sum_runs_not_inlined(*this, summed);
        } else if constexpr (!Traits::zcopy) {
            Traits::with_type(element,
                              [&](auto type) { sum_runs<decltype(type)::value>(summed, warps); });
        }
        reduce_rest<Traits>(summed, bytes, warps);
    }
};
