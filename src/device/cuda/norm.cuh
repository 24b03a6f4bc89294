/* The residual and RMSNorm on a GPU, as docs/arithmetic.md defines them.

   A team of warps holds a row in registers, and a block has as many teams as fit. Each warp holds
   PACKS x 32 consecutive packs, which are a whole subtree of the pairwise sum of squares. So the
   bits do not depend on PACKS, or on the block's size. */
#pragma once

#include <float.h>

#include "device/cuda/access.cuh"
#include "reduce/norm_args.h"
#include "reduce/reduce.cuh"

/* A value from each warp. Sums alternate between two rows, so one barrier is enough for each. */
struct NormShared {
    float squares[2][WARP];
    uint32_t largest[WARP];
};

/* A pack's elements in F32. */
template <tutti_type type> struct WidePack {
    static constexpr int COUNT = type == TUTTI_F32 ? 4 : 8;
    float at[COUNT];

    DEVICE explicit WidePack(uint4 pack) {
        const uint32_t words[] = {pack.x, pack.y, pack.z, pack.w};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if constexpr (type == TUTTI_F32)
                at[i] = bit_cast<float>(words[i]);
            else if constexpr (type == TUTTI_BF16)
                at[i] = bit_cast<float>(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
            else
                at[i] = Format<type>::widen((uint16_t)(words[i / 2] >> i % 2 * 16));
        }
    }

    DEVICE uint4 narrow() const {
        auto word = [&](int i) {
            if constexpr (type == TUTTI_F32)
                return bit_cast<uint32_t>(at[i]);
            else if constexpr (type == TUTTI_BF16)
                return bit_cast<uint32_t>(__floats2bfloat162_rn(at[2 * i], at[2 * i + 1]));
            else
                return bit_cast<uint32_t>(__floats2half2_rn(at[2 * i], at[2 * i + 1]));
        };
        return {word(0), word(1), word(2), word(3)};
    }

    /* Elements 4 * i and the next three, as E4M3. */
    DEVICE uint32_t fp8_word(int i) const {
        auto half = [&](int first) -> uint32_t {
            return __nv_cvt_float2_to_fp8x2({at[first], at[first + 1]}, __NV_SATFINITE, __NV_E4M3);
        };
        return half(4 * i) | half(4 * i + 2) << 16;
    }
};

/* An addition in the element type. F32 has enough digits that rounding twice gives the same. */
template <tutti_type type> DEVICE uint4 add_packs(uint4 a, uint4 b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (type != TUTTI_F32) {
        using Pair = std::conditional_t<type == TUTTI_F16, __half2, __nv_bfloat162>;
        auto add = [](uint32_t x, uint32_t y) {
            return bit_cast<uint32_t>(__hadd2_rn(*(const Pair *)&x, *(const Pair *)&y));
        };
        return {add(a.x, b.x), add(a.y, b.y), add(a.z, b.z), add(a.w, b.w)};
    }
#endif
    WidePack<type> sums(a), others(b);
#pragma unroll
    for (int i = 0; i < WidePack<type>::COUNT; i++)
        sums.at[i] += others.at[i];
    return sums.narrow();
}

template <class Value> DEVICE Value shuffle_value(Value value, unsigned from) {
    return bit_cast<Value>(warp_shuffle(bit_cast<uint32_t>(value), from));
}

DEVICE float add_floats(float a, float b) {
    return a + b;
}

DEVICE uint32_t larger_bits(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

/* Combines each group of that many lanes, neighbours first. All of them get the result. */
template <unsigned lanes, class Value, class Combine>
DEVICE Value warp_combine(Value value, Combine combine) {
#pragma unroll
    for (unsigned distance = 1; distance < lanes; distance *= 2)
        value = combine(value, shuffle_value(value, threadIdx.x % WARP ^ distance));
    return value;
}

template <int count> DEVICE float pairwise_sum(const float *terms) {
    if constexpr (count == 1)
        return terms[0];
    else
        return pairwise_sum<count / 2>(terms) + pairwise_sum<count / 2>(terms + count / 2);
}

/* From one of a thread's packs to its next. */
constexpr int PACK_STRIDE = WARP * sizeof(uint4);

/* The warps that hold a row. */
struct Team {
    unsigned warps, member; /* this thread's warp is that one of them */
    unsigned index;         /* among the block's teams */

    /* Where this thread's first pack is in the team's row, in bytes. */
    DEVICE unsigned column(int packs) const {
        return member * packs * PACK_STRIDE + threadIdx.x % WARP * sizeof(uint4);
    }

    /* Combines a value from each of its warps, which all lanes pass. */
    template <class Value, class Combine>
    DEVICE Value combine(Value of_warp, Value (&shared)[WARP], Combine combine) const {
        unsigned lane = threadIdx.x % WARP;
        if (warps == 1)
            return of_warp;
        if (lane == 0)
            shared[threadIdx.x / WARP] = of_warp;
        sync_warps(1 + index, warps);
        /* A block has at most 16 warps, so both halves of this one do the same. */
        lane %= WARP / 2;
        return warp_combine<WARP / 2>(lane < warps ? shared[threadIdx.x / WARP - member + lane] : 0,
                                      combine);
    }
};

/* One thread's packs of a row. With ALIGNED, every row of every buffer starts at a multiple of 16
   bytes, and the buffers are shorter than 4 GiB. */
template <tutti_type type, bool ALIGNED> struct RowPart {
    using Wide = WidePack<type>;
    using Offset = std::conditional_t<ALIGNED, uint32_t, size_t>;
    static constexpr int ELEMENT_BYTES = sizeof(uint4) / Wide::COUNT;

    Offset offset, column; /* of its first pack, in a buffer and in the row */
    int rest;              /* the row's bytes from there on, up to the end of its last pack */

    DEVICE bool holds(int i) const {
        return rest > i * PACK_STRIDE;
    }

    /* What lies past the row's end is 0. */
    DEVICE uint4 load(const char *first, int i, bool is_reused = false) const {
        const char *from = first + i * PACK_STRIDE;
        if (!holds(i))
            return {};
        if (ALIGNED)
            return is_reused ? *(const uint4 *)from : load_streaming((const uint4 *)from);
        int available = rest - i * PACK_STRIDE;
        uint4 pack = load_pack(from, available);
        auto cut = [&](uint32_t word, int at) {
            return available >= at + 4 ? word : available > at ? word & 0xffff : 0;
        };
        return {cut(pack.x, 0), cut(pack.y, 4), cut(pack.z, 8), cut(pack.w, 12)};
    }

    /* A NULL buffer holds -0, which changes no sum. */
    template <int PACKS> DEVICE Packs<PACKS> load_all(const char *buffer) const {
        const uint32_t zeros = type == TUTTI_F32 ? 0x80000000 : 0x80008000;
        Packs<PACKS> packs;
#pragma unroll
        for (int i = 0; i < PACKS; i++)
            packs.at[i] = buffer ? load(buffer + offset, i) : uint4{zeros, zeros, zeros, zeros};
        return packs;
    }

    DEVICE uint4 load_weight(const norm_args &args, int i) const {
        return load(args.weight + column, i, true);
    }

    DEVICE void store(char *buffer, int i, uint4 pack) const {
        char *to = buffer + offset + i * PACK_STRIDE;
        if (!ALIGNED)
            store_pack(to, pack, rest - i * PACK_STRIDE);
        else if (holds(i))
            store_streaming((uint4 *)to, pack);
    }

    /* Turns the ranks' sums into the new residual, and writes it. */
    template <int PACKS>
    DEVICE void add_and_store(const norm_args &args, Packs<PACKS> &packs,
                              const Packs<PACKS> &residual) const {
#pragma unroll
        for (int i = 0; i < PACKS; i++)
            store(args.new_residual, i, packs.at[i] = add_packs<type>(packs.at[i], residual.at[i]));
    }

    template <int PACKS> static DEVICE float squares_of_warp(const Packs<PACKS> &packs) {
        float sums[PACKS];
#pragma unroll
        for (int i = 0; i < PACKS; i++) {
            Wide values(packs.at[i]);
#pragma unroll
            for (float &value : values.at)
                value *= value;
            sums[i] = warp_combine<WARP>(pairwise_sum<Wide::COUNT>(values.at), add_floats);
        }
        return pairwise_sum<PACKS>(sums);
    }

    static DEVICE Wide normalised(const norm_args &args, uint4 pack, uint4 weight, float factor) {
        Wide values(pack), weights(weight);
#pragma unroll
        for (int i = 0; i < Wide::COUNT; i++)
            values.at[i] = values.at[i] * factor * (weights.at[i] + args.weight_offset);
        return values;
    }

    DEVICE void write_out(const norm_args &args, int i, uint4 pack, uint4 weight,
                          float factor) const {
        if (holds(i))
            store(args.out, i, normalised(args, pack, weight, factor).narrow());
    }

    /* Calls work(i, its values in F32) for each pack, which it reads again. */
    template <class Work>
    DEVICE void for_each_result(const norm_args &args, float factor, Work work) const {
#pragma unroll 1
        for (int i = 0; holds(i); i++)
            work(i, normalised(args, load(args.new_residual + offset, i, true),
                               load_weight(args, i), factor));
    }

    /* Raises `largest` to the bits of the largest magnitude, which put NaN above all. */
    DEVICE void find_largest(const norm_args &args, float factor, uint32_t &largest) const {
        for_each_result(args, factor, [&](int, const Wide &values) {
#pragma unroll
            for (float value : values.at)
                largest = larger_bits(largest, bit_cast<uint32_t>(value) & INT32_MAX);
        });
    }

    /* From the row's `largest`. The thread at the row's start writes it. */
    DEVICE float write_scale(const norm_args &args, size_t row, uint32_t largest) const {
        float magnitude = bit_cast<float>(largest);
        float scale = magnitude <= FLT_MAX ? float_max(magnitude / E4M3_LARGEST, FLT_MIN)
                                           : bit_cast<float>(INT32_MAX);
        if (column == 0 && holds(0))
            args.row_scales[row] = scale;
        return scale;
    }

    DEVICE void write_fp8(const norm_args &args, float factor, float scale) const {
        for_each_result(args, factor, [&](int i, Wide values) {
#pragma unroll
            for (float &value : values.at)
                value /= scale;
            uint4 codes = {values.fp8_word(0), values.fp8_word(Wide::COUNT / 4 - 1), 0, 0};
            char *to = args.fp8_out + (offset + i * PACK_STRIDE) / ELEMENT_BYTES;
            int count = (rest - i * PACK_STRIDE) / ELEMENT_BYTES;
            if (!ALIGNED && (count < Wide::COUNT || !is_aligned(to, Wide::COUNT)))
                store_pack(to, codes, count < Wide::COUNT ? count : Wide::COUNT);
            else if (type == TUTTI_F32)
                *(uint32_t *)to = codes.x;
            else
                *(uint2 *)to = {codes.x, codes.y};
        });
    }
};

/* The reciprocal of the root mean square. */
DEVICE float factor_of(const norm_args &args, float squares) {
    return 1 / sqrtf(squares / (float)args.width + args.epsilon);
}

/* `rest` for a thread that has `bytes` of the row from its first pack on. */
DEVICE int rest_of(size_t bytes, int packs) {
    size_t most = (size_t)(packs - 1) * PACK_STRIDE + sizeof(uint4);
    return (int)(bytes < most ? bytes : most);
}

/* Adds terms that come one at a time, pairwise. Where bit n of `count` is set, lane n holds the sum
   of 2^n of them. */
class PairwiseSum {
    float held = 0;
    uint32_t count = 0;

  public:
    DEVICE void add(float term) {
        unsigned level = 0;
        for (uint32_t rest = count++; rest & 1; rest >>= 1)
            term += shuffle_value(held, level++);
        held = threadIdx.x % WARP == level ? term : held;
    }

    DEVICE float total() const {
        float sum = 0;
        for (unsigned level = 0; level < WARP && count >> level; level++)
            if (count >> level & 1)
                sum += shuffle_value(held, level);
        return sum;
    }
};

/* Rows of any width and alignment. A row that is wider than the block holds has several chunks, and
   is read again in each pass. */
template <tutti_type type>
DEVICE void norm_rows_of(const norm_args &args, const char *sums, NormShared &shared, size_t first,
                         size_t end) {
    using Part = RowPart<type, false>;
    constexpr int PACKS = 2;
    const size_t row_bytes = args.width * Part::ELEMENT_BYTES, warps = blockDim.x / WARP;
    const size_t needed = (row_bytes - 1) / (PACKS * PACK_STRIDE) + 1;
    const unsigned team_warps = (unsigned)(needed < warps ? needed : warps),
                   index = threadIdx.x / WARP / team_warps;
    const Team team = {team_warps, threadIdx.x / WARP % team_warps, index};
    const unsigned teams = NORM_TEAMS((unsigned)warps, team.warps),
                   chunk_bytes = team.warps * PACKS * PACK_STRIDE;
    if (index >= teams)
        return;
    unsigned turn = 0;
    for (size_t row = first + index; row < end; row += teams) {
        auto part_at = [&](size_t chunk) {
            size_t column = chunk + team.column(PACKS);
            return Part{row * row_bytes + column, column,
                        column < row_bytes ? rest_of(row_bytes - column, PACKS) : 0};
        };
        auto each_chunk = [&](auto work) {
#pragma unroll 1
            for (size_t chunk = 0; chunk < row_bytes; chunk += chunk_bytes)
                work(part_at(chunk));
        };
        PairwiseSum squares;
        each_chunk([&](Part part) {
            Packs<PACKS> packs = part.template load_all<PACKS>(sums);
            part.add_and_store(args, packs, part.template load_all<PACKS>(args.residual));
            squares.add(
                team.combine(Part::squares_of_warp(packs), shared.squares[turn++ % 2], add_floats));
        });
        const float factor = factor_of(args, squares.total());
        each_chunk([&](Part part) {
            part.for_each_result(args, factor, [&](int i, auto values) {
                part.store(args.out, i, values.narrow());
            });
        });
        if (!args.fp8_out)
            continue;
        uint32_t largest = 0;
        each_chunk([&](Part part) { part.find_largest(args, factor, largest); });
        const float scale = part_at(0).write_scale(
            args, row,
            team.combine(warp_combine<WARP>(largest, larger_bits), shared.largest, larger_bits));
        each_chunk([&](Part part) { part.write_fp8(args, factor, scale); });
    }
}

/* The whole block normalises these rows, whose sums are in memory already. */
DEVICE void norm_rows(const norm_args &args, const char *sums, NormShared &shared, size_t first,
                      size_t end) {
#define NORM_ROWS(each, name)                                                                      \
    if (args.type == each)                                                                         \
        norm_rows_of<each>(args, sums, shared, first, end);
    NORM_TYPES(NORM_ROWS)
}
