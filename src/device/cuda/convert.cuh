/* The conversions of reduce/convert_args.h in a kernel.

   Eight neighbouring threads take a block of 128 elements. Each holds a run of 8 from either half,
   so that in every format they move whole packs that lie side by side. A thread's 16 bytes of a
   block are one pack. */
#pragma once

#include "device/cuda/access.cuh"
#include "reduce/convert_args.h"
#include "reduce/reduce.cuh"

constexpr int CONVERT_RUN = 8, CONVERT_HELD = 2 * CONVERT_RUN,
              CONVERT_TEAM = INT8_BLOCK / CONVERT_HELD;

/* A thread's part of a block. */
struct ConvertPlace {
    size_t first;    /* the block's first element in its share */
    size_t scale_at; /* bytes into a share of 8-bit blocks */
    int count;       /* of the block's elements that exist */
    int member;      /* of its team */

    /* Of the block, for the thread's `held`th. */
    DEVICE int element(int held) const {
        return held / CONVERT_RUN * (INT8_BLOCK / 2) + member * CONVERT_RUN + held % CONVERT_RUN;
    }
};

using Held = float[CONVERT_HELD];

struct PackWords {
    uint32_t at[4];
};

template <tutti_type type>
DEVICE void read_floats(const char *share, const ConvertPlace &place, Held &held) {
    using Bits = typename Format<type>::Bits;
    constexpr int size = sizeof(Bits), per_pack = 16 / size, count = CONVERT_HELD / per_pack;
    const char *block = share + place.first * size;
    const bool is_whole = place.count == INT8_BLOCK && is_aligned(block, 16);
    auto from = [&](int pack) { return block + place.element(pack * per_pack) * size; };
    uint4 packs[count];
    if (is_whole) {
#pragma unroll
        for (int i = 0; i < count; i++)
            packs[i] = load_streaming((const uint4 *)from(i));
    } else {
        load_packs(packs, count, from,
                   [&](int pack) { return (place.count - place.element(pack * per_pack)) * size; });
    }
#pragma unroll
    for (int i = 0; i < CONVERT_HELD; i++) {
        const int at = i % per_pack * size;
        held[i] = Format<type>::widen(
            (Bits)(bit_cast<PackWords>(packs[i / per_pack]).at[at / 4] >> at % 4 * 8));
    }
    if (!is_whole)
#pragma unroll
        for (int i = 0; i < CONVERT_HELD; i++)
            held[i] = place.element(i) < place.count ? held[i] : 0;
}

template <tutti_type type>
DEVICE void write_floats(char *share, const ConvertPlace &place, const Held &held) {
    constexpr int size = sizeof(typename Format<type>::Bits), per_pack = 16 / size;
#pragma unroll
    for (int first = 0; first < CONVERT_HELD; first += per_pack) {
        PackWords words = {};
#pragma unroll
        for (int i = 0; i < per_pack; i++)
            words.at[i * size / 4] |= (uint32_t)Format<type>::narrow(held[first + i])
                                      << i * size % 4 * 8;
        const int element = place.element(first);
        store_pack(share + (place.first + element) * size, bit_cast<uint4>(words),
                   (place.count - element) * size);
    }
}

DEVICE void read_codes(const char *share, const ConvertPlace &place, Held &held) {
    const auto words =
        bit_cast<PackWords>(load_streaming((const uint4 *)(share + place.first) + place.member));
    const float scale = *(const float *)(share + place.scale_at);
#pragma unroll
    for (int i = 0; i < CONVERT_HELD; i++)
        held[i] = (float)(int8_t)(words.at[i / 4] >> i % 4 * 8) * scale;
}

/* The whole warp calls it. Magnitudes are ordered as their bits, with NaN above infinity. */
DEVICE float scale_of_block(const Held &held) {
    uint32_t most = 0;
    auto include = [&](uint32_t bits) { most = bits > most ? bits : most; };
#pragma unroll
    for (float value : held)
        include(bit_cast<uint32_t>(value) & 0x7fffffff);
#pragma unroll
    for (int distance = 1; distance < CONVERT_TEAM; distance *= 2)
        include(warp_shuffle(most, thread_in_warp() ^ distance));
    const float scale = bit_cast<float>(most) / 127;
    return most >= 0x7f800000 ? bit_cast<float>(0x7fc00000)
                              : float_min(float_max(scale, INT8_LEAST_SCALE), INT8_LARGEST_SCALE);
}

DEVICE void write_codes(char *share, const ConvertPlace &place, const Held &held) {
    const float scale = scale_of_block(held), inverse = 1 / scale;
    if (place.count == 0)
        return;
    PackWords words = {};
#pragma unroll
    for (int i = 0; i < CONVERT_HELD; i++)
        words.at[i / 4] |= (bit_cast<uint32_t>(held[i] * inverse + INT8_ROUNDER) & 0xff)
                           << i % 4 * 8;
    store_scratch((uint4 *)(share + place.first) + place.member, bit_cast<uint4>(words));
    if (place.member == 0)
        *(float *)(share + place.scale_at) = scale;
}

DEVICE void read_block(tutti_type format, const char *share, const ConvertPlace &place,
                       Held &held) {
    if (format == INT8_BLOCKS)
        read_codes(share, place, held);
    else if (format == TUTTI_F32)
        read_floats<TUTTI_F32>(share, place, held);
    else if (format == TUTTI_BF16)
        read_floats<TUTTI_BF16>(share, place, held);
    else
        read_floats<TUTTI_F16>(share, place, held);
}

DEVICE void write_block(tutti_type format, char *share, const ConvertPlace &place,
                        const Held &held) {
    if (format == INT8_BLOCKS)
        write_codes(share, place, held);
    else if (format == TUTTI_F32)
        write_floats<TUTTI_F32>(share, place, held);
    else if (format == TUTTI_BF16)
        write_floats<TUTTI_BF16>(share, place, held);
    else
        write_floats<TUTTI_F16>(share, place, held);
}

/* `index` counts through the blocks of all shares, and may be past their end. */
DEVICE void convert_block(const convert_args &args, uint32_t index, uint32_t blocks_per_share) {
    const size_t share = index / blocks_per_share, block = index % blocks_per_share;
    const size_t first = block * INT8_BLOCK, before = share * args.count + first;
    size_t count = before < args.total ? args.total - before : 0;
    count = count < args.count - first ? count : args.count - first;
    const ConvertPlace place = {
        first, (size_t)blocks_per_share * INT8_BLOCK + block * sizeof(float),
        count < INT8_BLOCK ? (int)count : INT8_BLOCK, (int)(threadIdx.x % CONVERT_TEAM)};
    Held sums = {};
#pragma unroll 1
    for (int term = 0; term < args.terms && count > 0; term++) {
        Held terms;
        read_block(args.from_format, args.from + (share + term) * args.from_stride, place, terms);
#pragma unroll
        for (int i = 0; i < CONVERT_HELD; i++)
            sums[i] = term > 0 ? sums[i] + terms[i] : terms[i];
    }
    if (args.divisor > 1)
#pragma unroll
        for (float &sum : sums)
            sum /= (float)args.divisor;
    write_block(args.to_format, args.to + share * args.to_stride, place, sums);
}

/* A warp's threads make the same number of turns. */
DEVICE void convert_shares(const convert_args &args) {
    const uint32_t per_share = (uint32_t)((args.count + INT8_BLOCK - 1) / INT8_BLOCK);
    const uint32_t shares = ((uint32_t)args.total - 1) / (uint32_t)args.count + 1;
    const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    for (uint32_t first = thread / WARP * (WARP / CONVERT_TEAM); first < shares * per_share;
         first += gridDim.x * blockDim.x / CONVERT_TEAM)
        convert_block(args, first + thread_in_warp() / CONVERT_TEAM, per_share);
}
