/* Reduces many rows of several inputs, and writes the result to several outputs. */
#pragma once

#include "../coll_task.cuh"

/* The start of the shared memory of an algorithm that uses a Reducer. */
struct Operands {
    const char *inputs[TUTTI_MAX_NODE_RANKS];
    char *outputs[TUTTI_MAX_NODE_RANKS];
};

/* Its functions are for one warp. That takes the unit at `first`, and one in every `stride`. */
struct Reducer {
    int rank, ranks; /* the input that is at `own`, and how many there are */
    tutti_type type;
    tutti_op op;
    const char *own;
    char *out;                            /* a further output in the caller's memory, or NULL */
    uint32_t input_offset, output_offset; /* from the Operands */
    int outputs;
    Memory output_kind;

    DEVICE const char *input(int index) const {
        return algorithm_shared<Operands>().inputs[index] + input_offset;
    }

    template <bool aligned, int rows>
    DEVICE void store_rows(size_t start, Packs<rows> results, int bytes) const {
        auto to_caller = [&](char *to) {
#pragma unroll
            for (int row = 0, at = 0; row < rows && at < bytes; row++, at += PACK_ROW_BYTES)
                store_row<aligned>(to + start + at, results.at[row], bytes - at);
        };
#pragma unroll 1
        for (int i = 0; i < outputs + (out != nullptr); i++) {
            char *to = i < outputs ? algorithm_shared<Operands>().outputs[i] + output_offset : out;
            if (i == outputs || output_kind == USER_MEMORY) {
                to_caller(to);
                continue;
            }
#pragma unroll
            for (int row = 0; row < rows; row++)
                if (int at = row * PACK_ROW_BYTES + thread_in_warp() * PACK_BYTES; at < bytes)
                    store_scratch((uint4 *)(to + start + at), results.at[row]);
        }
    }

    /* For up to `width` inputs, of which the others than `own` are aligned and end in a whole pack.
       A unit has as many rows as keep COPY_PACKS loads in flight. */
    template <class Traits, int width>
    DEVICE void reduce_units(size_t first, size_t bytes, size_t stride) const {
        constexpr int rows = COPY_PACKS / width, unit = rows * PACK_ROW_BYTES;
#pragma unroll 1
        for (size_t start = first * unit; start < bytes; start += stride * unit) {
            int available = bytes_at({0, bytes}, start, 2 * unit),
                at = thread_in_warp() * PACK_BYTES;
            PackLoad loads[rows];
            uint4 others[width][rows] = {};
            start_rows<Traits::aligned>(loads, own + start, available);
#pragma unroll
            for (int i = 0; i < width - 1; i++)
#pragma unroll
                for (int row = 0; row < rows; row++)
                    if ((i < width / 2 || i < ranks - 1) && at + row * PACK_ROW_BYTES < available)
                        others[i][row] = load_scratch(
                            (const uint4 *)(input(i + (i >= rank)) + start + at) + row * WARP);
            Packs<COPY_PACKS> inputs;
#pragma unroll
            for (int row = 0; row < rows; row++)
#pragma unroll
                for (int i = 0; i < width; i++)
                    inputs.at[row * width + i] =
                        i < width - 1 && i < rank ? others[i][row]
                        : i > 0 && i > rank       ? others[i - 1][row]
                                                  : finish_load<Traits::aligned>(loads[row], own);
            if constexpr (width == 1)
                store_rows<Traits::aligned>(start, inputs, available);
            else
                store_rows<Traits::aligned>(
                    start, reduce_rows<Traits, rows, width>(inputs, ranks, type, op), available);
        }
    }

    /* Where they are rare or share a kernel with much else, these get registers of their own. */
    template <class Traits, int width>
    static DEVICE_COLD void call_reduce_units(Reducer reducer, size_t first, size_t bytes,
                                              size_t stride) {
        reducer.reduce_units<Traits, width>(first, bytes, stride);
    }

    /* Any alignment and number of inputs. A unit is one row. */
    template <class Traits>
    static DEVICE_COLD void reduce_slowly(Reducer reducer, size_t first, size_t bytes,
                                          size_t stride) {
        constexpr int BATCH = 4;
        int at = thread_in_warp() * PACK_BYTES;
#pragma unroll 1
        for (size_t start = first * PACK_ROW_BYTES; start < bytes;
             start += stride * PACK_ROW_BYTES) {
            int available = bytes_at({0, bytes}, start, 2 * PACK_ROW_BYTES), ranks = reducer.ranks;
            auto from = [&](int i) { return i == reducer.rank ? reducer.own : reducer.input(i); };
            AnyAccumulator<uint4> sum;
            uint4 result = {};
#pragma unroll 1
            for (int done = 0; done < ranks; done += BATCH) {
                PackLoad loads[BATCH] = {};
                uint4 batch[BATCH] = {};
#pragma unroll
                for (int i = 0; i < BATCH && done + i < ranks; i++)
                    loads[i] = start_load(from(done + i) + start + at, available - at);
#pragma unroll
                for (int i = 0; i < BATCH && done + i < ranks; i++)
                    batch[i] = finish_load(loads[i], from(done + i));
                for_each_pack(
                    batch, ranks - done < BATCH ? ranks - done : BATCH, [&](int i, uint4 pack) {
                        Traits::with_type(reducer.type, [&](auto type) {
                            auto typed = sum.as<decltype(type)::value>();
                            typed.add(done + i, Traits::op(reducer.op), pack, scalar_of(done + i));
                            if (done + i + 1 == ranks)
                                result = typed.finish(Traits::op(reducer.op), ranks);
                            sum.keep(typed);
                        });
                    });
            }
            reducer.store_rows<false, 1>(start, {{result}}, available);
        }
    }

    template <class Traits, int width>
    DEVICE void run_units(size_t first, size_t bytes, size_t stride) const {
        if constexpr (Traits::any_type)
            call_reduce_units<Traits, width>(*this, first, bytes, stride);
        else
            reduce_units<Traits, width>(first, bytes, stride);
    }

    /* Whether `reduce` may take these operands, if their alignment suits it. */
    DEVICE bool has_few_inputs() const {
        return ranks >= 2 && ranks <= COPY_PACKS;
    }

    template <class Traits> DEVICE void reduce(size_t first, size_t bytes, size_t stride) const {
        if (ranks == 2)
            run_units<Traits, 2>(first, bytes, stride);
        else if (ranks <= 4)
            run_units<Traits, 4>(first, bytes, stride);
        else
            run_units<Traits, 8>(first, bytes, stride);
    }

    /* Of `own` alone. `is_regular`: all operands are aligned. */
    template <class Traits>
    DEVICE void copy(size_t first, size_t bytes, size_t stride, bool is_regular) const {
        if (Traits::aligned && is_regular)
            reduce_units<Traits, 1>(first, bytes, stride);
        else
            call_reduce_units<KernelTraits<MOVES>, 1>(*this, first, bytes, stride);
    }
};
