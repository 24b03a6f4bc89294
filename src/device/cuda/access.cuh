/* Reading and writing the caller's memory, which may start and end at any byte. */
#pragma once

#include "device/cuda/ptx.cuh"

constexpr unsigned WARP = 32;

DEVICE bool is_aligned(const void *address, unsigned bytes) {
    return (uintptr_t)address % bytes == 0;
}

/* `available` is how many of the caller's bytes lie from `from` on, and may be negative. The rest
   of the value is zero. */
DEVICE uint32_t load_word(const char *from, int available) {
    if (available >= 4 && is_aligned(from, 4))
        return *(const uint32_t *)from;
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < available)
            word |= (uint32_t)(uint8_t)from[i] << 8 * i;
    return word;
}

DEVICE void store_word(char *to, uint32_t word, int available) {
    if (available >= 4 && is_aligned(to, 4)) {
        *(uint32_t *)to = word;
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (i < available)
            to[i] = (char)(word >> 8 * i);
}

DEVICE uint2 load_pair(const char *from, int available) {
    if (available >= 8 && is_aligned(from, 8))
        return *(const uint2 *)from;
    return {load_word(from, available), load_word(from + 4, available - 4)};
}

DEVICE void store_pair(char *to, uint2 pair, int available) {
    if (available >= 8 && is_aligned(to, 8)) {
        *(uint2 *)to = pair;
        return;
    }
    store_word(to, pair.x, available);
    store_word(to + 4, pair.y, available - 4);
}

DEVICE uint4 load_pack(const char *from, int available) {
    if (available >= 16 && is_aligned(from, 16))
        return load_streaming((const uint4 *)from);
    return {load_word(from, available), load_word(from + 4, available - 4),
            load_word(from + 8, available - 8), load_word(from + 12, available - 12)};
}

DEVICE void store_pack(char *to, uint4 pack, int available) {
    if (available >= 16 && is_aligned(to, 16)) {
        store_streaming((uint4 *)to, pack);
        return;
    }
    store_word(to, pack.x, available);
    store_word(to + 4, pack.y, available - 4);
    store_word(to + 8, pack.z, available - 8);
    store_word(to + 12, pack.w, available - 12);
}

/* Scratch is aligned, and has room for a last pack's padding. */
enum Memory : uint8_t { USER_MEMORY, SCRATCH };

/* One warp copies `bytes`, up to `packs` for each of its threads, with all the loads in flight
   before the first store. A second copy goes to `also`, if that is an address in the caller's
   memory. */
template <int packs>
DEVICE void warp_copy(char *to, Memory to_kind, const char *from, Memory from_kind, int bytes,
                      char *also = nullptr) {
    constexpr int row = WARP * sizeof(uint4);
    int start = (int)(threadIdx.x % WARP * sizeof(uint4)), batched = 0;
    bytes = bytes < packs * row ? bytes : packs * row;
    if (is_aligned(to, 16) && is_aligned(from, 16) && is_aligned(also, 16)) {
        uint4 values[packs] = {};
        batched = bytes & -16;
        auto each = [&](auto access) {
#pragma unroll
            for (int i = 0; i < packs; i++)
                if (i * row < batched - start)
                    access(values[i], i * row);
        };
        const char *source = from + start;
        char *target = to + start;
        if (from_kind == SCRATCH)
            each([&](uint4 &value, int at) { value = load_scratch((const uint4 *)(source + at)); });
        else
            each([&](uint4 &value, int at) {
                value = load_streaming((const uint4 *)(source + at));
            });
        if (to_kind == SCRATCH)
            each([&](uint4 value, int at) { store_scratch((uint4 *)(target + at), value); });
        else
            each([&](uint4 value, int at) { store_streaming((uint4 *)(target + at), value); });
        if (also)
            each(
                [&](uint4 value, int at) { store_streaming((uint4 *)(also + start + at), value); });
    }
#pragma unroll 1
    for (int at = batched + start; at < bytes; at += row) {
        uint4 value = from_kind == SCRATCH ? load_scratch((const uint4 *)(from + at))
                                           : load_pack(from + at, bytes - at);
        to_kind == SCRATCH ? store_scratch((uint4 *)(to + at), value)
                           : store_pack(to + at, value, bytes - at);
        if (also)
            store_pack(also + at, value, bytes - at);
    }
}
