/* Zero-copy collectives, as core/zcopy.h describes. A channel takes two steps: the first exchanges
   the descriptors, and the second tells the peers that it has finished with their buffers. */
#pragma once

#include "pipelined.cuh"

template <class Traits> class ZeroCopy : CollTask {
    static constexpr size_t SHORT_BYTES = 128 << 10; /* for each channel */

    struct Buffers : Operands {
        peer_buffers of[TUTTI_MAX_GPU_RANKS];
    };

    DEVICE bool agree() const {
        const zcopy_desc &own = *(const zcopy_desc *)args;
        const part_bases *bases = (const part_bases *)(&own + 1);
        auto describe = [&](int rank) {
            return bit_cast<preamble>(
                zcopy_desc_for(own, &flow, table, rank, comm.rank, comm.size));
        };
        return channel.begin_zcopy(describe, [&](int rank, preamble sent) {
            zcopy_desc theirs = bit_cast<zcopy_desc>(sent);
            algorithm_shared<Buffers>().of[rank] =
                zcopy_peer_buffers(&flow, table, bases[rank], theirs, rank, comm.rank, comm.size);
            return zcopy_descs_match(own, theirs);
        });
    }

    DEVICE void run_op(const zcopy_op &op, size_t channels) const {
        Buffers &buffers = algorithm_shared<Buffers>();
        int index = (int)threadIdx.x;
        /* In place, a copy to the rank that it comes from is needless. */
        bool skips_source = !flow.reduces && range_holds(op.to, op.from.first, comm.size) &&
                            buffers.of[op.from.first].recv == buffers.of[op.from.first].send;
        int outputs = op.to.count - skips_source;
        uintptr_t addresses = op.bytes;
        if (index < op.from.count)
            addresses |=
                (uintptr_t)(buffers.inputs[index] = buffers.of[rank_at(op.from, index)].send);
        if (index < outputs) {
            int to = skips_source ? range_rank_without(op.to, index, op.from.first, comm.size)
                                  : rank_at(op.to, index);
            buffers.outputs[index] = buffers.of[to].recv;
            addresses |= Traits::aligned ? (uintptr_t)buffers.outputs[index] : 0;
        }
        bool is_regular = !__syncthreads_or(addresses % PACK_BYTES != 0);
        const Reducer reducer = {0,
                                 op.from.count,
                                 flow.type,
                                 flow.op,
                                 flow.reduces,
                                 buffers.inputs[0],
                                 nullptr,
                                 0,
                                 0,
                                 outputs,
                                 USER_MEMORY,
                                 outputs > 0 ? op.bytes : 0,
                                 (uint32_t)channels * BLOCK_THREADS / WARP};
        reducer.run<Traits, false>(threadIdx.x / WARP * (uint32_t)channels + part, is_regular);
    }

    DEVICE void run_ops() const {
        size_t channels = coll.channels;
        if (flow.own_lengths && channels * coll.piece > longest)
            channels = (longest + coll.piece - 1) / coll.piece;
        int count = zcopy_op_count(&flow, comm.rank, comm.size);
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            if (i > 0)
                __syncthreads();
            run_op(zcopy_op_at(&flow, table, (i + (int)part) % count, comm.rank, comm.size),
                   channels);
        }
    }

  public:
    DEVICE explicit ZeroCopy(const CollTask &task) : CollTask(task) {}

    /* Stages the call unless all ranks can run it so. */
    DEVICE void run() const {
        if (args && agree()) {
            if (!channel.is_replaying())
                run_ops();
            if (longest <= coll.channels * SHORT_BYTES)
                channel.let_next_kernel_start();
            channel.end_zcopy();
        } else if (!channel.stopped) {
            Pipelined<Traits>(*this).run();
        }
    }
};
