/* Reduces packs that a thread holds, in rank order. They come in rows of one pack from each rank,
 * and a row has room for a power of two of ranks. */
#pragma once

#include "block.cuh"
#include "reduce/reduce.cuh"

DEVICE const uint64_t &scalar_of(int rank) {
    return transport_shared<Shared>().values[rank];
}

/* Bytes need more registers for their sums than are left, and take two passes. */
template <tutti_type type>
DEVICE uint4 reduce_typed(Packs<MAX_PACKET_RANKS> &inputs, int ranks, tutti_op op) {
    if constexpr (sizeof(typename Format<type>::Bits) > 1) {
        Accumulator<type, uint4> sum;
        for_each_pack(inputs.at, ranks,
                      [&](int rank, uint4 pack) { sum.add(rank, op, pack, scalar_of(rank)); });
        return sum.finish(op, ranks);
    } else {
        uint2 halves[2][MAX_PACKET_RANKS], result[2] = {};
#pragma unroll
        for (int i = 0; i < MAX_PACKET_RANKS; i++) {
            halves[0][i] = {inputs.at[i].x, inputs.at[i].y};
            halves[1][i] = {inputs.at[i].z, inputs.at[i].w};
        }
#pragma unroll 1
        for (int pass = 0; pass < 2; pass++) {
            Accumulator<type, uint2> sum;
            for_each_pack(halves[0], ranks,
                          [&](int rank, uint2 half) { sum.add(rank, op, half, scalar_of(rank)); });
            result[0] = result[1];
            result[1] = sum.finish(op, ranks);
            memcpy(halves[0], halves[1], sizeof halves[0]);
        }
        return bit_cast<uint4>(result);
    }
}

/* A kernel has one copy of this, which is much of its code. */
DEVICE_COLD uint4 reduce_any(Packs<MAX_PACKET_RANKS> inputs, int ranks, tutti_type type,
                             tutti_op op) {
    uint4 result = {};
    with_type(type, [&](auto constant) {
        result = reduce_typed<decltype(constant)::value>(inputs, ranks, op);
    });
    return result;
}

/* Of at least two ranks. */
template <tutti_type type, int rows, int width>
DEVICE Packs<rows> sum_rows(const Packs<rows * width> &inputs, int ranks, tutti_op op) {
    Packs<rows> results;
#pragma unroll
    for (int row = 0; row < rows; row++) {
        Accumulator<type, uint4> sum;
#pragma unroll
        for (int rank = 0; rank < width; rank++)
            if (rank < 2 || rank < ranks)
                sum.add(rank, TUTTI_SUM, inputs.at[row * width + rank], 0);
        results.at[row] = sum.finish(op, ranks);
    }
    return results;
}

template <class Traits>
DEVICE uint4 reduce_inputs(const Packs<Traits::ranks> &inputs, int ranks, const flow &flow) {
    if constexpr (Traits::any_type)
        return reduce_any(inputs, ranks, flow.type, flow.op);
    else
        return sum_rows<Traits::type, 1, Traits::ranks>(inputs, ranks, flow.op).at[0];
}
