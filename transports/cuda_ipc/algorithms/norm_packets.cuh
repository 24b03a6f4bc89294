/* What the two algorithms of allreduce_rms_norm on packets share: all but the exchange.

   The rows' teams fill the blocks in order. A multiprocessor puts only so many bytes in the time of
   a trip, so in the one-shot a row may spread over several blocks. Its warps then add their squares
   through the rank's own scratch. Threads past a row's end exchange zeros, which takes fewer
   instructions than telling them apart. */
#pragma once

#include "norm_task.cuh"

struct NormPacketTask : NormTask {
    using NormTask::NormTask;

    DEVICE unsigned threads() const {
        return work.block_warps * WARP;
    }

    DEVICE bool has_packs() const {
        return threadIdx.x < threads();
    }

    /* Among all the call's. */
    DEVICE unsigned warp() const {
        return part * work.block_warps + threadIdx.x / WARP;
    }

    DEVICE unsigned row() const {
        return warp() / work.team_warps;
    }

    DEVICE bool has_row() const {
        return has_packs() && row() < (unsigned)work.norm.rows;
    }

    DEVICE Team team() const {
        const unsigned warps = work.team_warps.value;
        return {warps, warp() - row() * warps, threadIdx.x / WARP / work.team_warps};
    }

    /* As Team::combine, for a team that spreads. Each word has half of the value, beside the call's
       number. Clears `ok` if the communicator fails. */
    template <class Value, class Combine>
    DEVICE Value combine_spread(Value of_warp, uint64_t (*slots)[2], Combine combine,
                                bool &ok) const {
        const uint64_t number = channel.call().number << 16, bits = bit_cast<uint32_t>(of_warp);
        const unsigned lane = thread_in_warp();
        ulonglong2 *own = (ulonglong2 *)slots[warp()], seen = {};
        if (lane == 0)
            store_flag_pair(own, {number | bits >> 16, number | (bits & 0xffff)});
        auto arrived = [&] {
            seen = load_flag_pair(own - team().member + lane);
            return ((seen.x ^ number) | (seen.y ^ number)) >> 16 == 0;
        };
        if (lane < team().warps)
            ok &= wait_until(comm, channel.call(), OWN_BLOCKS, arrived);
        return warp_combine<WARP>(bit_cast<Value>((uint32_t)seen.x << 16 | (uint16_t)seen.y),
                                  combine);
    }

    /* In a batch kernel: waits until all the call's blocks have stored their sums. */
    DEVICE bool await_other_blocks() const {
        const uint64_t number = channel.call().number;
        auto flag_of = [&](unsigned other) {
            return &work.exchange->stored[(coll.first_block + other) % comm.channels];
        };
        if (threadIdx.x == 0) {
            fence_gpu(); /* releases the block's sums, to the acquire load below */
            store_flag(flag_of(part), number);
        }
        return channel.holds_for_all(threadIdx.x >= coll.channels ||
                                     wait_until(comm, channel.call(), OWN_BLOCKS, [&] {
                                         return load_flag_acquire(flag_of(threadIdx.x)) >= number;
                                     }));
    }

    /* In a batch kernel, a thread has one pack at a time. */
    template <class Exchange> DEVICE void run_in_batch(const Exchange &exchange) const {
        auto for_each = [&](auto use) {
            bool ok = true;
#pragma unroll 1
            for (int i = 0; ok && has_packs() && i < (int)work.packs; i++) {
                unsigned column = team().column(work.packs) + i * PACK_STRIDE;
                size_t at = row() * work.row_bytes + column;
                int bytes = has_row() && column < work.row_bytes ? PACK_BYTES : 0;
                ok = use(i, Packs<1>{{load_pack(flow.send + at, bytes)}}, flow.recv + at, bytes);
            }
            return ok;
        };
        auto send = [&](int i, Packs<1> own, char *, int) {
            exchange.send(i, own.at[0]);
            return true;
        };
        auto receive = [&](int i, Packs<1> packs, char *to, int bytes) {
            bool ok = exchange.receive(i, packs);
            store_pack(to, packs.at[0], bytes);
            return ok;
        };
        if (!channel.packet_step([&] { for_each(send); },
                                 [&] { return exchange.relay() && for_each(receive); }) ||
            (work.exchange && !await_other_blocks()))
            return;
        auto first_row = [&](unsigned block) -> size_t {
            size_t row = block * work.block_warps / work.team_warps;
            return row < work.norm.rows ? row : work.norm.rows;
        };
        norm_in_memory(&work.norm, flow.recv, first_row(part), first_row(part + 1));
    }
};

/* One of them in a lone kernel. */
template <class Exchange, int PACKS> class NormOnPackets : Exchange {
    using Exchange::work, Exchange::channel;
    using Part = LonePart<Exchange::TYPE, PACKS>;

    /* What loads while the packets travel, as far as the registers hold it beside them. */
    static constexpr int SPARE_PACKS = 7 - Exchange::HELD_FOR_EACH * PACKS;
    static constexpr bool EARLY_RESIDUAL = SPARE_PACKS >= PACKS,
                          EARLY_WEIGHT = SPARE_PACKS >= 2 * PACKS;

    /* This rank's inputs, and after the step the sums. */
    Packs<PACKS> packs = own().load_packs(this->flow.send + own().offset);
    Packs<PACKS> residual, weight;

    DEVICE Part own() const {
        return {work, this->team(), this->row(), this->has_row()};
    }

    DEVICE void load_operands(bool is_early) {
        if (is_early == EARLY_RESIDUAL)
            residual = own().template load_all<PACKS>(work.norm.residual);
        if (is_early == EARLY_WEIGHT && PACKS < NORM_PACKS)
            weight = own().load_weights(work.norm);
    }

    DEVICE bool normalise(bool spreads) {
        const norm_args &args = work.norm;
        const Part own = this->own();
        bool ok = true;
        load_operands(false);
        own.add_and_store(args, packs, residual);
        if (PACKS == NORM_PACKS)
            weight = own.load_weights(args);
        const float of_warp = own.squares_of_warp(packs);
        const float factor = factor_of(
            args, spreads ? this->combine_spread(of_warp, work.exchange->squares, add_floats, ok)
                          : this->team().combine(of_warp, norm_shared().squares[0], add_floats));
        own.write_all(args, packs, weight, factor);
        if (__builtin_expect(args.fp8_out != nullptr, false)) {
            uint32_t largest = largest_of_warp(&args, own.bounded(), factor);
            largest = spreads
                          ? this->combine_spread(largest, work.exchange->largest, larger_bits, ok)
                          : this->team().combine(largest, norm_shared().largest, larger_bits);
            write_fp8_row(&args, own.bounded(), this->row(), factor, largest);
        }
        return ok;
    }

  public:
    DEVICE explicit NormOnPackets(const CollTask &task) : Exchange(task) {}

    DEVICE void run() {
        auto send = [&] {
#pragma unroll
            for (int i = 0; i < PACKS; i++)
                if (this->has_packs())
                    Exchange::send(i, packs.at[i]);
        };
        auto receive = [&] {
            bool ok = this->relay();
            load_operands(true);
            return ok && (!this->has_packs() || Exchange::receive(0, packs));
        };
        if (!channel.packet_step(send, receive))
            return;
        const bool spreads = Exchange::MAY_SPREAD && work.exchange,
                   ok = !this->has_row() || normalise(spreads);
        if (spreads)
            channel.holds_for_all(ok);
    }
};
