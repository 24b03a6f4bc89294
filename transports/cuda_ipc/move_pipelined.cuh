/* Large moves. */
#pragma once

#include "pipeline.cuh"

DEVICE char *place_for(const struct move &move, int sender) {
    return move.recv + (size_t)sender * move.recv_stride;
}

DEVICE void copy_to_self(const move_args &args, const Tiles &tiles, int turn, Dealer &dealer) {
    const struct move &move = args.move;
    int rank = args.link.rank;
    if (!RANGE_HOLDS(move.senders, rank) || !RANGE_HOLDS(move.receivers, rank) ||
        place_for(move, rank) == move.send)
        return;
    dealer.deal(1, tiles.tile_bytes, RUN_BYTES, [&](int, int offset) {
        size_t at = tiles.start(turn) + offset;
        copy_run<CALLERS, CALLERS>(place_for(move, rank) + at, move.send + at,
                                   tiles.length(turn) - offset);
    });
}

/* A tile is one piece. Senders put it in a stage in one turn, and receivers take it in the next. */
DEVICE void move_direct(const move_args &args) {
    const ipc_link &link = args.link;
    const struct move &move = args.move;
    Lane lane(link);
    Tiles tiles = {move.bytes, args.piece};
    Others senders = {move.senders, link.rank}, receivers = {move.receivers, link.rank};
    auto slot = [&](int sender, int receiver, uint32_t step) {
        return link.pull ? lane.stage(sender, step)
                         : lane.stage(receiver, step) + (sender - move.senders.first) * args.piece;
    };
    int copies = link.pull && receivers.count() > 1 ? 1 : receivers.count();
    pipeline(lane, tiles, 1, [&](int turn, Dealer &dealer) {
        if (tiles.has(turn) && RANGE_HOLDS(move.senders, link.rank)) {
            dealer.deal(copies, args.piece, RUN_BYTES, [&](int part, int offset) {
                copy_run<SCRATCH, CALLERS>(slot(link.rank, receivers[part], lane.step) + offset,
                                           move.send + tiles.start(turn) + offset,
                                           tiles.length(turn) - offset);
            });
            copy_to_self(args, tiles, turn, dealer);
        }
        if (tiles.has(turn - 1) && RANGE_HOLDS(move.receivers, link.rank))
            dealer.deal(senders.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
                copy_run<CALLERS, SCRATCH>(place_for(move, senders[part]) + tiles.start(turn - 1) +
                                               offset,
                                           slot(senders[part], link.rank, lane.step - 1) + offset,
                                           tiles.length(turn - 1) - offset);
            });
    });
}

/* One sender to all, when pushing every copy would choke the sender's own link. A tile has a piece
   for each receiver, which passes it on to the rest, so no link carries the data twice. A stage
   holds the pieces in the tile's order. */
DEVICE void move_relayed(const move_args &args) {
    const ipc_link &link = args.link;
    const struct move &move = args.move;
    Lane lane(link);
    int root = move.senders.first;
    Others relays = {move.receivers, root};
    int own_part = (link.rank - root - 1 + link.size) % link.size;
    Others other_parts = {{0, relays.count()}, own_part};
    Tiles tiles = {move.bytes, args.piece * relays.count()};
    auto deliver = [&](int turn, int at) {
        copy_run<CALLERS, SCRATCH>(move.recv + tiles.start(turn) + at,
                                   lane.stage(link.rank, lane.step - 1) + at,
                                   tiles.length(turn) - at);
    };
    pipeline(lane, tiles, 2, [&](int turn, Dealer &dealer) {
        if (link.rank == root) {
            if (!tiles.has(turn))
                return;
            dealer.deal(relays.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
                int at = part * (int)args.piece + offset;
                copy_run<SCRATCH, CALLERS>(lane.stage(relays[part], lane.step) + at,
                                           move.send + tiles.start(turn) + at,
                                           tiles.length(turn) - at);
            });
            return copy_to_self(args, tiles, turn, dealer);
        }
        if (tiles.has(turn - 1))
            dealer.deal(relays.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
                int at = own_part * (int)args.piece + offset;
                if (part == own_part)
                    return deliver(turn - 1, at);
                copy_run<SCRATCH, SCRATCH>(lane.stage(relays[part], lane.step) + at,
                                           lane.stage(link.rank, lane.step - 1) + at,
                                           tiles.length(turn - 1) - at);
            });
        if (tiles.has(turn - 2))
            dealer.deal(other_parts.count(), args.piece, RUN_BYTES, [&](int part, int offset) {
                deliver(turn - 2, other_parts[part] * (int)args.piece + offset);
            });
    });
}
