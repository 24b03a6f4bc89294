/* What other nodes say when a communicator fails. */
#include "control/health/hearing.h"
#include "control/health/relay.h"
#include "fuzz/messages.h"

static struct testimony waiting_in(collective kind, int peer) {
    const struct signature call = {kind, TUTTI_F32, .count = 8};
    struct testimony testimony = {.engagement = ENGAGED_IN_CALLS, .asked = 1, .answer = call};
    testimony.is_heard = testimony.has_answer = true;
    testimony.begun[ENGAGED_IN_CALLS] = 1;
    testimony.waits[0] = testimony.waits[1] = (struct told_wait){1, 0, peer, true, true, call};
    testimony.waits[1].number = 0;
    testimony.transfers[0][peer] = 1;
    return testimony;
}

static void hear_nodes(struct input input, struct hearing *hearing, struct board *board) {
    const struct layout *layout = hearing->layout;
    struct relay relay = {.layout = layout, .board = board};
    link_init(&relay.links[0], -1);
    for (int node = 0; node < layout->node; node++) {
        struct testimony body[RANKS];
        size_t bytes = (size_t)layout_local_size(layout, node) * sizeof *body;
        input_take(&input, body, bytes);
        gossip_hear(&relay, 0, (struct frame){FRAME_TESTIMONY, 0, (uint32_t)bytes, (uint64_t)node},
                    (const unsigned char *)body);
    }
    for (int rank = 0; rank < layout->rank; rank++)
        board_glance(board, layout, rank, &hearing->testimonies[rank]);
    hearing->testimonies[layout->rank] = waiting_in(ALLREDUCE, 0);
    hearing->hears_other_nodes = true;
}

/* Every kind of hearing is held on them. Gives whether that found a mismatch. */
bool parse_testimonies(struct input input) {
    static const struct member members[RANKS];
    struct layout layout;
    struct hearing hearing;
    struct blame blame = {0};
    struct board *board = board_alone(&layout);
    REQUIRE(hearing_open(&hearing, &layout, members));
    hear_nodes(input, &hearing, board);
    bool differ = hearing_on_mismatch(&hearing, 1, &blame);
    for (int in = ENGAGED_NOT; in < ENGAGEMENTS; in++) {
        struct complaint complaint = {in ? in : ENGAGED_IN_CALLS, in == ENGAGED_IN_CALLS,
                                      .peer = 0};
        hearing_on_absence(&hearing, &complaint, &blame);
    }
    if (hearing_finds_deadlock(&hearing))
        hearing_on_deadlock(&hearing, &blame);
    for (int i = 0; i < blame.count; i++)
        REQUIRE(blame.ranks[i] >= 0 && blame.ranks[i] < RANKS);
    hearing_close(&hearing);
    free(board);
    layout_free(&layout);
    return differ;
}

void seed_testimonies(FILE *seed) {
    for (int rank = 0; rank < RANKS - 1; rank++) {
        struct testimony testimony = waiting_in(rank == 1 ? GATHERV : ALLREDUCE, rank + 1);
        fwrite(&testimony, sizeof testimony, 1, seed);
    }
}
