/* Large collectives. The job's lanes take the pieces of each extent in turn, and a piece passes
   through up to three turns, with an exchange after each: its sender puts it in a stage; its
   receiver delivers or reduces it; and, in shares, the collectors copy that result.

   A stage holds a slot for each sender, and then one for each receiver's result. On one GPU, what
   goes to several ranks has one slot, in its sender's stage.

   All but the reducing is copying. The copies are worked out once, as routes in shared memory, so
   that a turn spends its instructions on data. */
#pragma once

#include "reducer.cuh"

class Pipelined : Task {
    /* Slots are given in stage 0. */
    DEVICE char *input_slot(int sender, int receiver) const {
        if (link.one_gpu && flow.same_to_all)
            return lane.stage(sender);
        return lane.stage(receiver) +
               range_index_without(flow.senders, sender, receiver, link.size) * work.piece;
    }

    DEVICE char *result_slot(int receiver, int collector) const {
        int index =
            link.one_gpu ? 0 : range_index_without(flow.receivers, receiver, collector, link.size);
        return lane.stage(link.one_gpu ? receiver : collector) +
               (link.stage_bytes - (index + 1) * work.piece);
    }

    /* How many slots data for all of `range` goes to. */
    DEVICE int copies_for(rank_range range, bool same_to_all) const {
        return link.one_gpu && same_to_all && peer_count(range) > 1 ? 1 : peer_count(range);
    }

    /* The first also makes this rank's own copy, if it `keeps` one. */
    DEVICE Route sending(int index, bool keeps) const {
        int to = peer_at(flow.receivers, index);
        extent source = outgoing(to);
        return {input_slot(link.rank, to),
                flow.send + source.offset,
                source.bytes,
                0,
                SCRATCH,
                CALLERS,
                keeps && index == 0 ? own_copy_place(link.rank) : nullptr};
    }

    /* A broadcast in shares has no share for its root, which copies them all. */
    DEVICE Route keeping(int position) const {
        int receiver = flow.collectors.count > 0 ? rank_at(flow.receivers, position) : link.rank;
        extent source = outgoing(receiver);
        char *place = own_copy_place(receiver);
        return {place, flow.send + source.offset, place ? source.bytes : 0, 0, CALLERS, CALLERS};
    }

    DEVICE Route delivering(int index) const {
        int from = peer_at(flow.senders, index);
        extent place = incoming(from);
        return {flow.recv + place.offset,
                input_slot(from, link.rank),
                place.bytes,
                1,
                CALLERS,
                SCRATCH};
    }

    DEVICE Route relaying(int index) const {
        int root = flow.senders.first;
        return {result_slot(link.rank, peer_at(flow.collectors, index)),
                input_slot(root, link.rank),
                incoming(root).bytes,
                1,
                SCRATCH,
                SCRATCH};
    }

    DEVICE Route collecting(int index) const {
        int from = peer_at(flow.receivers, index);
        extent place = flow_share(&flow, from, link.size);
        return {flow.recv + place.offset,
                result_slot(from, link.rank),
                place.bytes,
                2,
                CALLERS,
                SCRATCH};
    }

    /* Gives the number of routes. Each kind is worked out by warps of its own, side by side. */
    DEVICE int plan_routes() const {
        Shared &shared = block_shared<Shared>();
        int routes = 0, thread = (int)threadIdx.x;
        auto each = [&](int count, auto plan) {
            if (thread >= 0 && thread < count)
                plan(thread);
            thread -= TUTTI_MAX_NODE_RANKS;
        };
        auto add = [&](int count, auto route) {
            each(count, [&](int index) { shared.routes[routes + index] = route(index); });
            routes += count;
        };
        bool sends = is_in(flow.senders), receives = is_in(flow.receivers), moves = !flow.reduces;
        int own_copies = flow.collectors.count > 0 ? flow.receivers.count : receives;
        int sendings = sends ? copies_for(flow.receivers, flow.same_to_all) : 0;
        bool keeps_as_it_sends = moves && receives && flow.same_to_all && sendings > 0;
        add(sendings, [&](int i) { return sending(i, keeps_as_it_sends); });
        add(sends && moves && !keeps_as_it_sends ? own_copies : 0,
            [&](int i) { return keeping(i); });
        add(receives && moves ? peer_count(flow.senders) : 0, [&](int i) { return delivering(i); });
        add(receives && moves ? copies_for(flow.collectors, true) : 0,
            [&](int i) { return relaying(i); });
        add(is_in(flow.collectors) ? peer_count(flow.receivers) : 0,
            [&](int i) { return collecting(i); });
        each(moves ? 0 : copies_for(flow.collectors, true), [&](int i) {
            shared.result_slots[i] = result_slot(link.rank, peer_at(flow.collectors, i));
        });
        each(moves ? 0 : link.size,
             [&](int sender) { shared.input_slots[sender] = input_slot(sender, link.rank); });
        __syncthreads();
        return routes;
    }

    DEVICE size_t start(int turn) const {
        return ((size_t)turn * work.lanes + part) * work.piece;
    }

    DEVICE uint32_t written_stage() const {
        return lane.step % 2 * link.stage_bytes;
    }

    DEVICE uint32_t read_stage() const {
        return link.stage_bytes - written_stage();
    }

    DEVICE void copy_pieces(int turn, int routes, Dealer &dealer) const {
        dealer.deal<COPY_BYTES>(routes, work.piece, [&](int index, int at) {
            const Route route = block_shared<Shared>().routes[index];
            size_t offset = start(turn - route.lag) + at;
            if (turn < route.lag || offset >= route.bytes)
                return;
            warp_copy<COPY_PACKS>(
                route.to + (route.to_kind == SCRATCH ? written_stage() + at : offset),
                route.to_kind,
                route.from + (route.from_kind == SCRATCH ? read_stage() + at : offset),
                route.from_kind, bytes_at({0, route.bytes}, offset, work.piece - at),
                route.also ? route.also + offset : nullptr);
        });
    }

    template <class Known> DEVICE void reduce_piece(int turn, Dealer &dealer) const {
        extent place = extent_part(incoming(link.rank), start(turn), work.piece);
        bool collects = flow.collectors.count == 0 || is_in(flow.collectors);
        Reducer reducer = {link.rank,
                           link.size,
                           flow.type,
                           flow.op,
                           flow.send + outgoing(link.rank).offset + start(turn),
                           collects ? flow.recv + place.offset : nullptr,
                           read_stage(),
                           written_stage(),
                           copies_for(flow.collectors, true)};
        reducer.run<Known>((int)place.bytes, dealer);
    }

    DEVICE void prefetch_inputs(int turn, int routes) const {
        const char *from = nullptr;
        extent piece = {};
        if ((int)threadIdx.x < routes) {
            const Route &route = block_shared<Shared>().routes[threadIdx.x];
            from = route.from;
            if (route.from_kind == CALLERS)
                piece = extent_part({0, route.bytes}, start(turn), work.piece);
        } else if ((int)threadIdx.x == routes && flow.reduces && is_in(flow.receivers)) {
            from = flow.send;
            piece = extent_part(outgoing(link.rank), start(turn - 1), work.piece);
        }
        if (piece.bytes >= sizeof(uint4) && is_aligned(from + piece.offset, sizeof(uint4)))
            prefetch_streaming((const uint4 *)(from + piece.offset), (uint32_t)piece.bytes & ~15u);
    }

  public:
    DEVICE explicit Pipelined(const Task &task) : Task(task) {}

    template <class Known> DEVICE void run() const {
        int routes = plan_routes(), depth = flow.collectors.count > 0 ? 2 : 1;
        int &turn = lane.at.turn;
#pragma unroll 1
        for (;;) {
            if (!lane.resumed) {
                Dealer dealer;
                if (flow.reduces && turn > 0 && is_in(flow.receivers))
                    reduce_piece<Known>(turn - 1, dealer);
                copy_pieces(turn, routes, dealer);
                if (turn >= depth && start(turn - depth + 1) >= lane.at.longest)
                    return;
            }
            if (link.prefetches)
                prefetch_inputs(turn + 1, routes);
            lane.exchange();
            if (lane.stopped)
                return;
            /* A peer that opened with an offer sent no data, so the first turn is taken again. */
            turn += !(lane.at.phase == PHASE_OPENING && __syncthreads_or(lane.partner_offered));
            lane.at.phase = PHASE_STAGING;
        }
    }
};
