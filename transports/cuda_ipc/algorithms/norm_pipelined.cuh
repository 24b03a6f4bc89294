/* allreduce_rms_norm of many rows, or of any width. A channel cuts its rows into pieces, and each
   piece into a share for each rank. A piece takes three iterations, with a barrier between them:
   its shares are copied to their owners; each owner sums its own; and every rank normalises all the
   sums. Two ranks exchange whole pieces instead, which moves as many bytes in one iteration less.

   A staging buffer has a slot for each peer's input, and then the sums. Where ranks pull, those
   stay with their owner. Otherwise they are pushed to all. */
#pragma once

#include "norm_task.cuh"

template <class Traits> class NormPipelined : NormTask {
    static constexpr int PACKS = NORM_PACKS;
    /* Of rows or bytes. A lone kernel's call is shorter than 4 GiB. */
    using Count = std::conditional_t<Traits::any_type, size_t, uint32_t>;

    struct Span {
        Count offset;
        uint32_t bytes;

        DEVICE Span part(uint32_t from, uint32_t most) const {
            uint32_t rest = from < bytes ? bytes - from : 0;
            return {offset + from, rest < most ? rest : most};
        }
    };

    DEVICE Count first_row() const {
        return part * (Count)work.channel_rows;
    }

    DEVICE Count end_row() const {
        Count end = first_row() + (Count)work.channel_rows;
        return end < (Count)work.norm.rows ? end : (Count)work.norm.rows;
    }

    DEVICE bool is_pair() const {
        return Traits::any_type ? comm.size == 2 : Traits::ranks == 2;
    }

    /* These return addresses in the first of the two staging buffers. */
    DEVICE char *input_slot(int sender, int owner) const {
        return channel.staging(owner) + (sender - (sender > owner)) * work.share;
    }

    DEVICE char *sum_slot(int owner, int reader) const {
        return channel.staging(comm.pulls ? owner : reader) +
               (comm.size - 1 + (comm.pulls ? 0 : owner)) * work.share;
    }

    /* Empty before the first and after the last. */
    DEVICE Span piece_at(int index) const {
        Count from = (Count)index * coll.piece,
              bytes = (end_row() - first_row()) * (Count)work.row_bytes;
        Count rest = index >= 0 && from < bytes ? bytes - from : 0;
        return {first_row() * (Count)work.row_bytes + from,
                (uint32_t)(rest < coll.piece ? rest : coll.piece)};
    }

    DEVICE Span share_of(Span piece, int owner) const {
        return is_pair() ? piece : piece.part(owner * work.share, work.share);
    }

    /* Calls copy(owner, bytes of the piece, offset in the share) from a warp for each part of the
       shares, from that of the rank `first` ahead. */
    template <class Copy>
    DEVICE void copy_shares(Span piece, int first, WarpScheduler &warps, Copy copy) const {
        if (piece.bytes == 0)
            return;
        warps.distribute<COPY_BYTES>(
            is_pair() ? 1 : comm.size - first, work.share, [&](int index, int at) {
                int owner = rank_ahead(first + index);
                if (Span span = share_of(piece, owner).part(at, COPY_BYTES); span.bytes > 0)
                    copy(owner, span, at);
            });
    }

    /* A pair reads its inputs again, so they stay in the cache as scratch does. */
    DEVICE void scatter(Span piece, WarpScheduler &warps) const {
        copy_shares(piece, 1, warps, [&](int owner, Span source, int at) {
            warp_copy<COPY_PACKS, Traits::aligned>(
                input_slot(comm.rank, owner) + channel.written_staging() + at, SCRATCH,
                flow.send + source.offset, is_pair() ? SCRATCH : USER_MEMORY, (int)source.bytes);
        });
    }

    /* A pair's lone kernel adds as it normalises. */
    DEVICE void sum_share(Span piece) const {
        Span share = share_of(piece, comm.rank);
        Reducer reducer = {comm.rank,
                           comm.size,
                           flow.type,
                           TUTTI_SUM,
                           true,
                           flow.send + share.offset,
                           is_pair() ? flow.recv + share.offset : nullptr,
                           channel.read_staging(),
                           channel.written_staging(),
                           is_pair()    ? 0
                           : comm.pulls ? 1
                                        : comm.size,
                           SCRATCH,
                           share.bytes,
                           BLOCK_THREADS / WARP};
        /* The last warps start, since the copies start with the first. */
        if constexpr (Traits::ranks > 2)
            reducer.run<Traits, true>(Channel::partner() / WARP, true);
    }

    /* `offset` is that of the thread's part in the piece. */
    template <class Part> DEVICE Packs<PACKS> load_staged(const Part &own, unsigned offset) const {
        Packs<PACKS> packs = {};
        unsigned owner = is_pair() ? 0 : offset / work.share;
        offset -= owner * work.share;
#pragma unroll
        for (int i = 0; i < PACKS; i++, offset += PACK_STRIDE) {
            if (!is_pair() && offset >= work.share) {
                offset -= work.share;
                owner++;
            }
            const char *slot = is_pair() ? channel.staging(comm.rank) : sum_slot(owner, comm.rank);
            if (own.holds(i))
                packs.at[i] = load_scratch((const uint4 *)(slot + channel.read_staging() + offset));
        }
        return packs;
    }

    /* Each team takes a row at a time, at its own pace. */
    DEVICE void normalise_piece(int index) const {
        const norm_args &args = work.norm;
        const unsigned own_team = threadIdx.x / WARP / work.team_warps;
        const Team team = {work.team_warps.value,
                           threadIdx.x / WARP - own_team * work.team_warps.value, own_team};
        const unsigned first = first_row() + index * work.piece_rows;
        const unsigned end =
            first + work.piece_rows < end_row() ? first + work.piece_rows : end_row();
#pragma unroll 1
        for (unsigned row = first + own_team, turn = 0; row < end && own_team < work.teams;
             row += work.teams, turn ^= 1) {
            const LonePart<Traits::type, PACKS> own(work, team, row, true);
            Packs<PACKS> packs = load_staged(own, own.offset - first * (unsigned)work.row_bytes);
            const Packs<PACKS> inputs = is_pair() ? own.load_packs(flow.send + own.offset) : packs;
            const Packs<PACKS> residual = own.template load_all<PACKS>(args.residual);
#pragma unroll
            for (int i = 0; i < PACKS && is_pair(); i++)
                packs.at[i] = add_packs<Traits::type>(packs.at[i], inputs.at[i]);
            own.add_and_store(args, packs, residual);
            const Packs<PACKS> weight = own.load_weights(args);
            const float factor =
                factor_of(args, team.combine(own.squares_of_warp(packs),
                                             norm_shared().squares[turn], add_floats));
            own.write_all(args, packs, weight, factor);
            if (__builtin_expect(args.fp8_out != nullptr, false))
                write_fp8_row(&args, own.bounded(), row, factor,
                              team.combine(largest_of_warp(&args, own.bounded(), factor),
                                           norm_shared().largest, larger_bits));
        }
    }

    /* A pair's batch kernel has summed straight into `out`. */
    DEVICE void deliver(int index, WarpScheduler &warps) const {
        if constexpr (!Traits::any_type)
            normalise_piece(index);
        else if (!is_pair())
            copy_shares(piece_at(index), 0, warps, [&](int owner, Span target, int at) {
                warp_copy<COPY_PACKS>(flow.recv + target.offset, USER_MEMORY,
                                      sum_slot(owner, comm.rank) + channel.read_staging() + at,
                                      SCRATCH, (int)target.bytes);
            });
    }

  public:
    using NormTask::NormTask;

    DEVICE void run() const {
        if (Traits::any_type && comm.size == 1)
            return norm_in_memory(&work.norm, flow.send, first_row(), end_row());
        if constexpr (Traits::ranks > 2) {
            if (int rank = (int)threadIdx.x; rank < comm.size) {
                algorithm_shared<Operands>().inputs[rank] = input_slot(rank, comm.rank);
                algorithm_shared<Operands>().outputs[rank] = sum_slot(comm.rank, rank_ahead(rank));
            }
            __syncthreads();
        }
        const int lag = is_pair() ? 1 : 2;
#pragma unroll 1
        for (int iteration = 0;; iteration++) {
            if (!channel.is_replaying()) {
                WarpScheduler warps;
                bool is_last = iteration >= lag && piece_at(iteration - lag + 1).bytes == 0;
                if (is_last)
                    channel.let_next_kernel_start();
                if (iteration >= lag)
                    deliver(iteration - lag, warps);
                sum_share(piece_at(iteration - 1));
                scatter(piece_at(iteration), warps);
                if (is_last)
                    break;
            }
            if (!channel.barrier())
                return;
        }
        if (Traits::any_type)
            norm_in_memory(&work.norm, flow.recv, first_row(), end_row());
    }
};
