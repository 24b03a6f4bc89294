/* The loop that loads and stores through the switch, with multimem instructions. */
#pragma once

#include "args.h"
#include "device/cuda/access.cuh"
#include "reduce/reduce.cuh"

/* What one block moves through the switch. If the collective reduces, `from` is a multicast
   address, and `inputs` is the same memory by unicast addresses. If it broadcasts, `to` is a
   multicast address. Those are aligned to a pack, and have room for the padding of the last one. */
struct Chunk {
    char *to;
    const char *from;
    size_t bytes;
    const char *inputs;
    size_t input_stride;
};

/* What one instruction reduces. */
template <tutti_type type>
using PackOf = std::conditional_t<type == TUTTI_F32 || type == TUTTI_F16 || type == TUTTI_BF16,
                                  uint4, typename Format<type>::Bits>;

/* Calls work(type, op), with both as constants. */
template <class Work> DEVICE void with_reduction(reduction which, Work work) {
    switch (which) {
#define REDUCTION_CASE(type, op)                                                                   \
    case op##_OF_##type:                                                                           \
        return work(std::integral_constant<tutti_type, TUTTI_##type>(),                            \
                    std::integral_constant<tutti_op, TUTTI_##op>());
        SWITCH_REDUCTIONS(REDUCTION_CASE)
    case REDUCTION_COUNT: return;
    }
}

template <class Pack> DEVICE void store_padded(char *to, Pack pack, int available) {
    uint4 padded = {};
    memcpy(&padded, &pack, sizeof pack);
    store_unaligned(to, padded, available);
}

template <class Pack>
DEVICE void deliver(bool broadcasts, const Chunk &chunk, size_t at, Pack pack) {
    size_t left = chunk.bytes - at;
    if (broadcasts)
        multimem_store((Pack *)(chunk.to + at), pack);
    else if (left >= sizeof(Pack) && is_aligned(chunk.to, sizeof(Pack)))
        *(Pack *)(chunk.to + at) = pack;
    else
        store_padded(chunk.to + at, pack, (int)(left < sizeof(Pack) ? left : sizeof(Pack)));
}

/* Each thread has several loads in flight before its first store, to cover the trip through the
   switch. */
template <class Pack, class Load, class Finish>
DEVICE void multimem_packs(bool broadcasts, const Chunk &chunk, Load load, Finish finish) {
    constexpr int IN_FLIGHT = sizeof(Pack) == sizeof(uint4) ? 4 : 8;
    constexpr size_t ROW = BLOCK_THREADS * sizeof(Pack);
#pragma unroll 1
    for (size_t first = threadIdx.x * sizeof(Pack); first < chunk.bytes; first += IN_FLIGHT * ROW) {
        Pack packs[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * ROW < chunk.bytes)
                packs[i] = load(first + i * ROW);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * ROW < chunk.bytes)
                deliver(broadcasts, chunk, first + i * ROW, finish(packs[i], first + i * ROW));
    }
}

/* Of a 16-bit float type. */
template <tutti_type type> DEVICE bool is_finite(uint4 pack) {
    constexpr uint32_t LOW = type == TUTTI_F16 ? 0x7c00 : 0x7f80, HIGH = LOW << 16;
    auto finite = [](uint32_t pair) { return (pair & LOW) != LOW && (pair & HIGH) != HIGH; };
    return finite(pack.x) && finite(pack.y) && finite(pack.z) && finite(pack.w);
}

template <tutti_type type>
DEVICE_COLD uint4 average_without_switch(const char *inputs, size_t stride, int ranks) {
    Accumulator<type, uint4> result;
    for (int rank = 0; rank < ranks; rank++)
        result.add(rank, TUTTI_AVG, load_scratch((const uint4 *)(inputs + rank * stride)), 0);
    return result.finish(TUTTI_AVG, ranks);
}

/* The switch rounds a sum to the type, where it may overflow although the average does not. */
template <tutti_type type, class Pack>
DEVICE Pack average(Pack sum, const Chunk &chunk, size_t at, int ranks) {
    if constexpr (type == TUTTI_F16 || type == TUTTI_BF16)
        if (!is_finite<type>(sum))
            return average_without_switch<type>(chunk.inputs + at, chunk.input_stride, ranks);
    Accumulator<type, Pack> result;
    result.add(0, TUTTI_AVG, sum, 0);
    return result.finish(TUTTI_AVG, ranks);
}

template <tutti_type type, tutti_op op>
DEVICE void multimem_reduced(const coll_work &coll, const Chunk &chunk) {
    using Pack = PackOf<type>;
    auto load = [&](size_t at) {
        return multimem_reduce<type, op>((const Pack *)(chunk.from + at));
    };
    multimem_packs<Pack>(coll.broadcasts, chunk, load, [&](Pack sum, size_t at) {
        if constexpr (std::is_floating_point_v<typename Format<type>::Wide>)
            if (coll.averages)
                return average<type>(sum, chunk, at, coll.comm.size);
        return sum;
    });
}

DEVICE_COLD void move_chunk_through_switch(const coll_work &coll, Chunk chunk) {
    if (coll.reduces)
        return with_reduction(coll.reduction, [&](auto type, auto op) {
            multimem_reduced<decltype(type)::value, decltype(op)::value>(coll, chunk);
        });
    auto load = [&](size_t at) {
        return load_pack(chunk.from + at,
                         (int)(chunk.bytes - at < PACK_BYTES ? chunk.bytes - at : PACK_BYTES));
    };
    multimem_packs<uint4>(true, chunk, load, [](uint4 pack, size_t) { return pack; });
}
