/* Large collectives. The pieces of each extent go round-robin over the channels. A piece takes up
   to three iterations, with a step barrier after each: its sender copies it to a staging buffer;
   its receiver delivers or reduces it; and, if the buffer is cut into shares, the collectors copy
   the result.

   A staging buffer has a slot for each sender, and then one for each receiver's result. Where ranks
   pull, data for several has a single slot, in its sender's staging buffer.

   Everything but the reduction is a copy. The copies are planned once, as descriptors in shared
   memory, so that an iteration spends its instructions on data. */
#pragma once

#include "reducer.cuh"

template <class Traits> class Pipelined : CollTask {
    /* A copy that is made one piece at a time, `lag` iterations after the piece was sent. */
    struct alignas(16) CopyDesc {
        char *to;
        const char *from;
        size_t bytes;
        int lag;
        Memory to_kind, from_kind;
        char *also; /* in the caller's memory, or NULL */
    };

    struct Plan : Operands {
        CopyDesc descs[2 * TUTTI_MAX_GPU_RANKS];
    };

    /* These return addresses in the first of the two staging buffers. */
    DEVICE char *input_slot(int sender, int receiver) const {
        if (comm.pulls && flow.same_to_all)
            return channel.staging(sender);
        return channel.staging(receiver) +
               range_index_without(flow.senders, sender, receiver, comm.size) * coll.piece;
    }

    DEVICE char *result_slot(int receiver, int collector) const {
        int index =
            comm.pulls ? 0 : range_index_without(flow.receivers, receiver, collector, comm.size);
        return channel.staging(comm.pulls ? receiver : collector) +
               (comm.staging_bytes - (index + 1) * coll.piece);
    }

    /* How many slots data for all of `range` goes to. */
    DEVICE int copies_for(rank_range range, bool same_to_all) const {
        return comm.pulls && same_to_all && peer_count(range) > 1 ? 1 : peer_count(range);
    }

    /* The first also makes this rank's own copy, if it `keeps` one. */
    DEVICE CopyDesc send_copy(int index, bool keeps) const {
        int to = peer_at(flow.receivers, index);
        extent source = outgoing(to);
        return {input_slot(comm.rank, to),
                flow.send + source.offset,
                source.bytes,
                0,
                SCRATCH,
                USER_MEMORY,
                keeps && index == 0 ? own_copy_target(comm.rank) : nullptr};
    }

    /* A broadcast in shares has no share for its root, which copies them all. */
    DEVICE CopyDesc self_copy(int position) const {
        int receiver = flow.collectors.count > 0 ? rank_at(flow.receivers, position) : comm.rank;
        extent source = outgoing(receiver);
        char *target = own_copy_target(receiver);
        return {target,     flow.send + source.offset, target ? source.bytes : 0, 0, USER_MEMORY,
                USER_MEMORY};
    }

    DEVICE CopyDesc deliver_copy(int index) const {
        int from = peer_at(flow.senders, index);
        extent target = incoming(from);
        return {flow.recv + target.offset,
                input_slot(from, comm.rank),
                target.bytes,
                1,
                USER_MEMORY,
                SCRATCH};
    }

    DEVICE CopyDesc forward_copy(int index) const {
        int root = flow.senders.first;
        return {result_slot(comm.rank, peer_at(flow.collectors, index)),
                input_slot(root, comm.rank),
                incoming(root).bytes,
                1,
                SCRATCH,
                SCRATCH};
    }

    DEVICE CopyDesc collect_copy(int index) const {
        int from = peer_at(flow.receivers, index);
        extent target = flow_share(&flow, from, comm.size);
        return {flow.recv + target.offset,
                result_slot(from, comm.rank),
                target.bytes,
                2,
                USER_MEMORY,
                SCRATCH};
    }

    /* Returns the number of copies. Different warps plan the different kinds, in parallel. */
    DEVICE int plan_copies() const {
        Plan &shared = algorithm_shared<Plan>();
        int descs = 0, thread = (int)threadIdx.x;
        auto each = [&](int count, auto plan) {
            if (thread >= 0 && thread < count)
                plan(thread);
            thread -= TUTTI_MAX_GPU_RANKS;
        };
        auto add = [&](int count, auto desc) {
            each(count, [&](int index) { shared.descs[descs + index] = desc(index); });
            descs += count;
        };
        bool sends = is_in(flow.senders), receives = is_in(flow.receivers), moves = !flow.reduces;
        int own_copies = flow.collectors.count > 0 ? flow.receivers.count : receives;
        int send_count = sends ? copies_for(flow.receivers, flow.same_to_all) : 0;
        bool keeps_as_it_sends = moves && receives && flow.same_to_all && send_count > 0;
        add(send_count, [&](int i) { return send_copy(i, keeps_as_it_sends); });
        add(sends && moves && !keeps_as_it_sends ? own_copies : 0,
            [&](int i) { return self_copy(i); });
        add(receives && moves ? peer_count(flow.senders) : 0,
            [&](int i) { return deliver_copy(i); });
        add(receives && moves ? copies_for(flow.collectors, true) : 0,
            [&](int i) { return forward_copy(i); });
        add(is_in(flow.collectors) ? peer_count(flow.receivers) : 0,
            [&](int i) { return collect_copy(i); });
        each(moves ? 0 : copies_for(flow.collectors, true), [&](int i) {
            shared.outputs[i] = result_slot(comm.rank, peer_at(flow.collectors, i));
        });
        each(moves ? 0 : comm.size,
             [&](int sender) { shared.inputs[sender] = input_slot(sender, comm.rank); });
        __syncthreads();
        return descs;
    }

    DEVICE size_t start(int iteration) const {
        return ((size_t)iteration * coll.channels + part) * coll.piece;
    }

    DEVICE void copy_pieces(int iteration, int descs) const {
        WarpScheduler().distribute<COPY_BYTES>(descs, coll.piece, [&](int index, int at) {
            const CopyDesc desc = algorithm_shared<Plan>().descs[index];
            size_t offset = start(iteration - desc.lag) + at;
            if (iteration < desc.lag || offset >= desc.bytes)
                return;
            warp_copy<COPY_PACKS, Traits::aligned>(
                desc.to + (desc.to_kind == SCRATCH ? channel.written_staging() + at : offset),
                desc.to_kind,
                desc.from + (desc.from_kind == SCRATCH ? channel.read_staging() + at : offset),
                desc.from_kind, bytes_at({0, desc.bytes}, offset, coll.piece - at),
                desc.also ? desc.also + offset : nullptr);
        });
    }

    DEVICE void reduce_piece(int iteration) const {
        extent target = extent_part(incoming(comm.rank), start(iteration), coll.piece);
        bool collects = flow.collectors.count == 0 || is_in(flow.collectors);
        Reducer reducer = {comm.rank,
                           comm.size,
                           flow.type,
                           flow.op,
                           true,
                           flow.send + outgoing(comm.rank).offset + start(iteration),
                           collects ? flow.recv + target.offset : nullptr,
                           channel.read_staging(),
                           channel.written_staging(),
                           copies_for(flow.collectors, true),
                           SCRATCH,
                           target.bytes,
                           BLOCK_THREADS / WARP};
        /* The last warps start, since the copies start with the first. */
        reducer.run<Traits, true>(Channel::partner() / WARP, true);
    }

    DEVICE void prefetch_inputs(int iteration, int descs) const {
        const char *from = nullptr;
        extent piece = {};
        if ((int)threadIdx.x < descs) {
            const CopyDesc &desc = algorithm_shared<Plan>().descs[threadIdx.x];
            from = desc.from;
            if (desc.from_kind == USER_MEMORY)
                piece = extent_part({0, desc.bytes}, start(iteration), coll.piece);
        } else if ((int)threadIdx.x == descs && flow.reduces && is_in(flow.receivers)) {
            from = flow.send;
            piece = extent_part(outgoing(comm.rank), start(iteration - 1), coll.piece);
        }
        if (piece.bytes >= sizeof(uint4) && is_aligned(from + piece.offset, sizeof(uint4)))
            prefetch_streaming((const uint4 *)(from + piece.offset), (uint32_t)piece.bytes & ~15u);
    }

  public:
    DEVICE explicit Pipelined(const CollTask &task) : CollTask(task) {}

    DEVICE void run() const {
        int descs = plan_copies(), depth = flow.collectors.count > 0 ? 2 : 1;
#pragma unroll 1
        for (int iteration = 0;;) {
            if (!channel.is_replaying()) {
                if constexpr (Traits::reduces)
                    if (flow.reduces && iteration > 0 && is_in(flow.receivers))
                        reduce_piece(iteration - 1);
                copy_pieces(iteration, descs);
                if (iteration >= depth && start(iteration - depth + 1) >= longest)
                    return;
                if (coll.prefetches)
                    prefetch_inputs(iteration + 1, descs);
            }
            if (!channel.barrier())
                return;
            iteration += iteration > 0 || !channel.peer_offered_zcopy();
        }
    }
};
