/* Reading and writing the caller's memory, which may start and end at any byte.

   `available` is how many of the caller's bytes lie from an address on, and may be negative. A load
   never touches a byte after them, and what it returns beyond them is undefined. It may touch those
   before them in the same aligned pack. */
#pragma once

#include "device/cuda/ptx.cuh"

constexpr unsigned WARP = 32;

/* Scratch is aligned, and has room for a last pack's padding. */
enum Memory : uint8_t { USER_MEMORY, SCRATCH };

template <int count> struct Packs { uint4 at[count]; };

DEVICE int thread_in_warp() {
    return (int)(threadIdx.x % WARP);
}

DEVICE bool is_aligned(const void *address, unsigned bytes) {
    return (uintptr_t)address % bytes == 0;
}

/* How far into a 32-bit word the address is. */
DEVICE unsigned skew_of(const void *address) {
    return (unsigned)((uintptr_t)address % 4);
}

/* The word that starts `skew` bytes into `low`, which is below 4, and continues in `high`. */
DEVICE uint32_t word_between(uint32_t low, uint32_t high, unsigned skew) {
    return (uint32_t)(((uint64_t)high << 32 | low) >> (8 * skew & 31));
}

/* The aligned words that hold a pack. Nothing waits for their loads before finish_load, so many
   can be in flight whatever their alignment. */
struct PackLoad {
    uint4 first;
    uint32_t last;
};

DEVICE uint4 shifted(const PackLoad &load, unsigned skew) {
    return {word_between(load.first.x, load.first.y, skew),
            word_between(load.first.y, load.first.z, skew),
            word_between(load.first.z, load.first.w, skew),
            word_between(load.first.w, load.last, skew)};
}

/* In the functions with this parameter, the caller knows that every pack is aligned and whole. */
template <bool aligned = false> DEVICE PackLoad start_load(const char *from, int available) {
    if (available <= 0)
        return {};
    if (aligned || (available >= 16 && is_aligned(from, 16)))
        return {load_streaming((const uint4 *)from), 0};
    int skew = (int)skew_of(from), end = skew + available;
    uint32_t words[5] = {}, last = 0;
    from -= skew;
#pragma unroll
    for (int i = 0; i < 5; i++)
        if (4 * i + 4 <= end && (i < 4 || skew))
            words[i] = ((const uint32_t *)from)[i];
    if (end < 20) {
#pragma unroll 1
        for (int at = end & -4; at < end; at++)
            last |= (uint32_t)(uint8_t)from[at] << at % 4 * 8;
#pragma unroll
        for (int i = 0; i < 5; i++)
            words[i] = i == end / 4 ? last : words[i];
    }
    return {{words[0], words[1], words[2], words[3]}, words[4]};
}

template <bool aligned = false> DEVICE uint4 finish_load(const PackLoad &load, const char *from) {
    return aligned ? load.first : shifted(load, skew_of(from));
}

DEVICE uint4 load_pack(const char *from, int available) {
    return finish_load(start_load(from, available), from);
}

/* Loads `count` packs, all in flight at once. */
template <int size, class From, class Available>
DEVICE void load_packs(uint4 (&packs)[size], int count, From from, Available available) {
    PackLoad loads[size] = {};
    unsigned skews = 0;
#pragma unroll
    for (int i = 0; i < size; i++)
        if (i < count) {
            loads[i] = start_load(from(i), available(i));
            skews |= skew_of(from(i)) << 2 * i;
        }
#pragma unroll
    for (int i = 0; i < size; i++)
        packs[i] = shifted(loads[i], skews >> 2 * i & 3);
}

/* A whole pack, in aligned words and what is left at both ends. */
DEVICE void store_words(char *to, uint4 pack) {
    unsigned head = -skew_of(to) % 4;
    const uint4 rest = shifted({pack, 0}, head);
    uint32_t *words = (uint32_t *)(to + head);
    if (head & 1)
        to[0] = (char)pack.x;
    if (head & 2)
        ((uint16_t *)words)[-1] = (uint16_t)(pack.x >> (head & 1) * 8);
    words[0] = rest.x;
    words[1] = rest.y;
    words[2] = rest.z;
    if (head == 0)
        words[3] = rest.w;
    if (head == 1 || head == 2)
        ((uint16_t *)words)[6] = (uint16_t)rest.w;
    if (head & 1)
        to[15] = (char)(pack.w >> 24);
}

DEVICE_COLD void store_unaligned(char *to, uint4 pack, int available) {
    if (available >= 16)
        return store_words(to, pack);
#pragma unroll 1
    for (int i = 0; i < available; i++) {
        to[i] = (char)pack.x;
        pack = shifted({pack, 0}, 1);
    }
}

template <bool aligned = false> DEVICE void store_pack(char *to, uint4 pack, int available) {
    if (available >= 16 && (aligned || is_aligned(to, 16)))
        store_streaming((uint4 *)to, pack);
    else if (!aligned && available > 0)
        store_unaligned(to, pack, available);
}

/* Each lane stores the aligned pack in which its own begins, and takes the start of it from the
   lane before. Narrow stores would each write a part of every sector, and take as long as a wide
   one. */
DEVICE_COLD void store_unaligned_row(char *to, uint4 pack) {
    unsigned lane = thread_in_warp(), before = (lane - 1) % WARP, ahead = (uintptr_t)to % 16;
    const uint32_t words[] = {warp_shuffle(pack.x, before),
                              warp_shuffle(pack.y, before),
                              warp_shuffle(pack.z, before),
                              warp_shuffle(pack.w, before),
                              pack.x,
                              pack.y,
                              pack.z,
                              pack.w};
    PackLoad window = {};
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        if (i == (16 - ahead) / 4)
            window = {{words[i], words[i + 1], words[i + 2], words[i + 3]}, words[i + 4]};
    if (lane > 0)
        store_streaming((uint4 *)(to - ahead), shifted(window, (16 - ahead) % 4));
    if (lane == 0 || lane == WARP - 1)
        store_words(to, pack);
}

/* The whole warp stores a row, of which each lane holds a pack. `to` and `available` are the
   row's. */
template <bool aligned = false> DEVICE void store_row(char *to, uint4 pack, int available) {
    int at = thread_in_warp() * (int)sizeof pack;
    if (aligned || is_aligned(to, 16) || available < (int)(WARP * sizeof pack))
        store_pack<aligned>(to + at, pack, available - at);
    else
        store_unaligned_row(to + at, pack);
}

/* Passes `take` the first `count` of a batch. Rotating the registers lets the loop stay rolled,
   which keeps the code small. */
template <class Pack, int size, class Take>
DEVICE void for_each_pack(Pack (&batch)[size], int count, Take take) {
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        take(i, batch[0]);
#pragma unroll
        for (int j = 1; j < size; j++)
            batch[j - 1] = batch[j];
    }
}

/* Loads the packs of rows that start at `first`, where wanted(row) holds. */
template <int rows, class Wanted>
DEVICE void load_column(uint4 (&packs)[rows], const char *first, Memory kind, Wanted wanted) {
    const uint4 *source = computed_once((const uint4 *)first);
    auto each = [&](auto load) {
#pragma unroll
        for (int i = 0; i < rows; i++)
            if (wanted(i))
                packs[i] = load(source + i * WARP);
    };
    if (kind == SCRATCH)
        each([](const uint4 *at) { return load_scratch(at); });
    else
        each([](const uint4 *at) { return load_streaming(at); });
}

template <int rows, class Wanted>
DEVICE void store_column(const uint4 (&packs)[rows], char *first, Memory kind, Wanted wanted) {
    uint4 *target = computed_once((uint4 *)first);
    auto each = [&](auto store) {
#pragma unroll
        for (int i = 0; i < rows; i++)
            if (wanted(i))
                store(target + i * WARP, packs[i]);
    };
    if (kind == SCRATCH)
        each([](uint4 *at, uint4 pack) { store_scratch(at, pack); });
    else
        each([](uint4 *at, uint4 pack) { store_streaming(at, pack); });
}

/* Moves the bytes of the warp's rows down by `word` words and `skew` bytes. Each lane takes the end
   of its pack from the next. */
template <int word, int rows> DEVICE void shift_rows(uint4 (&packs)[rows], unsigned skew) {
    const unsigned lane = thread_in_warp();
#pragma unroll
    for (int i = 0; i < rows; i++) {
        const uint4 own = packs[i], passed = lane == 0 && i + 1 < rows ? packs[i + 1] : own;
        auto next = [&](int index, uint32_t value) {
            return index <= word ? warp_shuffle(value, (lane + 1) % WARP) : 0;
        };
        const uint32_t words[] = {own.x,
                                  own.y,
                                  own.z,
                                  own.w,
                                  next(0, passed.x),
                                  next(1, passed.y),
                                  next(2, passed.z),
                                  next(3, passed.w)};
        packs[i] = shifted(
            {{words[word], words[word + 1], words[word + 2], words[word + 3]}, words[word + 4]},
            skew);
    }
}

/* One warp copies up to UNALIGNED_ROWS rows in aligned packs, with each row's store starting at a
   cache line. The bytes before and after those packs go one to a lane. */
constexpr int UNALIGNED_ROWS = 8;
DEVICE_COLD void warp_copy_unaligned(char *to, Memory to_kind, const char *from, Memory from_kind,
                                     int bytes) {
    constexpr int pack = sizeof(uint4), row = WARP * pack;
    const int lane = thread_in_warp(), head = (int)(-(uintptr_t)to % pack);
    const int ahead = (int)((uintptr_t)(from + head) % pack);
    /* The last load must end within the source. */
    const int room = bytes - head - (-ahead & (pack - 1)), whole = room > 0 ? room & -pack : 0;
    const int end = head + whole, loaded = whole > 0 && ahead > 0 ? whole + pack : whole;
    const int own = lane * pack - (int)((uintptr_t)(to + head) % 128);
    const bool has_head = lane < head && lane < bytes, has_tail = end + lane < bytes;
    const char first = has_head ? from[lane] : 0, last = has_tail ? from[end + lane] : 0;
    auto within = [=](int length) {
        return [rest = length - own, own](int i) { return i * row < rest && (i > 0 || own >= 0); };
    };
    uint4 packs[UNALIGNED_ROWS + 1] = {};
    load_column(packs, from + head - ahead + own, from_kind, within(loaded));
    if (has_head)
        to[lane] = first;
    if (has_tail)
        to[end + lane] = last;
    switch (ahead / 4) {
    case 0: shift_rows<0>(packs, ahead % 4); break;
    case 1: shift_rows<1>(packs, ahead % 4); break;
    case 2: shift_rows<2>(packs, ahead % 4); break;
    default: shift_rows<3>(packs, ahead % 4);
    }
    store_column(packs, to + head + own, to_kind, within(whole));
}

/* One warp copies `bytes`, up to `packs` for each of its threads, with all the loads in flight
   before the first store. A second copy goes to `also`, if that is an address in the caller's
   memory. */
template <int packs, bool aligned = false>
DEVICE void warp_copy(char *to, Memory to_kind, const char *from, Memory from_kind, int bytes,
                      char *also = nullptr) {
    constexpr int row = WARP * sizeof(uint4);
    if constexpr (!aligned) {
        bytes = bytes < packs * row ? bytes : packs * row;
        if (((uintptr_t)to | (uintptr_t)from | (uintptr_t)also | (unsigned)bytes) % 16 != 0) {
            static_assert(packs <= UNALIGNED_ROWS);
            warp_copy_unaligned(to, to_kind, from, from_kind, bytes);
            if (also)
                warp_copy_unaligned(also, USER_MEMORY, from, from_kind, bytes);
            return;
        }
    }
    const int start = thread_in_warp() * (int)sizeof(uint4);
    auto wanted = [rest = bytes - start](int i) { return i * row < rest; };
    uint4 values[packs] = {};
    load_column(values, from + start, from_kind, wanted);
    store_column(values, to + start, to_kind, wanted);
    if (also)
        store_column(values, also + start, USER_MEMORY, wanted);
}
