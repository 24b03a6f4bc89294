/* Zero-copy collectives, as core/zcopy.h describes. A channel takes two steps: the first exchanges
   the descriptors, and the second tells the peers that it has finished with their buffers. */
#pragma once

#include "coll_task.cuh"

class ZeroCopy : CollTask {
    static constexpr size_t ROW_BYTES = BLOCK_THREADS * sizeof(uint4);

    static DEVICE const peer_buffers &buffers_of(int rank) {
        return block_shared<Shared>().buffers[rank];
    }

    DEVICE uint64_t *access() const {
        return &channel.header(comm.rank)->access;
    }

    DEVICE bool is_all_aligned(const zcopy_op &op) const {
        int rank = Channel::partner();
        bool reads = rank < comm.size && range_holds(op.from, rank, comm.size);
        return !__syncthreads_or(reads && !is_aligned(buffers_of(rank).send, sizeof(uint4)));
    }

    DEVICE void store_result(const zcopy_op &op, size_t at, uint4 pack) const {
        int available = bytes_at({0, op.bytes}, at, sizeof pack);
#pragma unroll 1
        for (int i = 0; i < op.to.count; i++) {
            char *to = buffers_of(rank_at(op.to, i)).recv;
            if (flow.reduces || to != buffers_of(op.from.first).send)
                store_pack(to + at, pack, available);
        }
    }

    /* The inputs are one rank's, or all ranks' from 0 on. Only the arithmetic is compiled for each
       type. */
    template <class Traits>
    DEVICE void run_op(const zcopy_op &op, size_t batched_bytes, size_t stride) const {
        /* Loads in flight per thread, across inputs and rows. The kernel that handles every type
           has fewer registers to spare. */
        constexpr int LOADS = Traits::any_type ? 4 : 6;
        AnyAccumulator<uint4> sum;
        size_t load_at = part * ROW_BYTES + threadIdx.x * sizeof(uint4), store_at = load_at;
        int loaded = 0, added = 0, inputs = flow.reduces ? comm.size : 1;
        auto next_input = [&] {
            const char *address = buffers_of(op.from.first + loaded).send + load_at;
            loaded = loaded + 1 < inputs ? loaded + 1 : 0;
            load_at += loaded == 0 ? stride : 0;
            return address;
        };
#pragma unroll 1
        while (load_at < op.bytes) {
            uint4 batch[LOADS] = {};
            int count = 0;
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (load_at < batched_bytes) {
                    /* Faster here than a streaming load, by about 3%. */
                    batch[i] = load_scratch((const uint4 *)next_input());
                    count++;
                }
            if (count == 0) {
                int available = bytes_at({0, op.bytes}, load_at, sizeof(uint4));
                batch[count++] = load_pack(next_input(), available);
            }
            for_each_input(batch, count, [&](int, uint4 pack) {
                if (Traits::reduces && flow.reduces)
                    Traits::with_type(flow.type, [&](auto type) {
                        auto typed = sum.as<decltype(type)::value>();
                        typed.add(added, flow.op, pack, scalar_of(added));
                        if (added + 1 == inputs)
                            pack = typed.finish(flow.op, inputs);
                        sum.keep(typed);
                    });
                if (++added < inputs)
                    return;
                store_result(op, store_at, pack);
                added = 0;
                store_at += stride;
            });
        }
    }

  public:
    DEVICE explicit ZeroCopy(const CollTask &task) : CollTask(task) {}

    /* Takes the opening step. True if every rank posted a matching descriptor; then
       Channel::close_access must follow. */
    DEVICE bool agree(const zcopy_desc &own) const {
        const part_bases *bases = (const part_bases *)(&own + 1);
        int rank = Channel::partner();
        if (rank < comm.size)
            channel.zcopy_descs(rank)[comm.rank] =
                zcopy_desc_for(own, &flow, table, rank, comm.rank, comm.size);
        channel.step_barrier(FLAG_ZCOPY);
        if (channel.stopped)
            return false;
        bool agreed = true, is_refused = rank == comm.rank && !access_begin(access());
        if (rank < comm.size) {
            zcopy_desc theirs = channel.zcopy_descs(comm.rank)[rank];
            agreed =
                (rank == comm.rank || channel.partner_is_zcopy) && zcopy_descs_match(own, theirs);
            block_shared<Shared>().buffers[rank] =
                zcopy_peer_buffers(&flow, table, bases[rank], theirs, rank, comm.rank, comm.size);
        }
        if (!__syncthreads_or(!agreed || is_refused))
            return true;
        if (rank == comm.rank)
            access_end(access());
        if (is_refused)
            await_failure(comm, channel.call);
        channel.stopped = __syncthreads_or(is_refused);
        return false;
    }

    /* `channels` is the number that take part in the collective. */
    template <class Traits> DEVICE void run_ops(size_t channels) const {
        int count = zcopy_op_count(&flow, comm.rank, comm.size);
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            zcopy_op op = zcopy_op_at(&flow, table, (i + (int)part) % count, comm.rank, comm.size);
            size_t batched_bytes = is_all_aligned(op) ? op.bytes & -sizeof(uint4) : 0;
            run_op<Traits>(op, batched_bytes, channels * ROW_BYTES);
        }
    }
};
