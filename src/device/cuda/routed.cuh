/* A step of a routed call (device/routed_args.h) in a kernel. A warp takes a unit at a time, and
   its lanes take the unit's choices. */
#pragma once

#include "device/cuda/access.cuh"
#include "device/cuda/hold.cuh"
#include "device/routed_plan.h"
#include "reduce/reduce.cuh"

/* One thread calls it. After a failure the summaries may be garbage, so that one stands. */
DEVICE_COLD void report_bad_input(abort_page *page, kernel_faults *faults, bad_input bad) {
    /* Or the rank's next calls would pass this one's garbage on. */
    if (faults)
        store_flag(&faults->failed, 1);
    if (!load_flag(&page->fault.kind) && !load_flag(&page->aborted)) {
        *(volatile uint32_t *)&page->failed = 1;
        store_flag(&page->fault.theirs, bad.first);
        store_flag(&page->fault.ours, bad.second);
        /* Pairs with the host's acquire load of `kind` in monitor_status. */
        fence_system();
        store_flag(&page->fault.kind, (uint64_t)bad.rank << 32 | bad.kind);
    }
    hold_stream(page);
}

DEVICE bool has_plan(const routed_args &call) {
    if (call.plan->check == call.check)
        return true;
    if (blockIdx.x == 0 && threadIdx.x == 0)
        report_bad_input(call.abort_page, call.faults, bad_input_of(BAD_PLAN, call.rank, 0, 0));
    return false;
}

DEVICE uint32_t warp_or(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(~0U, bits);
#else
    for (unsigned distance = 1; distance < WARP; distance *= 2)
        bits |= warp_shuffle(bits, thread_in_warp() ^ distance);
    return bits;
#endif
}

DEVICE uint32_t lanes_where(bool condition) {
    return warp_or((uint32_t)condition << thread_in_warp());
}

DEVICE unsigned lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs((int)bits) - 1;
#else
    return __builtin_ctz(bits);
#endif
}

/* A bit for each of the 32 ranks from `first` on that some lane's entry names. */
DEVICE uint32_t ranks_of(uint64_t entry, int first) {
    const uint32_t index = (uint32_t)(entry >> 32) - first;
    return warp_or(index < WARP ? 1U << index : 0);
}

constexpr int PIECE_PACKS = MAX_PIECE_BYTES / (WARP * sizeof(uint4));

/* The warp copies a piece to to(i), for each bit i of `targets`. */
template <bool aligned, class To>
DEVICE void copy_to_each(uint32_t targets, To to, Memory to_kind, const char *from,
                         Memory from_kind, int bytes) {
    if constexpr (aligned) {
        const int start = thread_in_warp() * (int)sizeof(uint4);
        auto wanted = [rest = bytes - start](int i) { return i * (int)(WARP * 16) < rest; };
        uint4 packs[PIECE_PACKS] = {};
        if (targets)
            load_column(packs, from + start, from_kind, wanted);
#pragma unroll 1
        for (; targets; targets &= targets - 1)
            store_column(packs, to(lowest_bit(targets)) + start, to_kind, wanted);
    } else {
#pragma unroll 1
        for (; targets; targets &= targets - 1)
            warp_copy_unaligned(to(lowest_bit(targets)), to_kind, from, from_kind, bytes);
    }
}

/* A warp's F32 sum of up to BYTES of several pieces. `bytes` is what is left of them. */
template <tutti_type type, bool aligned> class WeightedSum {
    using Bits = typename Format<type>::Bits;
    static constexpr int PACKS = aligned ? 3 : 1, PER_PACK = 16 / sizeof(Bits), ROW = WARP * 16;
    struct Words {
        uint32_t at[4];
    };

    float values[PACKS][PER_PACK] = {};
    const int start = thread_in_warp() * 16, rest;

  public:
    static constexpr int BYTES = PACKS * ROW;

    DEVICE explicit WeightedSum(int bytes) : rest(bytes - thread_in_warp() * 16) {}

    DEVICE void add(const char *from, Memory kind, float weight) {
        uint4 packs[PACKS] = {};
        if (aligned || kind == SCRATCH)
            load_column(packs, from + start, kind, [&](int i) { return i * ROW < rest; });
        else
            packs[0] = load_pack(from + start, rest);
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++)
#pragma unroll
            for (int i = 0; i < PER_PACK; i++) {
                const int at = i * sizeof(Bits);
                values[pack][i] +=
                    weight * Format<type>::widen(
                                 (Bits)(bit_cast<Words>(packs[pack]).at[at / 4] >> at % 4 * 8));
            }
    }

    DEVICE void store(char *to, Memory kind) const {
        uint4 packs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            Words words = {};
#pragma unroll
            for (int i = 0; i < PER_PACK; i++)
                words.at[i * sizeof(Bits) / 4] |= (uint32_t)Format<type>::narrow(values[pack][i])
                                                  << i * sizeof(Bits) % 4 * 8;
            packs[pack] = bit_cast<uint4>(words);
        }
        if (aligned || kind == SCRATCH)
            store_column(packs, to + start, kind, [&](int i) { return i * ROW < rest; });
        else
            store_pack(to + start, packs[0], rest);
    }
};

/* The warps that share a step. Each kind of work starts at the warp after the last one's end. */
class StepWork {
    unsigned next;
    const unsigned warps;

  protected:
    const routed_args &call;
    const round_layout &layout;
    const routed_step &step;

    /* Calls work(slot, unit, part) for the round that began `age` steps ago. */
    template <class Work> DEVICE void for_each_unit(unsigned age, unsigned parts, Work work) {
        uint64_t first;
        if (!step_first_unit(&step, age, &first))
            return;
#pragma unroll 1
        for (; next < layout.slots * parts; next += warps) {
            step_first_unit(&step, age, &first);
            work(next / parts, first + next / parts, (int)(next % parts));
            /* The step is read again for each unit, rather than kept in registers that spill. */
            asm volatile("" ::: "memory");
        }
        next -= layout.slots * parts;
    }

    /* Ranks start at different peers, which spreads their traffic. */
    DEVICE int peer_of(int part) const {
        return part + call.rank - (part + call.rank < call.ranks ? 0 : call.ranks);
    }

    DEVICE uint64_t read_entry(int peer, unsigned slot) const {
        const char *header = step.in + peer * step.in_stride + slot * layout.header_bytes;
        return thread_in_warp() < (int)call.choices
                   ? load_flag((const uint64_t *)header + thread_in_warp())
                   : SLOT_ENTRY(NO_ROW, NO_ROW);
    }

    DEVICE void write_entry(int peer, unsigned slot, uint64_t entry) const {
        char *header = step.out + peer * step.out_stride + slot * layout.header_bytes;
        if (thread_in_warp() < (int)call.choices)
            store_flag((uint64_t *)header + thread_in_warp(), entry);
    }

    DEVICE const char *piece_in(int peer, unsigned slot) const {
        return step.in + peer * step.in_stride + (layout.pieces_at + slot * layout.piece);
    }

    DEVICE char *piece_out(int peer, unsigned slot) const {
        return step.out + peer * step.out_stride + (layout.pieces_at + slot * layout.piece);
    }

  public:
    DEVICE StepWork(const routed_args &call, const round_layout &layout, const routed_step &step,
                    unsigned warp, unsigned warps)
        : next(warp), warps(warps), call(call), layout(layout), step(step) {}
};

DEVICE void clear_bytes(char *to, uint64_t bytes) {
#pragma unroll 1
    for (uint64_t at = thread_in_warp() * 16; at < bytes; at += WARP * 16)
        store_pack(to + at, {}, (int)routed_min(bytes - at, 16));
}

DEVICE void clear_row(const routed_args &call, uint64_t row) {
    clear_bytes(call.to + row * call.row_bytes, call.row_bytes);
    clear_bytes(call.row_scales + row * call.scale_bytes, call.scale_bytes);
}

/* The whole grid clears the rows that no token fills. */
DEVICE void clear_padding(const routed_args &call) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const unsigned experts = experts_per_rank(&call), most = call.alignment - 1;
#pragma unroll 1
    for (unsigned item = thread / WARP; item < experts * most; item += threads / WARP) {
        const expert_run run = expert_runs(&call)[call.rank * experts + item / most];
        const uint64_t index = (uint64_t)run.count + item % most, row = run.first + index;
        if (index >= padded_count(&call, run.count) || row >= call.capacity)
            continue;
        clear_row(call, row);
        if (call.row_choices && thread_in_warp() == 0)
            call.row_choices[row] = -1;
    }
    if (!call.row_choices && !call.clears_unused)
        return;
    const uint64_t end = plan_end(&call);
    for (uint64_t row = end + thread; call.row_choices && row < call.capacity; row += threads)
        call.row_choices[row] = -1;
#pragma unroll 1
    for (uint64_t row = end + thread / WARP; call.clears_unused && row < call.capacity;
         row += threads / WARP)
        clear_row(call, row);
}

template <bool aligned> struct DispatchStep : StepWork {
    using StepWork::StepWork;

    /* With a message for each rank, a piece goes only to those that need it. */
    DEVICE void send(unsigned slot, uint64_t unit) const {
        const token_piece piece = token_piece_of(&call, &layout, unit);
        const uint64_t entry = plan_entry(&call, piece.token, thread_in_warp());
        const char *from =
            (piece.is_scales ? call.scales : call.from) + piece.token * piece.stride + piece.offset;
        const int receivers = step.out_stride ? call.ranks : 1;
#pragma unroll 1
        for (int first = 0; first < receivers; first += WARP)
            copy_to_each<aligned>(
                step.out_stride ? ranks_of(entry, first) : piece.token < call.length,
                [&](int i) { return piece_out(first + i, slot); }, SCRATCH, from, USER_MEMORY,
                piece.bytes);
#pragma unroll 1
        for (int peer = 0; peer < receivers; peer++)
            write_entry(peer, slot, entry);
    }

    DEVICE void take(unsigned slot, uint64_t unit, int peer) const {
        const uint64_t entry = read_entry(peer, slot);
        const token_piece piece = token_piece_of(&call, &layout, unit);
        const uint32_t row = (uint32_t)entry;
        const bool is_own = entry >> 32 == (uint32_t)call.rank && row < call.capacity;
        char *to = (piece.is_scales ? call.row_scales : call.to) + piece.offset;
        if (is_own && call.row_choices && piece.offset == 0 && !piece.is_scales)
            call.row_choices[row] = thread_in_warp();
        copy_to_each<aligned>(
            lanes_where(is_own), [&](int i) { return to + warp_shuffle(row, i) * piece.stride; },
            USER_MEMORY, piece_in(peer, slot), SCRATCH, piece.bytes);
    }

    DEVICE void run() {
        for_each_unit(0, 1, [&](unsigned slot, uint64_t unit, int) { send(slot, unit); });
        for_each_unit(1, call.ranks, [&](unsigned slot, uint64_t unit, int part) {
            take(slot, unit, peer_of(part));
        });
        if (step.number == 0)
            clear_padding(call);
    }
};

template <tutti_type type, bool aligned> struct CombineStep : StepWork {
    using StepWork::StepWork;
    using Sum = WeightedSum<type, aligned>;

    DEVICE void ask(unsigned slot, uint64_t unit) const {
        const uint64_t token = token_piece_of(&call, &layout, unit).token;
        const bool has_weight =
            call.weights && token < call.length && thread_in_warp() < (int)call.choices;
        const float weight = has_weight ? call.weights[token * call.choices + thread_in_warp()] : 1;
        const uint64_t entry = plan_entry(&call, token, thread_in_warp());
#pragma unroll 1
        for (int peer = 0; peer < call.ranks; peer++)
            write_entry(peer, slot,
                        SLOT_ENTRY(entry >> 32 == (uint32_t)peer ? (uint32_t)entry : NO_ROW,
                                   bit_cast<uint32_t>(weight)));
    }

    DEVICE void answer(unsigned slot, uint64_t unit, int peer) const {
        const uint64_t entry = read_entry(peer, slot);
        const token_piece piece = token_piece_of(&call, &layout, unit);
        const uint32_t own = lanes_where((uint32_t)entry < call.capacity);
        /* Beside the sums, the registers hold too few loads to keep the memory busy. */
        if (aligned && (uint32_t)entry < call.capacity)
            prefetch_streaming(
                (const uint4 *)(call.from + (uint32_t)entry * call.row_bytes + piece.offset),
                piece.bytes);
#pragma unroll 1
        for (int at = 0; own && at < piece.bytes; at += Sum::BYTES) {
            Sum sum(piece.bytes - at);
#pragma unroll 1
            for (uint32_t left = own; left; left &= left - 1) {
                const uint32_t row = warp_shuffle((uint32_t)entry, lowest_bit(left)),
                               weight = warp_shuffle((uint32_t)(entry >> 32), lowest_bit(left));
                sum.add(call.from + row * call.row_bytes + piece.offset + at, USER_MEMORY,
                        bit_cast<float>(weight));
            }
            sum.store(piece_out(peer, slot) + at, SCRATCH);
        }
    }

    DEVICE void take(unsigned slot, uint64_t unit, int at) const {
        const token_piece piece = token_piece_of(&call, &layout, unit);
        if (piece.token >= call.length || at >= piece.bytes)
            return;
        const uint64_t entry = plan_entry(&call, piece.token, thread_in_warp());
        Sum sum(piece.bytes - at);
#pragma unroll 1
        for (int first = 0; first < call.ranks; first += WARP)
#pragma unroll 1
            for (uint32_t left = ranks_of(entry, first); left; left &= left - 1)
                sum.add(piece_in(first + (int)lowest_bit(left), slot) + at, SCRATCH, 1);
        sum.store(call.to + piece.token * call.row_bytes + piece.offset + at, USER_MEMORY);
    }

    DEVICE void run() {
        for_each_unit(1, call.ranks, [&](unsigned slot, uint64_t unit, int part) {
            answer(slot, unit, peer_of(part));
        });
        for_each_unit(
            2, (layout.piece + Sum::BYTES - 1) / Sum::BYTES,
            [&](unsigned slot, uint64_t unit, int part) { take(slot, unit, part * Sum::BYTES); });
        for_each_unit(0, 1, [&](unsigned slot, uint64_t unit, int) { ask(slot, unit); });
    }
};

struct AlltoallvStep : StepWork {
    using StepWork::StepWork;

    DEVICE void run() {
        uint64_t offset;
        for_each_unit(0, call.ranks, [&](unsigned slot, uint64_t unit, int part) {
            const int peer = peer_of(part);
            if (int bytes = share_piece(&call, &layout, false, peer, unit, &offset))
                warp_copy<PIECE_PACKS>(piece_out(peer, slot), SCRATCH, call.from + offset,
                                       USER_MEMORY, bytes);
        });
        for_each_unit(1, call.ranks, [&](unsigned slot, uint64_t unit, int part) {
            const int peer = peer_of(part);
            if (int bytes = share_piece(&call, &layout, true, peer, unit, &offset))
                warp_copy<PIECE_PACKS>(call.to + offset, USER_MEMORY, piece_in(peer, slot), SCRATCH,
                                       bytes);
        });
    }
};

using Step_dispatch = DispatchStep<true>;
using Step_dispatch_unaligned = DispatchStep<false>;
using Step_combine_f32 = CombineStep<TUTTI_F32, true>;
using Step_combine_f32_unaligned = CombineStep<TUTTI_F32, false>;
using Step_combine_f16 = CombineStep<TUTTI_F16, true>;
using Step_combine_f16_unaligned = CombineStep<TUTTI_F16, false>;
using Step_combine_bf16 = CombineStep<TUTTI_BF16, true>;
using Step_combine_bf16_unaligned = CombineStep<TUTTI_BF16, false>;
using Step_alltoallv = AlltoallvStep;
