/* Reduces many rows of several inputs, or copies one, and writes the result to several outputs. */
#pragma once

#include "../coll_task.cuh"

/* A warp works on the unit numbered `first`, and then on one in every `stride`. */
struct Reducer {
    int rank, ranks; /* the input that is at `own`, and how many there are */
    tutti_type type;
    tutti_op op;
    bool reduces;
    const char *own;
    char *out;                            /* a further output in the caller's memory, or NULL */
    uint32_t input_offset, output_offset; /* from the Operands */
    int outputs;
    Memory output_kind;
    size_t bytes;
    uint32_t stride;

    /* For the whole block. `is_regular`: the inputs but `own` are aligned and end in a whole pack,
       and so are all operands if the Traits say so. A lone kernel that `is_staged` is never given
       anything else. */
    template <class Traits, bool is_staged> DEVICE void run(uint32_t first, bool is_regular) const;
};

/* The start of the shared memory of an algorithm that uses a Reducer. */
struct Operands {
    const char *inputs[TUTTI_MAX_GPU_RANKS];
    char *outputs[TUTTI_MAX_GPU_RANKS];
    Reducer reducer; /* for functions that are not inlined, whose registers are for data */
};

DEVICE const char *staged_input(const Reducer &reducer, int index) {
    return algorithm_shared<Operands>().inputs[index] + reducer.input_offset;
}

template <bool aligned, int rows>
DEVICE void store_rows(const Reducer &reducer, size_t start, const Packs<rows> &results,
                       int bytes) {
#pragma unroll 1
    for (int i = 0; i < reducer.outputs + (reducer.out != nullptr); i++) {
        bool is_out = i == reducer.outputs;
        char *to =
            start + (is_out ? reducer.out
                            : algorithm_shared<Operands>().outputs[i] + reducer.output_offset);
        if (is_out || reducer.output_kind == USER_MEMORY) {
#pragma unroll
            for (int row = 0, at = 0; row < rows; row++, at += PACK_ROW_BYTES)
                store_row<aligned>(to + at, results.at[row], bytes - at);
        } else {
#pragma unroll
            for (int row = 0; row < rows; row++)
                if (int at = row * PACK_ROW_BYTES + thread_in_warp() * PACK_BYTES; at < bytes)
                    store_scratch((uint4 *)(to + at), results.at[row]);
        }
    }
}

/* Up to `width` regular inputs. A unit has as many rows as keep COPY_PACKS loads in flight. */
template <bool aligned, int width>
DEVICE Packs<COPY_PACKS> load_unit(const Reducer &reducer, size_t start, int available) {
    constexpr int rows = COPY_PACKS / width;
    const int at = thread_in_warp() * PACK_BYTES;
    Packs<COPY_PACKS> inputs = {};
    uint32_t last_words[rows] = {};
#pragma unroll
    for (int i = 0; i < width; i++) {
        if (i > width / 2 && i >= reducer.ranks)
            break;
        const char *from = computed_once(
            (i == reducer.rank ? reducer.own : staged_input(reducer, i)) + start + at);
#pragma unroll
        for (int row = 0, left = available - at; row < rows; row++, left -= PACK_ROW_BYTES) {
            PackLoad load = {{}, last_words[row]};
            if (i == reducer.rank)
                load = start_load<aligned>(from + row * PACK_ROW_BYTES, left);
            else if (left > 0)
                load.first = load_scratch((const uint4 *)from + row * WARP);
            inputs.at[row * width + i] = load.first;
            last_words[row] = load.last;
        }
    }
#pragma unroll
    for (int i = 0; i < COPY_PACKS; i++)
        if (!aligned && i % width == reducer.rank)
            inputs.at[i] = finish_load({inputs.at[i], last_words[i / width]}, reducer.own);
    return inputs;
}

/* Calls work(start, available) for each of the warp's units. */
template <class Work>
DEVICE void for_each_unit(const Reducer &reducer, uint32_t first, int width, Work work) {
    const int unit_bytes = COPY_BYTES / width;
#pragma unroll 1
    for (uint32_t unit = first; (size_t)unit * unit_bytes < reducer.bytes; unit += reducer.stride) {
        size_t start = (size_t)unit * unit_bytes;
        work(start, bytes_at({0, reducer.bytes}, start, 2 * unit_bytes));
    }
}

/* Calls `work` with the room for that many inputs in a row, in a std::integral_constant. */
template <class Work> DEVICE void with_width(int ranks, Work work) {
    if (ranks == 2)
        work(std::integral_constant<int, 2>());
    else if (ranks <= 4)
        work(std::integral_constant<int, 4>());
    else
        work(std::integral_constant<int, 8>());
}

DEVICE void copy_regular(const Reducer &reducer, uint32_t first) {
    for_each_unit(reducer, first, 1, [&](size_t start, int available) {
        store_rows<true>(reducer, start, load_unit<true, 1>(reducer, start, available), available);
    });
}

template <tutti_type type, bool aligned>
DEVICE void sum_regular(const Reducer &reducer, uint32_t first) {
    with_width(reducer.ranks, [&](auto constant) {
        constexpr int width = decltype(constant)::value;
        for_each_unit(reducer, first, width, [&](size_t start, int available) {
            const auto inputs = load_unit<aligned, width>(reducer, start, available);
            store_rows<aligned>(
                reducer, start,
                sum_rows<type, COPY_PACKS / width, width>(inputs, reducer.ranks, reducer.op),
                available);
        });
    });
}

template <tutti_type type> DEVICE_COLD void sum_regular_shared(uint32_t first) {
    sum_regular<type, false>(algorithm_shared<Operands>().reducer, first);
}

/* Any type and operation. A call of reduce_any would spill as many bytes as the unit stores. */
DEVICE_COLD void reduce_regular_shared(uint32_t first) {
    const Reducer &reducer = algorithm_shared<Operands>().reducer;
    auto rows = [&] { return reducer.ranks == 2 ? 4 : reducer.ranks <= 4 ? 2 : 1; };
    for_each_unit(reducer, first, COPY_PACKS / rows(), [&](size_t start, int available) {
        Packs<COPY_PACKS> packs;
        with_width(reducer.ranks, [&](auto width) {
            packs = load_unit<false, decltype(width)::value>(reducer, start, available);
        });
        reduce_in_place(packs, rows(), reducer.ranks, reducer.type, reducer.op);
        with_width(reducer.ranks, [&](auto width) {
            store_rows<false>(reducer, start, results_of<decltype(width)::value>(packs), available);
        });
    });
}

/* Any operation, alignment and number of inputs. A unit is a row, and the loads in flight run on
   across inputs and rows. */
template <class Traits> DEVICE_COLD void reduce_any_shared(uint32_t first) {
    constexpr int LOADS = 4;
    const Reducer &reducer = algorithm_shared<Operands>().reducer;
    auto start_of = [](uint32_t row) { return (size_t)row * PACK_ROW_BYTES; };
    auto available = [&](uint32_t row) {
        return bytes_at({0, reducer.bytes}, start_of(row), 2 * PACK_ROW_BYTES);
    };
    const uint32_t rows = (uint32_t)((reducer.bytes + PACK_ROW_BYTES - 1) / PACK_ROW_BYTES);
    AnyAccumulator<uint4> sum;
    int loaded = 0, added = 0;
#pragma unroll 1
    for (uint32_t load_row = first, row = first; load_row < rows;) {
        PackLoad loads[LOADS] = {};
        unsigned skews = 0;
        int count = 0, at = thread_in_warp() * PACK_BYTES;
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (load_row < rows) {
                const char *from =
                    loaded == reducer.rank ? reducer.own : staged_input(reducer, loaded);
                loads[i] =
                    start_load(from + start_of(load_row) + at,
                               load_row + 2 < rows ? 2 * PACK_BYTES : available(load_row) - at);
                skews |= skew_of(from) << 2 * i;
                loaded = loaded + 1 < reducer.ranks ? loaded + 1 : 0;
                load_row += loaded == 0 ? reducer.stride : 0;
                count++;
            }
        uint4 batch[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            batch[i] = shifted(loads[i], skews >> 2 * i & 3);
        for_each_pack(batch, count, [&](int, uint4 pack) {
            bool is_last = added + 1 == reducer.ranks;
            if (Traits::reduces && reducer.reduces)
                Traits::with_type(reducer.type, [&](auto type) {
                    auto typed = sum.as<decltype(type)::value>();
                    typed.add(added, Traits::op(reducer.op), pack, scalar_of(added));
                    if (is_last)
                        pack = typed.finish(Traits::op(reducer.op), reducer.ranks);
                    sum.keep(typed);
                });
            added = is_last ? 0 : added + 1;
            if (!is_last)
                return;
            store_rows<false, 1>(reducer, start_of(row), {{pack}}, available(row));
            row += reducer.stride;
        });
    }
}

template <class Traits, bool is_staged>
DEVICE void Reducer::run(uint32_t first, bool is_regular) const {
    if constexpr (!Traits::any_type) {
        if (is_staged || is_regular) {
            if constexpr (Traits::reduces)
                sum_regular<Traits::type, true>(*this, first);
            else
                copy_regular(*this, first);
            return;
        }
    }
    if (threadIdx.x == 0)
        algorithm_shared<Operands>().reducer = *this;
    __syncthreads();
    if constexpr (Traits::any_type) {
        if (is_regular && reduces && ranks >= 2 && ranks <= COPY_PACKS) {
#define SUM_REGULAR(specialised, name)                                                             \
    if (type == specialised && (op == TUTTI_SUM || op == TUTTI_AVG))                               \
        return sum_regular_shared<specialised>(first);
            SPECIALISED_TYPES(SUM_REGULAR)
            return reduce_regular_shared(first);
        }
    }
    reduce_any_shared<Traits>(first);
}
