/* Reduces packs that a thread holds, in rank order. They come in rows of one pack from each rank,
 * and a row has room for a power of two of ranks. */
#pragma once

#include "block.cuh"
#include "reduce/reduce.cuh"

DEVICE const uint64_t &scalar_of(int rank) {
    return transport_shared<Shared>().values[rank];
}

/* Calls `work` with the operation as a constant, so that no input has to branch on it. */
template <tutti_type type, class Work> DEVICE void with_op(tutti_op op, Work work) {
    constexpr bool is_float = !std::is_integral_v<typename Format<type>::Wide>;
    if (op == TUTTI_SUM || op == TUTTI_AVG)
        work(TUTTI_SUM);
    else if (op == TUTTI_PROD)
        work(TUTTI_PROD);
    else if (op == TUTTI_MIN)
        work(TUTTI_MIN);
    else if (op == TUTTI_MAX)
        work(TUTTI_MAX);
    else if (is_float && op != OP_SCALED_SUM)
        work(op == TUTTI_MINIMUM ? TUTTI_MINIMUM : TUTTI_MAXIMUM);
    else if (type == TUTTI_U32 && op != OP_SCALED_SUM)
        work(op == TUTTI_BAND ? TUTTI_BAND : op == TUTTI_BOR ? TUTTI_BOR : TUTTI_BXOR);
    else
        work((tutti_op)OP_SCALED_SUM);
}

/* The `index`-th part of a pack, by selection, since an array would land in memory. */
template <class Part> DEVICE Part part_of(uint4 pack, int index) {
    const uint2 half =
        index < (int)(sizeof(uint2) / sizeof(Part)) ? uint2{pack.x, pack.y} : uint2{pack.z, pack.w};
    if constexpr (sizeof(Part) == sizeof half)
        return half;
    else
        return index % 2 ? half.y : half.x;
}

/* Of the first row, a part at a time, since the whole would not fit beside the inputs. */
template <tutti_type type>
DEVICE uint4 reduce_typed(const Packs<MAX_PACKET_RANKS> &inputs, int ranks, tutti_op op) {
    using Part = std::conditional_t<sizeof(typename Format<type>::Bits) <= 2, uint32_t, uint2>;
    uint4 result = {};
#pragma unroll 1
    for (int index = 0; index < (int)(sizeof(uint4) / sizeof(Part)); index++) {
        Accumulator<type, Part> sum;
        with_op<type>(op, [&](tutti_op constant) {
#pragma unroll
            for (int rank = 0; rank < MAX_PACKET_RANKS; rank++) {
                if (rank >= 2 && rank == ranks)
                    break;
                sum.add(rank, constant, part_of<Part>(inputs.at[rank], index), scalar_of(rank));
            }
        });
        const Part part = sum.finish(op, ranks);
        if constexpr (sizeof(Part) == sizeof(uint2))
            result = {result.z, result.w, part.x, part.y};
        else
            result = {result.y, result.z, result.w, part};
    }
    return result;
}

template <int width> DEVICE void drop_first_row(Packs<MAX_PACKET_RANKS> &packs) {
#pragma unroll
    for (int i = width; i < MAX_PACKET_RANKS; i++)
        packs.at[i - width] = packs.at[i];
}

/* Reduces `rows` rows, which are one or all. Each result takes the last place of its row, and that
   of a single row the last of all. */
DEVICE void reduce_in_place(Packs<MAX_PACKET_RANKS> &packs, int rows, int ranks, tutti_type type,
                            tutti_op op) {
    if (op >= TUTTI_BAND && op <= TUTTI_BXOR)
        type = TUTTI_U32;
#pragma unroll 1
    for (; rows > 0; rows--) {
        uint4 result = {};
        with_type(type, [&](auto constant) {
            result = reduce_typed<decltype(constant)::value>(packs, ranks, op);
        });
        if (ranks == 2)
            drop_first_row<2>(packs);
        else
            drop_first_row<4>(packs);
        packs.at[MAX_PACKET_RANKS - 1] = result;
    }
}

template <int width, int rows = MAX_PACKET_RANKS / width>
DEVICE Packs<rows> results_of(const Packs<MAX_PACKET_RANKS> &packs) {
    Packs<rows> results;
#pragma unroll
    for (int row = 0; row < rows; row++)
        results.at[row] = packs.at[(row + 1) * width - 1];
    return results;
}

/* A kernel has one copy of this for its small calls, which is much of its code. */
DEVICE_COLD Packs<MAX_PACKET_RANKS> reduce_any(Packs<MAX_PACKET_RANKS> packs, int rows, int ranks,
                                               tutti_type type, tutti_op op) {
    reduce_in_place(packs, rows, ranks, type, op);
    return packs;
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

template <class Traits, int rows, int width>
DEVICE Packs<rows> reduce_rows(const Packs<rows * width> &inputs, int ranks, tutti_type type,
                               tutti_op op) {
    if constexpr (Traits::any_type)
        return results_of<width>(reduce_any(inputs, rows, ranks, type, op));
    else
        return sum_rows<Traits::type, rows, width>(inputs, ranks, op);
}

template <class Traits>
DEVICE uint4 reduce_inputs(const Packs<Traits::ranks> &inputs, int ranks, const flow &flow) {
    return reduce_rows<Traits, 1, Traits::ranks>(inputs, ranks, flow.type, flow.op).at[0];
}
