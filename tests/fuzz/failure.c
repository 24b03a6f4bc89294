/* What other nodes say when a communicator fails. */
#include "control/health/analysis.h"
#include "control/health/relay.h"
#include "fuzz/messages.h"

static struct snapshot waiting_in(collective kind, int peer) {
    const struct signature call = {kind, TUTTI_F32, .count = 8};
    struct snapshot snapshot = {.blocked = BLOCKED_IN_CALL, .asked = 1, .answer = call};
    snapshot.is_heard = snapshot.has_answer = true;
    snapshot.begun[BLOCKED_IN_CALL] = 1;
    snapshot.waits[0] = snapshot.waits[1] = (struct told_wait){1, 0, peer, true, true, call};
    snapshot.waits[1].number = 0;
    snapshot.transfers[0][peer] = 1;
    return snapshot;
}

static void hear_nodes(struct input input, struct analysis *analysis, struct board *board) {
    const struct layout *layout = analysis->layout;
    struct relay relay = {.layout = layout, .board = board};
    link_init(&relay.links[0], -1);
    for (int node = 0; node < layout->node; node++) {
        struct snapshot body[RANKS];
        size_t bytes = (size_t)layout_local_size(layout, node) * sizeof *body;
        input_take(&input, body, bytes);
        gossip_hear(&relay, 0, (struct frame){FRAME_SNAPSHOT, 0, (uint32_t)bytes, (uint64_t)node},
                    (const unsigned char *)body);
    }
    for (int rank = 0; rank < layout->rank; rank++)
        board_glance(board, layout, rank, &analysis->snapshots[rank]);
    analysis->snapshots[layout->rank] = waiting_in(ALLREDUCE, 0);
    analysis->hears_other_nodes = true;
}

/* Every kind of analysis is held on them. Gives whether that found a mismatch. */
bool parse_snapshots(struct input input) {
    static const struct member members[RANKS];
    struct layout layout;
    struct analysis analysis;
    struct blame blame = {0};
    struct board *board = board_alone(&layout);
    REQUIRE(analysis_open(&analysis, &layout, members));
    hear_nodes(input, &analysis, board);
    bool differ = analysis_find_mismatch(&analysis, 1, &blame);
    for (int in = NOT_BLOCKED; in < BLOCKED_KINDS; in++) {
        struct timed_out_wait timed_out = {in ? in : BLOCKED_IN_CALL, in == BLOCKED_IN_CALL,
                                           .peer = 0};
        analysis_find_stragglers(&analysis, &timed_out, &blame);
    }
    if (analysis_find_deadlock(&analysis))
        analysis_explain_deadlock(&analysis, &blame);
    for (int i = 0; i < blame.count; i++)
        REQUIRE(blame.ranks[i] >= 0 && blame.ranks[i] < RANKS);
    analysis_close(&analysis);
    free(board);
    layout_free(&layout);
    return differ;
}

void seed_snapshots(FILE *seed) {
    for (int rank = 0; rank < RANKS - 1; rank++) {
        struct snapshot snapshot = waiting_in(rank == 1 ? GATHERV : ALLREDUCE, rank + 1);
        fwrite(&snapshot, sizeof snapshot, 1, seed);
    }
}
