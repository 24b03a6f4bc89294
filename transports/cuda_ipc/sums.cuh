/* Reduces packs that a thread holds, in rank order. */
#pragma once

#include "block.cuh"
#include "reduce/reduce.cuh"

/* Rows of one pack from each rank. A row has room for a power of two of ranks. */
template <int count> struct Packs { uint4 at[count]; };

DEVICE const uint64_t &scalar_of(int rank) {
    return transport_shared<Shared>().scalars[rank];
}

/* Reduces `rows` of `width` inputs. Each result replaces its row's last pack, and the odd packs are
   returned. A kernel has one copy of this, which is most of its code. */
DEVICE_COLD Packs<COPY_PACKS / 2> reduce_any(Packs<COPY_PACKS> inputs, int rows, int width,
                                             int ranks, tutti_type type, tutti_op op) {
    with_type(type, [&](auto constant) {
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            Accumulator<decltype(constant)::value, uint4> sum;
#pragma unroll 1
            for (int rank = 0; rank < width; rank++) {
                if (rank < ranks)
                    sum.add(rank, op, inputs.at[0], scalar_of(rank));
#pragma unroll
                for (int i = 1; i < COPY_PACKS; i++)
                    inputs.at[i - 1] = inputs.at[i];
            }
            inputs.at[COPY_PACKS - 1] = sum.finish(op, ranks);
        }
    });
    return {{inputs.at[1], inputs.at[3], inputs.at[5], inputs.at[7]}};
}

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

/* There are at least two ranks. */
template <class Traits, int rows, int width>
DEVICE Packs<rows> reduce_rows(const Packs<rows * width> &inputs, int ranks, tutti_type type,
                               tutti_op op) {
    if constexpr (!Traits::any_type) {
        return sum_rows<Traits::type, rows, width>(inputs, ranks, op);
    } else {
#define SUM_ROWS(specialised, name)                                                                \
    if (op == TUTTI_SUM && type == specialised)                                                    \
        return sum_rows<specialised, rows, width>(inputs, ranks, TUTTI_SUM);
        SPECIALISED_TYPES(SUM_ROWS)
        const Packs<COPY_PACKS / 2> all = reduce_any(inputs, rows, width, ranks, type, op);
        Packs<rows> results;
#pragma unroll
        for (int row = 0; row < rows; row++)
            results.at[row] = all.at[(row + 1) * width / 2 - 1];
        return results;
    }
}

template <class Traits>
DEVICE uint4 reduce_inputs(const Packs<Traits::ranks> &inputs, int ranks, const flow &flow) {
    return reduce_rows<Traits, 1, Traits::ranks>(inputs, ranks, flow.type, flow.op).at[0];
}
